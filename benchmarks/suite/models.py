"""The benchmark models, as brms arguments and, where bambi supports them, as bambi formulas."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BenchmarkCase:
    data: str
    """An R expression that names the package of the data."""
    formula: str
    family: str = "gaussian()"
    prior: str = ""
    bambi: tuple[str, ...] = ()
    """The bambi family, followed by the formulas."""
    is_large: bool = False
    """If true, one chain is run, and the time of brms on CmdStan is derived."""
    reference_model: str = ""
    """The model whose gradients per effective draw substitute for those of brms's program."""

    @property
    def arguments(self) -> str:
        return f"{self.formula}, family = {self.family}" + (
            self.prior and f", prior = {self.prior}"
        )


def _build_shared_case(
    data: str, formula: str, family: str = "gaussian", is_large: bool = False
) -> BenchmarkCase:
    """Return a case whose formula is the same in bambi and brms."""
    return BenchmarkCase(data, formula, f"{family}()", bambi=(family, formula), is_large=is_large)


_LECTURES = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
_SEIZURES = "count ~ zAge + zBase * Trt + (1 | patient)"

SUITE = {
    "sleepstudy": _build_shared_case("lme4::sleepstudy", "Reaction ~ Days + (Days | Subject)"),
    "epilepsy": _build_shared_case("brms::epilepsy", _SEIZURES, "poisson"),
    "VerbAgg": _build_shared_case(
        "lme4::VerbAgg", "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)", "bernoulli"
    ),
    "mcycle": BenchmarkCase("MASS::mcycle", "bf(accel ~ s(times), sigma ~ s(times))"),
    "zero-inflated": BenchmarkCase(
        "brms::epilepsy",
        f"bf({_SEIZURES}, zi ~ Trt)",
        "zero_inflated_poisson()",
        bambi=("zero_inflated_poisson", _SEIZURES, "psi ~ Trt"),
    ),
    "censored": BenchmarkCase(
        "brms::kidney", "time | cens(censored) ~ age * sex + disease + (1 | patient)", "lognormal()"
    ),
    "non-linear": BenchmarkCase(
        "brms::loss",
        "bf(cum ~ top * (1 - exp(-(dev / theta)^omega)), top ~ (1 | AY), omega + theta ~ 1,"
        " nl = TRUE)",
        prior="c(prior(normal(5000, 1000), nlpar = top),"
        " prior(normal(1, 2), nlpar = omega, lb = 0),"
        " prior(normal(45, 10), nlpar = theta, lb = 0))",
    ),
    "monotonic": BenchmarkCase(
        "transform(lme4::cake, heat = as.integer(temperature))",
        "angle ~ mo(heat) + recipe + (1 | recipe:replicate)",
    ),
    # bambi 0.21's hsgp() fails with the release of formulae that pip gives it.
    "Gaussian process": BenchmarkCase("MASS::mcycle", "accel ~ gp(times, k = 20)"),
    "multivariate": BenchmarkCase(
        "MASS::crabs", "bf(mvbind(FL, RW, BD) ~ CL * sex + sp) + set_rescor(TRUE)"
    ),
    "InstEval": _build_shared_case("lme4::InstEval", _LECTURES, is_large=True),
    "InstEval, ordinal": BenchmarkCase(
        "lme4::InstEval",
        _LECTURES,
        "cumulative()",
        bambi=("cumulative", _LECTURES),
        is_large=True,
        reference_model="InstEval",
    ),
}

HELD_OUT = {
    "mtcars": _build_shared_case("datasets::mtcars", "mpg ~ wt + hp"),
    "cbpp": BenchmarkCase(
        "lme4::cbpp",
        "incidence | trials(size) ~ factor(period) + (1 | herd)",
        "binomial()",
        bambi=("binomial", "p(incidence, size) ~ C(period) + (1 | herd)"),
    ),
    "housing": BenchmarkCase(
        "transform(MASS::housing, Sat = as.integer(Sat))",
        "Sat | weights(Freq) ~ Infl + Type + Cont",
        "cumulative()",
    ),
    "airquality": BenchmarkCase(
        "na.omit(datasets::airquality)", "Ozone ~ s(Temp) + s(Wind)", "Gamma(link = 'log')"
    ),
    "quine": BenchmarkCase(
        "MASS::quine",
        "Days ~ Eth * Age + Sex + Lrn",
        "negbinomial()",
        bambi=("negativebinomial", "Days ~ Eth * Age + Sex + Lrn"),
    ),
    "Ovary": BenchmarkCase(
        "transform(nlme::Ovary, rise = sin(2 * pi * Time), fall = cos(2 * pi * Time))",
        "follicles ~ rise + fall + (1 | Mare) + ar(Time, Mare)",
    ),
    "Soybean": BenchmarkCase(
        "nlme::Soybean",
        "bf(weight ~ top / (1 + exp((middle - Time) / pace)), top ~ Variety + (1 | Plot),"
        " middle + pace ~ 1, nl = TRUE)",
        prior="c(prior(normal(0, 20), nlpar = top), prior(normal(50, 10), nlpar = middle),"
        " prior(normal(8, 3), nlpar = pace, lb = 0))",
    ),
    "grouseticks": _build_shared_case(
        "lme4::grouseticks",
        "TICKS ~ YEAR + cHEIGHT + (1 | BROOD) + (1 | LOCATION) + (1 | INDEX)",
        "poisson",
    ),
    "ChickWeight": BenchmarkCase(
        "datasets::ChickWeight", "weight ~ Time * factor(Diet) + (Time | Chick)", "student()"
    ),
    "toenail": _build_shared_case(
        "lme4::toenail", "outcome ~ treatment * time + (1 | patientID)", "bernoulli"
    ),
    "Aids2": BenchmarkCase(
        "transform(MASS::Aids2, days = death - diag + 1, alive = as.integer(status == 'A'))",
        "days | cens(alive) ~ age + sex + state",
        "weibull()",
    ),
    "MathAchieve": _build_shared_case(
        "nlme::MathAchieve", "MathAch ~ SES + Sex + Minority + (SES | School)"
    ),
    "diamonds": _build_shared_case(
        "transform(ggplot2::diamonds, cost = log(price), size = log(carat))",
        "cost ~ size + cut + color + clarity",
        is_large=True,
    ),
}
"""A check that the tuning holds beyond the suite."""
