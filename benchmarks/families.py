"""Time each family beside brms's program for it, both on stanli.

    python -m benchmarks.families [--sample] [NAME ...]

It times gradients at 20,000 rows, or with --sample, effective draws at 200 rows.
For cox, brms needs the R package splines2.
"""

import argparse
import statistics
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.baseline import (
    BaselineProgram,
    RModel,
    build_gradient_call,
    generate_baselines,
    time_gradients,
    time_sampling,
)
from formulastan import FormulastanWarning, brm, brmsfamily
from formulastan.families.likelihoods.univariate import Univariate
from formulastan.families.registry import FAMILIES
from formulastan.families.responses import BinaryResponse, CountResponse

RHS = "x1 + x2 + x3"
TRUE_VALUES = {
    **{"b_Intercept": 0.6, "b_x1": 0.3, "b_x2": -0.2, "b_x3": 0.1},
    **{"sigma": 0.5, "nu": 6, "alpha": 3, "beta": 0.7, "quantile": 0.4, "xi": 0.1, "shape": 1.5},
    **{"phi": 8, "kappa": 0.3, "ndt": 0.3, "bs": 1.5, "bias": 0.5},
    **{"hu": 0.25, "zi": 0.25, "zoi": 0.25, "coi": 0.4},
}


@dataclass(frozen=True)
class FamilyCase:
    family: str
    addition: str = ""
    link: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.family, self.link, self.addition)))

    @property
    def formula(self) -> str:
        dependencies = FAMILIES[self.family].likelihood.dependencies
        required_additions = [
            f"{name}({name})" for name in ("trials", "dec") if name in dependencies
        ]
        additions = " + ".join(filter(None, (*required_additions, self.addition)))
        return f"y{additions and ' | '}{additions} ~ {RHS}"

    @property
    def true_values(self) -> dict[str, float]:
        overrides = {"kappa": 4} if self.family == "von_mises" else {}
        return TRUE_VALUES | overrides | ({"sigma": 0} if self.addition == "se(size)" else {})

    @property
    def brms_parameters(self) -> dict[str, Any] | None:
        """The true parameters as brms's program declares them, or None if it declares others."""
        is_univariate = isinstance(FAMILIES[self.family].likelihood, Univariate)
        if not is_univariate or self.family in ("cox", "gen_extreme_value"):
            return None
        true_values, dpars = self.true_values, FAMILIES[self.family].dpars[1:]
        slopes = [true_values[f"b_{name}"] for name in RHS.split(" + ")]
        free_parameters = {
            dpar.name: true_values[dpar.name] for dpar in dpars if true_values[dpar.name]
        }
        return {"Intercept": true_values["b_Intercept"], "b": slopes, **free_parameters}

    def build_r_model(self, data: pd.DataFrame) -> RModel:
        link = f", '{self.link}'" if self.link else ""
        return RModel(f"{self.formula}, family = brmsfamily('{self.family}'{link})", data)

    def simulate_data(self, row_count: int) -> pd.DataFrame:
        rng, family = np.random.default_rng(1), brmsfamily(self.family, self.link or None)
        data = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["x1", "x2", "x3"]).assign(
            trials=rng.integers(1, 20, row_count),
            dec=rng.binomial(1, 0.7, row_count),
            censored=rng.binomial(1, 0.3, row_count),
            size=rng.uniform(0.5, 2, row_count),
        )
        is_discrete = isinstance(family.response, CountResponse | BinaryResponse)
        y = np.ones(row_count) if is_discrete else rng.uniform(0.7, 0.9, row_count)
        y[0] = 0 if is_discrete and not self.addition else y[0]
        if self.family == "cox":
            return data.assign(y=rng.weibull(1.5, row_count) * np.exp(0.3 * data.x1))
        fit = brm(self.formula, data.assign(y=y), family, empty=True)
        names = {name for output in fit.model.outputs for name in output.labels}
        true_values = self.true_values
        fit = fit.with_draws({name: [true_values[name]] for name in names & true_values.keys()})
        y = fit.posterior_predict(seed=1)[0]
        if self.addition != "cens(censored)":
            return data.assign(y=y)
        # Independent censoring times keep the posterior centered on the true parameters.
        censoring_times = 1.7 * rng.permutation(y)
        return data.assign(
            y=np.minimum(y, censoring_times), censored=(y > censoring_times).astype(int)
        )


@dataclass(frozen=True)
class CategoricalCase(FamilyCase):
    """A case with five ordered categories, or four unordered ones."""

    @property
    def formula(self) -> str:
        if not FAMILIES[self.family].response.has_columns:
            return f"y ~ {RHS}".replace("x2", self.addition or "x2")
        return super().formula.replace("y", "cbind(a, b, c, d)", 1)

    def simulate_data(self, row_count: int) -> pd.DataFrame:
        rng, family = np.random.default_rng(1), FAMILIES[self.family]
        x, trials = rng.normal(size=(row_count, 3)), rng.integers(1, 20, row_count)
        data = pd.DataFrame(x, columns=["x1", "x2", "x3"]).assign(trials=trials)
        if family.response.thresholds:
            y = 1 + np.searchsorted(
                [-2, -0.7, 0.4, 1.6], x @ [0.6, -0.4, 0.2] + rng.logistic(size=row_count)
            )
            return data.assign(
                y=y * (rng.random(row_count) > 0.25 * ("hu" in family.likelihood.dependencies))
            )
        probabilities = special.softmax(
            np.column_stack([np.zeros(row_count), x * [0.5, -0.3, 0.2]]), axis=1
        )
        if not family.response.has_columns:
            return data.assign(y=1 + rng.multinomial(1, probabilities).argmax(axis=1))
        proportions = np.array([rng.dirichlet(20 * row) for row in probabilities])
        columns = (
            rng.multinomial(trials, proportions)
            if "trials" in family.likelihood.dependencies
            else proportions
        )
        return data.assign(**dict(zip("abcd", columns.T, strict=True)))


# brms's random initial values are seldom valid with this family's default link.
_LINKS = {"inverse.gaussian": "log"}
_CATEGORICAL_FAMILIES = """
    cumulative sratio cratio acat hurdle_cumulative categorical multinomial dirichlet_multinomial
    dirichlet dirichlet2 logistic_normal
""".split()
_ROW_COUNTS = {"com_poisson": 2_000}  # At 20,000 the two programs need over 16 GB.
CASES = [
    *(
        FamilyCase(name, link=_LINKS.get(name, ""))
        for name, family in FAMILIES.items()
        if isinstance(family.likelihood, Univariate)
    ),
    *(CategoricalCase(name) for name in _CATEGORICAL_FAMILIES),
    CategoricalCase("cumulative", link="probit"),
    CategoricalCase("acat", link="probit"),
    CategoricalCase("sratio", "cs(x2)"),
    FamilyCase("bernoulli", link="probit"),
    FamilyCase("binomial", link="probit"),
    FamilyCase("gaussian", "se(size)"),
    FamilyCase("gaussian", "weights(size)"),
    FamilyCase("gaussian", "trunc(lb = 0, ub = 2)"),
    FamilyCase("lognormal", "cens(censored)"),
    FamilyCase("weibull", "cens(censored)"),
    FamilyCase("gamma", "cens(censored)"),
    FamilyCase("poisson", "rate(size)"),
    FamilyCase("negbinomial", "rate(size)"),
    FamilyCase("poisson", "trunc(ub = 6)"),
]


def measure_case(
    case: FamilyCase, data: pd.DataFrame, baseline: BaselineProgram, sample: bool
) -> tuple[list[str], float]:
    """Return the formatted measurements of brms and formulastan, and the speedup."""
    fit = partial(brm, case.formula, data, brmsfamily(case.family, case.link or None))
    if sample:
        fit(chains=1, iter=40, seed=1, refresh=0)  # So that imports are not timed.
        baseline_result, actual_result = (
            baseline.time_sampling(seed=1),
            time_sampling(partial(fit, cores=1, seed=1, refresh=0)),
        )
        cells = [
            f"{result.ess_per_second:,.0f} ({result.divergence_count})"
            for result in (baseline_result, actual_result)
        ]
        return cells, actual_result.ess_per_second / baseline_result.ess_per_second
    baseline_seconds, actual_seconds = time_gradients(
        baseline.build_gradient_call(case.brms_parameters),
        build_gradient_call(fit(empty=True)),
        round_count=7,
    )
    return [
        f"{1e6 * seconds:,.0f}" for seconds in (baseline_seconds, actual_seconds)
    ], baseline_seconds / actual_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="families to time, by default all")
    parser.add_argument("--sample", action="store_true")
    parser.add_argument("--without", nargs="*", default=[], help="families to exclude")
    options = parser.parse_args()
    warnings.simplefilter("ignore", FormulastanWarning)
    requested = {*(options.names or FAMILIES)} - {*options.without}
    cases = [case for case in CASES if case.family in requested]
    tables = [
        case.simulate_data(200 if options.sample else _ROW_COUNTS.get(case.family, 20_000))
        for case in cases
    ]
    baselines = generate_baselines(
        [case.build_r_model(data) for case, data in zip(cases, tables, strict=True)]
    )
    unit = "ESS / CPU s (divergences)" if options.sample else "µs / gradient"
    print(f"| Model | brms, {unit} | formulastan, {unit} | Speed-up |\n|---|--:|--:|--:|")
    ratios = []
    for case, data, baseline in zip(cases, tables, baselines, strict=True):
        (brms, actual), ratio = measure_case(case, data, baseline, options.sample)
        print(f"| {case} | {brms} | {actual} | {ratio:.2f} |", flush=True)
        ratios.append(ratio)
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
