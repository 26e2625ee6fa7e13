"""Zero inflation, zero-one inflation and hurdles: point masses added to a likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulastan.arrays import Array, Mask
from formulastan.families.algebra import ZERO, add_terms, build_expression
from formulastan.families.likelihood import EvaluationContext, LikelihoodFactor
from formulastan.families.likelihoods.censoring import build_log_zero_probability
from formulastan.families.likelihoods.density import Density
from formulastan.families.likelihoods.univariate import (
    Arrays,
    Branch,
    LikelihoodWrapper,
    Univariate,
    drop_empty_factors,
)
from formulastan.formula.syntax import Name, Node
from formulastan.intervals import Interval


def build_inflation_factor(
    dpar_name: str, arrays: Mapping[str, Array], is_inflated: Mask, name: str
) -> LikelihoodFactor:
    """Return the Bernoulli factor for `is_inflated`, with the probability `dpar_name`."""
    (factor,) = Density(f"bernoulli({dpar_name})").factorize(
        {**arrays, "y": is_inflated.astype(float)}
    )
    return replace(factor, name=name)


@dataclass(frozen=True)
class Inflated(LikelihoodWrapper):
    """The response is 0 with probability `inflation_dpar`, and otherwise follows `base`."""

    inflation_dpar: str
    one_inflation_dpar: str = ""
    """If set, the dpar for the conditional probability that an inflated response is 1, not 0."""

    @property
    def dependencies(self) -> tuple[str, ...]:
        return *self.base.dependencies, *self.inflation_dpars

    @property
    def inflation_dpars(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.inflation_dpar, self.one_inflation_dpar)))

    @property
    def point_mass_values(self) -> tuple[float, ...]:
        return tuple(self._log_point_masses)

    @property
    def support(self) -> Interval:
        return Interval(min(self.base.support.lower, 0), self.base.support.upper)

    @property
    def domain_guard(self) -> Node:
        guards = (
            build_expression(f"not_negative({p}) + not_negative(1 - {p})")
            for p in self.inflation_dpars
        )
        return add_terms([self.base.domain_guard, *guards])

    @property
    def _base_has_zeros(self) -> bool:
        """Whether the base also generates zeros, so that the source of a zero is latent."""
        return self.is_discrete and self.base.support.lower <= 0

    @property
    def _log_point_masses(self) -> dict[float, Node]:
        if not self.one_inflation_dpar:
            return {0: build_expression(f"log({self.inflation_dpar})")}
        return {
            y: build_expression(
                f"log({self.inflation_dpar}) + {log_function}({self.one_inflation_dpar})"
            )
            for y, log_function in ((0, "log1m"), (1, "log"))
        }

    def split_point_masses(self, context: EvaluationContext) -> tuple[dict[float, Any], Univariate]:
        return {
            y: np.exp(context.evaluate(log_mass)) for y, log_mass in self._log_point_masses.items()
        }, self.base

    def build_branches(self, arrays: Arrays) -> list[Branch]:
        y, log_masses = arrays["y"], self._log_point_masses
        if self._base_has_zeros:
            log_p0, inflation = build_log_zero_probability(self.base), Name(self.inflation_dpar)
            log_masses = {
                0: build_expression("log(zi + (1 - zi) * exp(log_p0))", zi=inflation, log_p0=log_p0)
            }
        branches = [
            replace(branch, log_density=self._weight_base(branch.log_density)).restrict(
                ~np.isin(y, self.point_mass_values)
            )
            for branch in self.base.build_branches(arrays)
        ]
        branches += [
            Branch(log_mass, y == value, ("zeros", "ones")[int(value)])
            for value, log_mass in log_masses.items()
        ]
        return [
            replace(branch, log_density=add_terms([branch.log_density, self.domain_guard]))
            for branch in branches
        ]

    def factorize(self, arrays: Mapping[str, Array]) -> list[LikelihoodFactor]:
        if self._base_has_zeros:
            return super().factorize(arrays)
        is_inflated = np.isin(arrays["y"], self.point_mass_values)
        factors = [
            replace(factor, included=factor.included & ~is_inflated)
            for factor in self.base.factorize(arrays)
        ]
        factors.append(build_inflation_factor(self.inflation_dpar, arrays, is_inflated, "hurdle"))
        if self.one_inflation_dpar:
            ones_factor = build_inflation_factor(
                self.one_inflation_dpar, arrays, arrays["y"] == 1, "ones"
            )
            factors.append(replace(ones_factor, included=is_inflated))
        return drop_empty_factors(factors)

    def build_log_tails(self, point: Node) -> tuple[Node, Node]:
        lower_bound, log_p0 = self.base.support.lower, self._log_point_masses[0]
        if self.is_discrete and lower_bound > 0:  # The base has no mass at 0.
            log_ccdf = self._weight_base(self.base.build_log_tails(point)[1])
            return build_expression("log1m_exp(log_ccdf)", log_ccdf=log_ccdf), log_ccdf
        if lower_bound == 0 and not self.is_discrete and point == ZERO:
            return log_p0, build_expression("log1m_exp(log_p0)", log_p0=log_p0)
        log_cdf, log_ccdf = map(self._weight_base, self.base.build_log_tails(point))
        if lower_bound < 0:
            text = "log(exp(log_p0) * {} + exp(tail))"
            return (
                build_expression(
                    text.format("step(point)"), log_p0=log_p0, point=point, tail=log_cdf
                ),
                build_expression(
                    text.format("(1 - step(point))"), log_p0=log_p0, point=point, tail=log_ccdf
                ),
            )
        if self.one_inflation_dpar:
            log_ccdf = build_expression(
                "log_sum(log_p1, tail)", log_p1=self._log_point_masses[1], tail=log_ccdf
            )
        return build_expression("log_sum(log_p0, tail)", log_p0=log_p0, tail=log_cdf), log_ccdf

    def _weight_base(self, log_probability: Node) -> Node:
        return build_expression(f"log1m({self.inflation_dpar}) + base", base=log_probability)
