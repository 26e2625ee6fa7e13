# How sleep changes reaction times
library(brms)
options(mc.cores = 4, brms.backend = "cmdstanr")
set.seed(42)

sleep <- read.csv("sleep.csv") # one row a night
sleep$shift <- factor(sleep$shift, levels = c("day", "night"))
contrasts(sleep$shift) <- contr.sum
rested <- sleep %>%
  filter(days >= 2) %>% # the first two were training
  mutate(days_c = days - mean(days))

n.knots <- 5
priors <- c(prior(normal(0, 10), class = b), # slopes
            prior(exponential(1), sd))
fit <- brms::brm(
  bf(reaction ~ shift + s(days_c, k = n.knots) + # a curve
       (1 + days_c | subject),
     sigma ~ shift),
  rested, gaussian, priors,
  # Small steps, for the curve
  control = list(adapt_delta = .95), chain = 2
)

summary(fit)
pp_check(fit, nsamples = 20)
ggplot(rested, aes(days, reaction)) +
  geom_point()
