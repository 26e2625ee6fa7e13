# Write brms's program and data for each model in a directory that benchmarks/baseline.py has filled.
suppressMessages(library(brms))
directory <- commandArgs(trailingOnly = TRUE)[1]
models <- jsonlite::read_json(file.path(directory, "models.json"))

for (k in c(1, seq_along(models))) {  # The first runs twice, so that R's warm-up is not timed.
  tables <- lapply(models[[k]]$tables, function(table) {
    read.csv(file.path(directory, table), check.names = FALSE, stringsAsFactors = TRUE)
  })
  for (name in setdiff(names(tables), "data")) {
    tables[[name]] <- as.matrix(tables[[name]])
    rownames(tables[[name]]) <- colnames(tables[[name]])
  }
  list2env(tables, globalenv())  # mgcv looks for a smooth's arguments there.
  call_brms <- function(name, extra_arguments = "") {
    suppressMessages(eval(str2lang(sprintf("%s(%s, data = data%s)", name, models[[k]]$arguments, extra_arguments))))
  }
  started <- proc.time()
  writeLines(call_brms("stancode", ", backend = 'cmdstanr'"), file.path(directory, paste0(k, ".stan")))
  data <- lapply(call_brms("standata"), function(x) if (is.array(x)) array(x, dim(x)) else unclass(x))
  jsonlite::write_json(data, file.path(directory, paste0(k, ".json")), auto_unbox = TRUE, digits = NA)
  writeLines(format(sum((proc.time() - started)[1:2])), file.path(directory, paste0(k, ".seconds")))
}
