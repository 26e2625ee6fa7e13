# Time marginaleffects on a brms fit, and print the CPU seconds and the estimates as JSON.
# Arguments: a directory with data.csv and draws.csv, and a formula. Run from the project's root.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages({library(brms); library(marginaleffects); loadNamespace("rstan")})
source("tests/fixtures/with_draws.R")
data <- read.csv(file.path(arguments[1], "data.csv"))
draws <- read.csv(file.path(arguments[1], "draws.csv"), check.names = FALSE)
fit <- with_draws(brm(arguments[2], data, family = "bernoulli", empty = TRUE), draws)

invisible(suppressWarnings(avg_predictions(fit, newdata = data[1:2, ])))  # Loads the namespaces.
calls <- list(
  predictions = function() predictions(fit, newdata = data),
  avg_predictions = function() avg_predictions(fit, newdata = data, by = "state", wts = "N"),
  avg_comparisons = function() avg_comparisons(fit, newdata = data, variables = "treatment"),
  avg_slopes = function() avg_slopes(fit, newdata = data, variables = "age")
)
results <- lapply(calls, function(call) {
  seconds <- sum(system.time(result <- suppressWarnings(call()))[1:2])
  list(seconds = seconds, estimates = I(result$estimate))
})
cat("\n", jsonlite::toJSON(results, auto_unbox = TRUE, digits = NA), "\n")
