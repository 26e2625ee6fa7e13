# Rscript prepare.R DIRECTORY PACKAGE::DATA   writes the data set as data.csv.
# Rscript prepare.R DIRECTORY - ARGUMENTS     reads it, and writes brms's program and data.
arguments <- commandArgs(trailingOnly = TRUE)
build_path <- function(name) file.path(arguments[1], name)

if (length(arguments) == 2) {
  write.csv(eval(str2lang(arguments[2])), build_path("data.csv"), row.names = FALSE)
} else {
  suppressPackageStartupMessages(library(brms))
  d <- read.csv(build_path("data.csv"))
  call_brms <- function(name) eval(str2lang(sprintf("%s(%s, data = d)", name, arguments[3])))
  writeLines(call_brms("stancode"), build_path("brms.stan"))
  cmdstanr::write_stan_json(unclass(call_brms("standata")), build_path("brms.json"))
}
