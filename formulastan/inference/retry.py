"""The default adaptation schedule, and the retry policy for divergences and low ESS."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from formulastan.arrays import Array
from formulastan.backends.config import SamplerConfig
from formulastan.backends.request import Chains, Control
from formulastan.backends.stanli_backend import compute_stan_diagnostics
from formulastan.compiler.codegen.program import Program
from formulastan.model import Model

_WARMUP = 1000
_WARMUP_AFTER_LAPLACE = 400
_MIN_WARMUP_FOR_METRIC = 150  # With less, Stan adapts the step size alone.
_WARMUP_FOR_STEP_SIZE = 120
# From this dimension, the noise in Stan's metric does more harm than the approximation's errors.
_MIN_DIMENSION_TO_KEEP_METRIC = 500
_MIN_ESS_RATIO = 0.1
_ADAPT_DELTAS = (0.8, 0.95, 0.99)
_TOLERATED_DIVERGENCE_RATE = 0.001
# Beyond these, smaller steps seldom remove divergences, and would take very long.
_MAX_DIVERGENCE_RATE = 0.2
_MAX_MEAN_LEAPFROG_STEPS = 200
# The default parameterization can take 100 times as long, which only a small program can afford.
_MAX_FALLBACK_ROW_COUNT = 1000
_MAX_FALLBACK_DIMENSION = 100
_MIN_DISAGREEMENT = 0.2  # In the proportion of draws below the retained median.
_MIN_DISAGREEMENT_Z_SCORE = 5.0


@dataclass(frozen=True)
class RetryPolicy:
    """The settings of one attempt at a program, and the retries that are left after it.

    In order, they are: adapting the metric, larger values of `adapt_delta`, and the fallback to
    the default parameterization.
    """

    warmup: int
    control: Control
    remaining_deltas: tuple[float, ...]
    keeps_metric: bool
    """Whether the metric of the Laplace approximation is used without adaptation."""
    allows_fallback: bool

    @classmethod
    def build(
        cls, program: Program, settings: SamplerConfig, row_count: int, is_relocated: bool
    ) -> Self:
        """`is_relocated` says that the chains start away from the Laplace approximation."""
        control, warmup = settings.control, settings.warmup
        delta, *larger = _ADAPT_DELTAS if control.adapt_delta is None else [control.adapt_delta]
        keeps_metric = (
            warmup is None
            and not is_relocated
            and (control.metric, control.adapt_engaged) == ("diag_e", True)
            and all(variable.has_estimated_sd for variable in program.unconstrained_variables)
            and program.dimension >= _MIN_DIMENSION_TO_KEEP_METRIC
        )
        is_small = (
            row_count <= _MAX_FALLBACK_ROW_COUNT and program.dimension <= _MAX_FALLBACK_DIMENSION
        )
        allows_fallback = (
            program.has_laplace_approximation
            and warmup is None
            and not settings.is_approximate
            and is_small
        )
        if warmup is None:
            warmup = _WARMUP_AFTER_LAPLACE if program.has_laplace_approximation else _WARMUP
        warmup = _WARMUP_FOR_STEP_SIZE if keeps_metric else warmup
        control = replace(control, adapt_delta=delta)
        return cls(warmup, control, tuple(larger), keeps_metric, allows_fallback)

    def choose_retry(self, chains: Chains, has_low_ess: Callable[[], bool]) -> Self | None:
        """Return the settings for another attempt at the same program, if they may help."""
        if "divergent__" not in chains or not self.control.adapt_engaged:
            return None
        if self.keeps_metric:
            if has_few_divergences(chains) and not has_low_ess():
                return None
            return replace(self, warmup=_WARMUP_AFTER_LAPLACE, keeps_metric=False)
        may_help = (
            self.warmup >= _MIN_WARMUP_FOR_METRIC
            and _TOLERATED_DIVERGENCE_RATE < chains["divergent__"].mean() < _MAX_DIVERGENCE_RATE
            and chains["n_leapfrog__"].mean() <= _MAX_MEAN_LEAPFROG_STEPS
        )
        if not (self.remaining_deltas and may_help):
            return None
        control = replace(self.control, adapt_delta=self.remaining_deltas[0])
        return replace(self, control=control, remaining_deltas=self.remaining_deltas[1:])


def has_few_divergences(chains: Chains) -> bool:
    return bool(chains["divergent__"].mean() <= _TOLERATED_DIVERGENCE_RATE)


def is_low_ess(ess: float, chains: Chains) -> bool:
    return ess < _MIN_ESS_RATIO * chains["lp__"].size


def stack_variables(chains: Chains, names: Sequence[str]) -> Array:
    """Stack the elements of the variables `names`, as elements by chains by draws."""
    values = np.dstack([chains[name].reshape(*chains["lp__"].shape, -1) for name in names])
    return np.moveaxis(values, -1, 0)


def find_disagreements(
    model: Model, retained: Chains, discarded: Sequence[Chains]
) -> Iterator[str]:
    """Report the first output on which a discarded run contradicts the retained one."""
    for output in (
        output for output in model.outputs if output.variable in retained and output.labels
    ):
        retained_values = stack_variables(retained, [output.variable])
        low, median, high = np.quantile(retained_values, [0, 0.5, 1], axis=(1, 2), keepdims=True)
        for discarded_values in (
            stack_variables(chains, [output.variable]) for chains in discarded
        ):
            # A chain that spends most draws outside the retained range has found another region.
            outside = np.mean((discarded_values < low) | (discarded_values > high), axis=2)
            differs = outside.max(axis=1) > 0.5
            shifts = np.abs(
                np.mean(discarded_values < median, axis=(1, 2))
                - np.mean(retained_values < median, (1, 2))
            )
            if (is_shifted := shifts > _MIN_DISAGREEMENT).any():
                variance = sum(
                    0.25 / compute_stan_diagnostics(values[is_shifted])[1]
                    for values in (retained_values, discarded_values)
                )
                z_scores = shifts[is_shifted] / np.sqrt(variance)
                differs[is_shifted] |= z_scores > _MIN_DISAGREEMENT_Z_SCORE
            if differs.any():
                index = int(np.argmax(differs))
                medians = np.median(discarded_values[index], axis=1)
                farthest = medians[np.argmax(np.abs(medians - median[index].item()))]
                yield (
                    f"Two runs of the sampler disagree: the median of {output.labels[index]} is "
                    f"{median[index].item():.4g} in the draws, and {farthest:.4g} in a chain of a "
                    "discarded run. The posterior may have several modes. Do not trust the "
                    "results. Set narrower priors."
                )
                return
