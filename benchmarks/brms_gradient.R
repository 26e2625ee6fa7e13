# Print the seconds that one gradient of brms's baserunning program takes on CmdStan.
# Arguments: a CSV file of plays, the two formulas, and a directory to compile in.
arguments <- commandArgs(trailingOnly = TRUE)
plays <- read.csv(arguments[1])
for (name in c("start_base", "credited_pos_num", "outs_start")) plays[[name]] <- factor(plays[[name]])
plays$bases_taken_code <- plays$bases_taken_code - 1  # brms codes the hurdle as 0.

model <- list(
  brms::bf(as.formula(arguments[2]), as.formula(arguments[3])),
  data = plays,
  family = brms::hurdle_cumulative(),
  prior = brms::set_prior("normal(0, 5)", dpar = c("", "hu"))
)
code <- do.call(brms::stancode, c(model, backend = "cmdstanr", normalize = FALSE))
program <- cmdstanr::cmdstan_model(cmdstanr::write_stan_file(code, dir = arguments[4]))

# The step size is too small for a U-turn, so every iteration takes the same number of gradients.
fit <- program$sample(
  unclass(do.call(brms::standata, model)),
  chains = 1, seed = 1, init = 0.1, iter_warmup = 0, iter_sampling = 20,
  adapt_engaged = FALSE, step_size = 1e-6, max_treedepth = 7,
  refresh = 0, show_messages = FALSE, diagnostics = NULL
)
cat(fit$time()$chains$sampling / sum(fit$sampler_diagnostics()[, , "n_leapfrog__"]), "\n")
