"""Scans along one parameter at a time, for modes too narrow for random candidates to find."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from formulastan.arrays import Array
from formulastan.backends.stanli_density import StanliDensity
from formulastan.priors.prior import Prior

_COARSE_POINT_COUNT = 18
_MAX_PRIOR_SCORE = 6.0  # In standard deviations of a normal prior.
_MAX_LOG_PRIOR_DROP = 100.0  # 14 standard deviations of a normal prior.
_LINEAR_RANGE, _MAX_RANGE = 10.0, 3000.0  # In standard deviations of the reference mode.
_MAX_INFORMED_SD_RATIO = 0.5  # Of the reference mode to the prior.
_REFINED_PEAKS_PER_START = 3
_BISECTION_COUNT = 4


@dataclass(frozen=True, eq=False)
class Line:
    """The points `origin + shift * direction`, along which one parameter changes by `shift`."""

    origin: Array
    direction: Array
    prior: Prior
    value: float
    """The unconstrained parameter at `origin`."""
    sd: float
    """Its standard deviation in the reference mode."""
    is_scale: bool
    """Whether it scales residuals or latent variables, and so has no narrow second mode."""

    @property
    def has_fixed_prior(self) -> bool:
        return self.prior.has_numpy_density and not self.prior.hyperparameters

    def evaluate(self, density: StanliDensity, shifts: Array) -> tuple[Array, Array]:
        """Return the log densities and their derivatives with respect to the shift."""
        points = self.origin + np.outer(shifts, self.direction)
        log_densities, gradients = zip(*map(density.evaluate, points), strict=True)
        return np.array(log_densities), np.array(gradients) @ self.direction

    def compute_prior_shifts(self, scores: Array) -> Array:
        """Compute the shifts to the prior's quantiles at standard normal `scores`."""
        quantiles = self.prior.compute_quantiles(special.ndtr(scores))
        return np.asarray(self.prior.bounds.unconstrain(quantiles) - self.value)

    def build_grid(self, count: int, columns: Sequence[Array], rng: np.random.Generator) -> Array:
        """Return about `count` increasing shifts, among them zero.

        They are evenly spaced in the prior's normal scores, so that its tails are covered as
        densely as its center. A vague prior leaves gaps, which are filled around the reference
        mode, and at the values of the sorted data `columns`, where a location has its modes.
        """

        def space_evenly(size: int, limit: float) -> Array:
            return np.asarray(limit * (2 * (np.arange(size) + rng.random()) / max(size, 1) - 1))

        parts = [np.zeros(1)]
        if self.has_fixed_prior:
            parts.append(self.compute_prior_shifts(space_evenly(count // 2, _MAX_PRIOR_SCORE)))
            count -= count // 2
        for column in columns:
            size = min(3 * count // (4 * len(columns)), len(column))
            values = column[np.linspace(0, len(column) - 1, size).astype(np.intp)]
            parts.append(self.prior.bounds.unconstrain(values) - self.value)
        steps = space_evenly(
            count // 4 if columns else count, np.arcsinh(_MAX_RANGE / _LINEAR_RANGE)
        )
        shifts = np.concatenate([*parts, _LINEAR_RANGE * self.sd * np.sinh(steps)])
        shifts = np.unique(shifts[np.isfinite(shifts)])
        log_priors = self.prior.compute_log_density(
            self.prior.bounds.constrain(self.value + shifts)
        )
        min_log_prior = log_priors[shifts == 0] - _MAX_LOG_PRIOR_DROP
        return shifts[~(log_priors < min_log_prior)] if self.has_fixed_prior else shifts


@dataclass(frozen=True, eq=False)
class _Bracket:
    """The density rises from `shift` towards `limit`, and is lower there, so it has a maximum."""

    line: Line
    shift: float
    limit: float
    log_density: float

    def bisect(self, density: StanliDensity) -> _Bracket:
        middle = (self.shift + self.limit) / 2
        (log_density,), (slope,) = self.line.evaluate(density, np.array([middle]))
        if log_density <= self.log_density:
            return _Bracket(self.line, self.shift, middle, self.log_density)
        limit = self.limit if slope * (self.limit - middle) > 0 else self.shift
        return _Bracket(self.line, middle, limit, log_density)


def find_peaks(
    density: StanliDensity,
    lines: Sequence[Line],
    columns: Sequence[Array],
    point_count: int,
    peak_count: int,
    rng: np.random.Generator,
) -> list[Array]:
    """Return the highest `peak_count` local maxima along `lines`, other than their origin.

    A coarse scan selects the lines that share a fine scan of about `point_count` points.
    """
    brackets: list[_Bracket] = []
    fine_lines = []
    for line in lines:
        shifts = line.build_grid(_COARSE_POINT_COUNT, (), rng)
        log_densities, slopes = line.evaluate(density, shifts)
        if not line.is_scale and _may_hide_peak(line, slopes):
            fine_lines.append(line)
        else:
            brackets += _find_brackets(line, shifts, log_densities, slopes)
    for line in fine_lines:
        shifts = line.build_grid(point_count // len(fine_lines), columns, rng)
        brackets += _find_brackets(line, shifts, *line.evaluate(density, shifts))
    # A grid point on the flank of a narrow peak understates its height.
    brackets = _select_highest(brackets, _REFINED_PEAKS_PER_START * peak_count)
    for _ in range(_BISECTION_COUNT):
        brackets = [bracket.bisect(density) for bracket in brackets]
    return [
        bracket.line.origin + bracket.shift * bracket.line.direction
        for bracket in _select_highest(brackets, peak_count)
    ]


def _may_hide_peak(line: Line, slopes: Array) -> bool:
    """Test for a plateau of the likelihood: the density is not concave, or is only the prior."""
    if (np.diff(slopes[np.isfinite(slopes)]) > 0).any():
        return True
    if not line.has_fixed_prior:
        return False
    prior_sd = np.ptp(line.compute_prior_shifts(np.array([-0.5, 0.5])))
    return bool(line.sd > _MAX_INFORMED_SD_RATIO * prior_sd)


def _find_brackets(
    line: Line, shifts: Array, log_densities: Array, slopes: Array
) -> Iterator[_Bracket]:
    uphill = np.clip(np.arange(len(shifts)) + np.where(slopes > 0, 1, -1), 0, len(shifts) - 1)
    for index in np.flatnonzero((log_densities[uphill] < log_densities) & (shifts != 0)):
        yield _Bracket(line, shifts[index], shifts[uphill[index]], log_densities[index])


def _select_highest(brackets: Sequence[_Bracket], count: int) -> list[_Bracket]:
    return sorted(brackets, key=lambda bracket: -bracket.log_density)[:count]
