# Time brms's post-processing, and print the CPU seconds of each call as JSON.
# Arguments: a CSV file of data, a formula (its parts joined by ";"), a family, and factors' names.
arguments <- commandArgs(trailingOnly = TRUE)
Sys.unsetenv("LD_PRELOAD")  # An older TBB, if rstan needed one, must not reach CmdStan.
suppressMessages(library(brms))
data <- read.csv(arguments[1])
for (name in arguments[-(1:3)]) data[[name]] <- factor(data[[name]])
formula <- do.call(bf, lapply(strsplit(arguments[2], ";")[[1]], as.formula))

# Post-processing costs the same whatever the draws are, so cheap ones do: tiny steps from a start.
fit <- suppressWarnings(suppressMessages(brm(
  formula, data, family = arguments[3], backend = "cmdstanr", seed = 1, refresh = 0, silent = 2,
  chains = 4, iter = 1000, warmup = 0, init = 0.1,
  adapt_engaged = FALSE, step_size = 0.002, max_treedepth = 1
)))

calls <- list(
  posterior_epred = posterior_epred, posterior_predict = posterior_predict, log_lik = log_lik,
  loo = loo, summary = summary, conditional_effects = conditional_effects
)
if (family(fit)$family == "hurdle_cumulative") {
  calls$conditional_effects <- function(fit) conditional_effects(fit, categorical = TRUE)
}
seconds <- lapply(calls, function(call) sum(system.time(suppressWarnings(call(fit)))[1:2]))
cat("\n", jsonlite::toJSON(seconds, auto_unbox = TRUE), "\n")
