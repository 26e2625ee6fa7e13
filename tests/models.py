"""Simulated data, and a set of models that together cover every template."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit

from formulastan import (
    bf,
    brm,
    cumulative,
    custom_family,
    hurdle_cumulative,
    mixture,
    nlf,
    selection_beta_binomial,
    set_prior,
    stanvar,
)
from formulastan.simulators import STEAL_VALUES


def simulate_data(row_count=280, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=row_count),
            "z": rng.uniform(1, 2, row_count),
            "f": rng.choice(["a", "b", "c"], row_count),
            "flag": rng.random(row_count) < 0.5,
            "few": rng.permutation(row_count) % 4,
            "some": rng.permutation(row_count) % 18,
            "many": rng.permutation(row_count) % 64,
            "w": rng.choice([0, 0.5, 1, 3], row_count),
            "n": rng.integers(0, 9, row_count),
        }
    )
    signal = 0.6 * frame.x + np.sin(4 * frame.z)
    for group in ("few", "some", "many"):
        signal += rng.normal(0, 0.5, 64)[frame[group]]
    rank = 1 + np.searchsorted([-1.5, 0, 1.5], signal + rng.logistic(size=row_count))
    return frame.assign(
        y=3 + signal + rng.normal(size=row_count),
        share=expit(signal / 4) + rng.normal(0, 0.05, row_count),
        yes=(rng.random(row_count) < expit(signal / 2)).astype(int),
        k=rng.binomial(frame.n, expit(signal / 2 + rng.normal(0, 0.5, row_count))),
        count=rng.poisson(np.exp(1.5 + signal / 3)),
        rank=rank,
        code=np.where(rng.random(row_count) < expit(frame.x - 1.5), 0, rank),
    )


DATA = simulate_data()
KINSHIP = pd.DataFrame(0.6 ** np.abs(np.subtract.outer(range(18), range(18))))
SLOPE_PRIOR = set_prior("normal(0, 2)")
HU_SLOPE_PRIOR = set_prior("normal(0, 2)", dpar="hu")
STEALS_RESPONSE = "pmin(k, yes) | attempts(k) + trials(n)"
CLUMPED_LPMF = """real clumped_lpmf(int y, real mu, real phi, int size) {
  return beta_binomial_lpmf(y | size, mu * phi, (1 - mu) * phi);
}"""


@dataclass(frozen=True)
class ModelCase:
    """The arguments of `brm` that define a test model."""

    formula: object
    family: object = "gaussian"
    prior: object = field(default=SLOPE_PRIOR)
    data2: object = None
    stanvars: object = None

    def brm(self, data=DATA, **options):
        options = {"refresh": 0, "data2": self.data2, "stanvars": self.stanvars, **options}
        return brm(self.formula, data, self.family, self.prior, **options)


CASES = {
    "gaussian": ModelCase("y ~ x + f"),
    "correlated": ModelCase("y ~ x + (x + z | some) + (x | few)"),
    "distributional": ModelCase(
        bf("y | weights(w) ~ s(z, k = 5) + (1 | id | some)", "sigma ~ x + (1 | id | some)"),
        prior=SLOPE_PRIOR + set_prior("normal(0, 1)", dpar="sigma"),
    ),
    "crossed": ModelCase("yes ~ f * flag + (x || many) + (1 | some) + (f || few)", "bernoulli"),
    "offset": ModelCase("count ~ 0 + Intercept + x + offset(log(z)) + (1 | many)", "poisson"),
    "beta_binomial": ModelCase(bf("k | trials(n) ~ x + (1 | few)", phi="~ 1"), "beta_binomial"),
    "bounds_and_constants": ModelCase(
        "y ~ x + z + flag + (x || few)",
        prior=[
            SLOPE_PRIOR,
            set_prior("constant(0.5)", coef="x"),
            set_prior("exponential(1)", coef="z"),
            set_prior("constant(0.3)", class_="sd", group="few", coef="x"),
            set_prior("normal(1, 1)", class_="sigma", lb=0.2, ub=4),
        ],
    ),
    "constant_threshold": ModelCase(
        "rank ~ x", "cumulative", SLOPE_PRIOR + set_prior("constant(0)", class_="Intercept", coef=2)
    ),
    "cumulative_disc": ModelCase(
        bf("rank | weights(w) ~ x + (1 | some)", disc="~ 0 + z"),
        cumulative("probit"),
        SLOPE_PRIOR + set_prior("normal(0, 1)", dpar="disc"),
    ),
    "hurdle": ModelCase(
        bf(
            "code ~ s(x, z, k = 8) + flag + (flag || f:few) + (1 | many) + (f || few)",
            hu="~ s(x, k = 4) + (1 | many)",
        ),
        hurdle_cumulative(),
        SLOPE_PRIOR + HU_SLOPE_PRIOR,
    ),
    "hurdle_shared_id": ModelCase(
        bf("code ~ x + (1 | p | some)", hu="~ x + (1 | p | some)"),
        "hurdle_cumulative",
        SLOPE_PRIOR + HU_SLOPE_PRIOR,
    ),
    "smooths": ModelCase(
        'y ~ f + s(z, by = f, bs = "cr", k = 4) + s(x, factor(few), bs = "fs", k = 4)'
    ),
    "tensor": ModelCase("yes ~ t2(x, z, k = 3) + splines::ns(w, 2)", "bernoulli"),
    "approximate_gp": ModelCase(
        bf(
            "y ~ x + gp(z, k = 6, by = flag)",
            sigma='~ gp(x, z, k = 2, iso = FALSE, cov = "matern32")',
        )
    ),
    "exact_gp": ModelCase('count ~ x + gp(few) + gp(n, by = x, cov = "exponential")', "poisson"),
    "strata": ModelCase(
        "y ~ x + (x | gr(some, by = some < 2, pw = 1 + some / 9, dist = 'student'))"
    ),
    "kinship": ModelCase("y ~ x + (x | gr(some, cov = A))", data2={"A": KINSHIP}),
    "kinship_by": ModelCase(
        "count ~ (1 | gr(some, cov = A, by = some < 9))", "poisson", None, {"A": KINSHIP}
    ),
    "memberships": ModelCase("y ~ x + (mmc(x, z) | mm(some, few, weights = cbind(w, z)))"),
    "horseshoe": ModelCase(
        "y ~ x + f + mo(few) + s(z, k = 4) + (1 | some)",
        prior=set_prior("horseshoe(3, main = TRUE)") + set_prior("horseshoe()", ["sd", "sds"]),
    ),
    "r2d2_qr": ModelCase(bf("rank ~ x + z + f", decomp="QR"), "cumulative", set_prior("R2D2()")),
    "monotonic": ModelCase("y ~ x + mo(few) * z + mo(n, id = 'n') * mo(few) + (mo(few) | some)"),
    "monotonic_ordinal": ModelCase("rank ~ f + mo(few)", "cumulative"),
    "noisy": ModelCase(
        bf("y ~ me(x, z / 4) * flag + I(me(z, 0.1)^2)", "sigma ~ me(2 * few, 0.5, gr = few)"),
        prior=SLOPE_PRIOR
        + set_prior("normal(0, 1)", dpar="sigma")
        + set_prior("normal(0, 5)", ["meanme", "sdme"]),
    ),
    "nonlinear": ModelCase(
        bf(
            "y ~ a + b * exp(x / nlevels(f))",
            "a ~ 0 + f + (1 | id | some)",
            "b ~ 1 + (1 | id | some)",
            nlf("sigma ~ ifelse(flag, c * log(z), c)"),
            "c ~ 1",
            nl=True,
        ),
        prior=set_prior("normal(0, 2)", nlpar=["a", "b", "c"]),
    ),
    "steals_ordinary": ModelCase(
        bf(f"{STEALS_RESPONSE} ~ x + flag + (1 | some) + (1 | few)", beta="~ z + (1 | many)"),
        selection_beta_binomial(**STEAL_VALUES),
        None,
    ),
    "custom_family": ModelCase(
        "k | vint(n) ~ x + (1 | few)",
        custom_family(
            "clumped",
            ["mu", "phi"],
            ["logit", "log"],
            "int",
            lb=0,
            ub=[1, None],
            vars="vint1[n]",
            mean="vint1 * mu",
            generator="beta_binomial_rng(vint1, mu * phi, (1 - mu) * phi)",
        ),
        set_prior("normal(0, width)"),
        stanvars=stanvar(scode=CLUMPED_LPMF, block="functions") + stanvar(2.0, "width"),
    ),
    "rescor": ModelCase(
        bf("mvbind(y, x) ~ f + (1 | p | some)"), prior=set_prior("normal(0, 1)", resp=["y", "x"])
    ),
    "rescor_student": ModelCase(
        bf("y | weights(w) ~ n", "sigma ~ 1") + bf("x ~ 1") + bf("z ~ 1"),
        "student",
        set_prior("normal(0, 1)", resp="y"),
    ),
    "mixture": ModelCase(
        bf("y ~ 1", "mu2 ~ (1 | few)", sigma2="sigma1"), mixture("gaussian", nmix=2), None
    ),
    "mixture_shares": ModelCase(
        bf("count ~ 1", "theta2 ~ x"),
        mixture("poisson", "zero_inflated_poisson"),
        set_prior("normal(0, 1)", dpar="theta2"),
    ),
    "wide_group": ModelCase("y ~ x + (f * flag | some)"),
}
