// The stealing model's equations, transcribed one for one, as the peer for benchmarks.steals.
data {
  int N, runners, pitchers, catchers;
  array[N] int opportunities, attempts, caught, runner, pitcher, catcher;
  array[pitchers] int<lower=1, upper=2> hand;
  vector[catchers] time2B;
  vector[runners] inv_top_speed;
  real success_value, failure_value, stay_value, scale;
}
parameters {
  real<lower=0> rho1, gamma, omega1;
  real<lower=rho1> rho2;
  real omega0;
  simplex[pitchers] hold;
  vector<lower=0>[catchers] arm;
  vector<lower=0>[runners] legs;
}
model {
  vector[N] alpha = pitchers * hold[pitcher] .* arm[catcher];
  vector[N] beta = legs[runner];
  vector[N] failure = alpha ./ (alpha + beta);
  vector[N] utility = (success_value * (1 - failure) + failure_value * failure - stay_value) / scale;
  vector[2] rho = [rho1, rho2]';
  attempts ~ binomial_logit(opportunities, omega0 + omega1 * utility);
  caught ~ beta_binomial(attempts, alpha, beta);
  hold ~ dirichlet(rho[hand]);
  arm ~ exponential(gamma * time2B);
  legs ~ exponential(inv_top_speed);
  rho1 ~ exponential(1);
  rho2 ~ pareto(rho1, 2);
  gamma ~ exponential(1);
  omega0 ~ normal(0, 1);
  omega1 ~ exponential(1);
}
