# Baseball Prospectus's model of baserunning, as a brms user writes it. `plays` is supplied.
library(brms)

plays$start_base <- factor(plays$start_base)
plays$credited_pos_num <- factor(plays$credited_pos_num)
plays$outs_start <- factor(plays$outs_start)

model <- bf(
  bases_taken_code ~ 1 + s(ls_blend, la_blend, eb_blend) +
    (potential_tag_up || start_base : credited_pos_num) + (1 | fielder_id_at_pos_num) +
    (credited_pos_num || outs_start) + runner_speed + (1 | runner_id) + throwing_error,
  # Being thrown out
  hu ~ 1 + (1 | fielder_id_at_pos_num) + s(ls_blend, la_blend) +
    (start_base || credited_pos_num) + (credited_pos_num || outs_start)
)

fit <- brm(
  model,
  data = plays,
  family = hurdle_cumulative(),
  prior = c(set_prior("normal(0, 5)", class = "b"),
            set_prior("normal(0, 5)", class = "b", dpar = "hu")),
  chains = 1, cores = 1, seed = 1234, # one chain, on many threads
  warmup = 1000, iter = 2000,
  normalize = FALSE,
  control = list(max_treedepth = 12, adapt_delta = .95),
  backend = 'cmdstanr',
  threads = threading(8, static = TRUE, grainsize = round(nrow(plays) / 128)),
  refresh = 0
)
