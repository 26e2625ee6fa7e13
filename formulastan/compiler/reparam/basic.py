"""The default parameterization: declared parameters, and non-centered coefficients."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special

from formulastan.arrays import Array
from formulastan.compiler.ir.fragments import Reparameterization, VariableValues
from formulastan.intervals import REAL, Interval
from formulastan.priors.prior import Prior
from formulastan.terms.unconstrained_variable import UnconstrainedVariable
from formulastan.terms.variables import RandomEffectBlock, StanParameter


@dataclass(frozen=True, eq=False)
class Estimate:
    """A parameter's value from the Laplace approximation, with its sd on the unconstrained scale.

    For a correlation matrix, `values` is on the unconstrained scale too.
    """

    values: Array
    sds: Array


def constrain_correlation_factor(size: int, unconstrained: Array) -> Array:
    """Compute a correlation Cholesky factor from the atanh of its partial correlations."""
    partial_correlations = np.eye(size)
    partial_correlations[np.tril_indices(size, -1)] = np.tanh(unconstrained)
    remaining_norms = np.cumprod(np.sqrt(1 - partial_correlations**2), axis=1)
    return np.asarray(
        partial_correlations * np.column_stack([np.ones(size), remaining_norms[:, :-1]])
    )


@dataclass(frozen=True, eq=False)
class IdentityParameterization(Reparameterization):
    """A parameter that is declared directly in the parameters block."""

    template = "reparam/identity.stan.jinja"
    parameter: StanParameter
    priors: tuple[Prior, ...]
    estimate: Estimate | None = None

    @property
    def definitions(self) -> list[str]:
        return [self.parameter.name]

    @cached_property
    def has_single_declaration(self) -> bool:
        """False if the elements are declared separately: some are constant, or bounds differ."""
        return len(set(self.bounds)) == 1 and all(prior.is_free for prior in self.priors)

    @cached_property
    def bounds(self) -> list[Interval]:
        if self.parameter.dimension:
            return [REAL]
        if self.parameter.stan_type != "ordered":
            return [prior.bounds for prior in self.priors]
        # The next constant threshold is the upper bound. The template adds the lower bound.
        upper_bounds = [
            np.inf if prior.constant is None else prior.constant for prior in self.priors
        ]
        return [Interval(upper=min(upper_bounds[index:])) for index in range(len(upper_bounds))]

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        name, size = self.parameter.name, self.parameter.length
        if self.parameter.stan_type == "cholesky_factor_corr":
            unconstrained = np.zeros(size * (size - 1) // 2)
            if estimate := self.estimate:
                factor = partial(constrain_correlation_factor, size)
                return [
                    UnconstrainedVariable(
                        name, estimate.values, estimate.sds, factor, has_estimated_sd=True
                    )
                ]
            return [
                UnconstrainedVariable(
                    name, unconstrained, unconstrained + 1, lambda _: np.eye(size)
                )
            ]
        if self.parameter.stan_type == "simplex":
            unconstrained = np.zeros(size - 1)
            return [
                UnconstrainedVariable(
                    name,
                    unconstrained,
                    unconstrained + 1,
                    lambda x: special.softmax(np.append(x, 0)),
                )
            ]
        center, sd, is_estimated = np.zeros(size), np.ones(size), False
        if self.estimate and self.parameter.stan_type != "ordered":
            pairs = zip(self.bounds, self.estimate.values, self.priors, strict=True)
            center = np.array(
                [
                    bounds.unconstrain(value) if prior.is_free else 0
                    for bounds, value, prior in pairs
                ],
                float,
            )
            sd, is_estimated = self.estimate.sds, True
        if self.has_single_declaration:
            return [UnconstrainedVariable(name, center, sd, self._constrain, is_estimated)]
        return [
            UnconstrainedVariable(
                f"{name}_at_{index + 1}",
                center[[index]],
                sd[[index]],
                partial(self._constrain_element, center, index),
            )
            for index, prior in enumerate(self.priors)
            if prior.is_free
        ]

    def invert(self, values: VariableValues) -> dict[str, Array]:
        name = self.parameter.name
        if self.has_single_declaration:
            return {name: values[name]}
        elements = enumerate(np.ravel(values[name]), start=1)
        return {f"{name}_at_{index}": np.asarray(value) for index, value in elements}

    def _constrain(self, unconstrained: Array) -> Array:
        values: list[float] = []
        for x, bounds, prior in zip(unconstrained, self.bounds, self.priors, strict=True):
            if values and self.parameter.stan_type == "ordered":
                bounds &= Interval(lower=values[-1])
            values.append(bounds.constrain(x) if prior.constant is None else prior.constant)
        return np.array(values[0] if self.parameter.stan_type == "real" else values)

    def _constrain_element(self, center: Array, index: int, unconstrained: Array) -> float:
        point = center.copy()
        if (
            self.parameter.stan_type != "ordered"
        ):  # Thresholds stay at the center, to keep their order.
            point[index] = unconstrained[0]
        return float(self._constrain(point)[index])


@dataclass(frozen=True, eq=False)
class NonCentered(Reparameterization):
    """The non-centered parameterization of group-level effects and other random-effect blocks.

    The coefficients are their scales times standard normal variables.
    """

    template = "reparam/non_centered.stan.jinja"
    effect_block: RandomEffectBlock

    @property
    def definitions(self) -> tuple[str, ...]:
        return self.effect_block.vectors

    @property
    def dependencies(self) -> list[str]:
        return self.effect_block.hyperparameter_names

    def invert(self, values: VariableValues) -> dict[str, Array]:
        effect_block, name = self.effect_block, f"z_{self.effect_block.name}"
        if (
            effect_block.kernel
        ):  # The kernel's factor may be numerically singular, so its term outputs z.
            return {name: np.reshape(values[name], (1, -1))}
        vectors = [
            values[vector] / get_mixing_scales(effect_block, values)
            for vector in effect_block.vectors
        ]
        return {name: np.linalg.solve(compute_covariance_factor(effect_block, values), vectors)}

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        return [
            UnconstrainedVariable.from_shape(
                f"z_{self.effect_block.name}",
                len(self.effect_block.vectors),
                self.effect_block.length,
            )
        ]


@dataclass(frozen=True, eq=False)
class NonCenteredShrinkage(Reparameterization):
    """The non-centered parameterization of coefficients with a shrinkage prior."""

    template = "reparam/non_centered_shrinkage.stan.jinja"
    parameter: StanParameter

    @property
    def definitions(self) -> list[str]:
        return [self.parameter.name]

    @property
    def dependencies(self) -> list[str]:
        return [f"sd{self.parameter.name}"]

    def invert(self, values: VariableValues) -> dict[str, Array]:
        name = self.parameter.name
        return {f"z{name}": values[name] / values[f"sd{name}"]}

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        shape = [self.parameter.length] if self.parameter.size else []
        return [UnconstrainedVariable.from_shape(f"z{self.parameter.name}", *shape)]


def compute_covariance_factor(effect_block: RandomEffectBlock, values: VariableValues) -> Array:
    """Compute the Cholesky factor of the covariance between the vectors of `effect_block`."""
    correlation = (
        values[effect_block.correlation.name]
        if effect_block.correlation
        else np.eye(len(effect_block.vectors))
    )
    return np.asarray(values[effect_block.scales.name][:, None] * correlation)


def get_mixing_scales(effect_block: RandomEffectBlock, values: VariableValues) -> Array:
    """Return the multiplier of each level's scale, which is 1 except for Student-t effects."""
    if not effect_block.mixing_scales:
        return np.ones(effect_block.length)
    return values[effect_block.mixing_scales.variable][effect_block.mixing_scales.levels]
