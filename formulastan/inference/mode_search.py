"""A multi-start search for the modes of a posterior, with Laplace estimates of their masses.

Candidates are drawn from the priors and ranked by density. L-BFGS starts from the candidates that
are farthest from any better one (nearest-better clustering; Preuss 2010), from the local maxima
along each parameter, and from random candidates.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from formulastan.arrays import Array, Indices
from formulastan.backends.stanli_density import StanliDensity
from formulastan.inference.line_scan import Line, find_peaks
from formulastan.inference.local_modes import (
    LocalMode,
    approximate_joint_mode,
    approximate_marginal_mode,
)
from formulastan.inference.search_space import SearchSpace
from formulastan.priors.prior import Prior

_MAX_ACTIVE_DIMENSION = 300  # The Hessian costs one gradient per coordinate.
_MAX_ITERATIONS = 400
_MAX_GP_ITERATIONS = 60  # The marginal approximation completes the ascent.
_MAX_ROUNDS = 3
_MAX_HESSIAN_GRADIENTS = 600  # For one batch of starts.
_MIN_HESSIAN_COUNT = 4
_MAX_MARGINAL_MODES = 4
_CANDIDATES_PER_START = 50
_CANDIDATES_PER_START_AND_PARAMETER = 6
_SCAN_POINTS_PER_START = 50
_MIN_EVALUATIONS_PER_START = 75  # Candidates and scan points.
_MAX_SCANNED_PARAMETERS = 12
_SAME_MODE_DISTANCE = 3.0  # Mahalanobis.
_NEGLIGIBLE_LOG_RATIO = 25.0
_LOG_LENGTH_SCALE_FACTORS = (-3.0, -2.25, -1.5, -0.75, 1.0, 2.0)
_MAX_LOG_SHRINKAGE = 4.0


class ModeSearch:
    """Finds the modes of a program's density by optimizing from many starting points."""

    def __init__(
        self, density: StanliDensity, space: SearchSpace, rng: np.random.Generator
    ) -> None:
        self._density, self._priors, self._rng = density, space.priors, rng
        self._data_columns = space.data_columns
        self._start_count, self._has_gp = space.start_count, space.has_gp
        lengths = np.array(list(space.lengths.values()), dtype=np.intp)
        user_dimension = density.dimension - len(space.sds)
        # The shortest variables come first: they hold the population-level parameters.
        priority = np.concatenate([np.repeat(lengths, lengths), np.zeros(user_dimension)])
        self._active = np.sort(np.argsort(priority, kind="stable")[:_MAX_ACTIVE_DIMENSION])
        self._initial_sds = np.append(space.sds, np.ones(user_dimension))[self._active]
        self._modes: list[LocalMode] = []
        self._unconverged: list[Array] = []
        # Latent coefficients are the variables named "z...", but for zi, zoi and z_log_sd.
        latent = {name for name in space.lengths if re.match("z(?!i|oi|_log_sd)", name)}
        self._is_latent = space.select_coordinates(latent, density.dimension)[self._active]

    def find_modes(self, initial_points: Sequence[Array]) -> list[LocalMode]:
        """Return the modes by decreasing mass. The first initial point has a finite density."""
        self._optimize_from(initial_points)
        center = initial_points[0]
        log_density = self._density.compute_log_density(center)
        reference = LocalMode(center, log_density, self._active, np.diag(self._initial_sds))
        # Candidates keep some parameters at the reference, so a better mode needs another round.
        for round_index in range(_MAX_ROUNDS):
            if round_index and (not self._modes or self._modes[0] is reference):
                break
            reference = self._modes[0] if self._modes else reference
            self._optimize_from(list(self._propose_starts(reference)))
        if self._has_gp and self._is_latent.any() and (len(self._modes) > 1 or self._unconverged):
            return self._marginalize_modes()
        return self._modes

    def _optimize_from(self, starts: Sequence[Array]) -> None:
        density = self._density
        max_iterations = _MAX_GP_ITERATIONS if self._has_gp else _MAX_ITERATIONS
        points = [density.maximize(start, max_iterations) for start in starts]
        log_densities = np.array([density.compute_log_density(point) for point in points])
        margin = _NEGLIGIBLE_LOG_RATIO + 2 * len(self._active)  # A lower mode may be wider.
        hessians_left = max(_MAX_HESSIAN_GRADIENTS // len(self._active), _MIN_HESSIAN_COUNT)
        for index in np.argsort(-log_densities):
            point = points[index]
            highest = max((mode.log_density for mode in self._modes), default=-np.inf)
            if log_densities[index] <= highest - margin or not hessians_left:
                break
            if _is_new(point, self._modes):
                hessians_left -= 1
                if mode := approximate_joint_mode(density, point, self._active, self._initial_sds):
                    self._modes.append(mode)
                elif log_densities[index] > highest:
                    self._unconverged.append(point)
        self._modes.sort(key=lambda mode: -mode.log_mass)

    def _marginalize_modes(self) -> list[LocalMode]:
        """Refine the joint modes, and the highest and lowest ascents that did not converge."""
        ascents = sorted(self._unconverged, key=self._density.compute_log_density)
        points = [mode.point for mode in self._modes[:_MAX_MARGINAL_MODES]]
        modes: list[LocalMode] = []
        for point in (*points, *ascents[-1:], *ascents[:-1][:1]):
            mode = approximate_marginal_mode(
                self._density, point, self._active, self._initial_sds, self._is_latent, modes
            )
            if mode and _is_new(mode.point, modes):
                modes.append(mode)
        return sorted(modes, key=lambda mode: -mode.log_mass)

    def _propose_starts(self, reference: LocalMode) -> Iterator[Array]:
        rng, count = self._rng, self._start_count // 2
        names, priors, values, jacobian = self._linearize_parameters(reference)
        to_scores = np.linalg.pinv(jacobian)
        per_start = min(_CANDIDATES_PER_START_AND_PARAMETER * len(names), _CANDIDATES_PER_START)
        shifts = self._draw_shifts(priors, values, jacobian, max(per_start, 1) * count)
        points = reference.displace(shifts @ to_scores)
        log_densities = np.array([self._density.compute_log_density(point) for point in points])
        yield from points[_select_basin_representatives(shifts, log_densities, count)]

        directions = reference.displace(to_scores) - reference.point
        sds = np.linalg.norm(jacobian, axis=0)
        is_scale = [name.startswith(("sigma", "sd", "lscale")) for name in names]
        lines = [
            Line(reference.point, directions[k], priors[k], values[k], sds[k], is_scale[k])
            for k in rng.permutation(len(names))[:_MAX_SCANNED_PARAMETERS]
        ]
        # With few parameters, the scans also get the evaluations that the candidates do not need.
        point_count = max(_SCAN_POINTS_PER_START, _MIN_EVALUATIONS_PER_START - per_start) * count
        yield from find_peaks(
            self._density, lines, self._data_columns, point_count, count // 2, rng
        )

        # A short length scale is better only once the residual scale and coefficients adapt to it.
        is_length_scale = np.array([name.startswith("lscale") for name in names], dtype=bool)
        is_residual_scale = np.array([name.startswith("sigma") for name in names], dtype=bool)
        for log_factor in _LOG_LENGTH_SCALE_FACTORS if is_length_scale.any() else ():
            shift = log_factor * is_length_scale + np.sign(log_factor) * is_residual_scale
            yield self._reset_latent(reference.displace(shift @ to_scores))

        # Narrow modes have small scales and degrees of freedom, which the priors rarely propose.
        is_bounded = np.array([np.isfinite(prior.bounds.lower) for prior in priors], dtype=bool)
        for index, shift in enumerate(shifts[:count]):
            if index % 2:
                shift = np.where(is_bounded, -rng.uniform(0, _MAX_LOG_SHRINKAGE, len(shift)), shift)
            # The null space of `jacobian` holds the latent variables, such as group effects.
            noise = rng.normal(size=len(self._active)) * 10 ** rng.uniform(0, 1.5)
            yield reference.displace(shift @ to_scores + noise - noise @ jacobian @ to_scores)

    def _reset_latent(self, point: Array) -> Array:
        """Set the latent variables to zero, which is their conditional mean once whitened."""
        point[self._active[self._is_latent]] = 0
        return point

    def _linearize_parameters(
        self, reference: LocalMode
    ) -> tuple[list[str], list[Prior], Array, Array]:
        """Return the free parameters' names, priors, unconstrained values, and their Jacobian."""
        names, priors, columns = [], [], [np.empty((len(self._active) + 1, 0))]
        for name, rows in reference.linearize(self._density, list(self._priors)).items():
            for prior, (value, *slopes) in zip(self._priors[name], rows.T, strict=True):
                derivative = np.exp(-prior.bounds.compute_log_jacobian(value))
                if np.isfinite(width := prior.bounds.upper - prior.bounds.lower):
                    derivative *= width
                elif np.isfinite(prior.bounds.upper):
                    derivative *= -1
                column = np.append(prior.bounds.unconstrain(value), derivative * np.array(slopes))
                if prior.is_free and np.isfinite(column).all():
                    names.append(name)
                    priors.append(prior)
                    columns.append(column[:, None])
        table = np.hstack(columns)
        return names, priors, table[0], table[1:]

    def _draw_shifts(
        self, priors: Sequence[Prior], values: Array, jacobian: Array, count: int
    ) -> Array:
        """Draw changes to the unconstrained parameters, of shape (count, parameter_count)."""
        rng, shape = self._rng, (count, len(priors))
        # Improper and vague priors do not locate a mode, so steps of several sizes are mixed in.
        step_sizes = np.linalg.norm(jacobian, axis=0) * 10 ** rng.uniform(0.5, 3, (count, 1))
        shifts = step_sizes * rng.normal(size=shape)
        uses_prior = rng.random(count) < 0.75
        for index, prior in enumerate(priors):
            if prior.has_numpy_density and not prior.hyperparameters:
                drawn = prior.bounds.unconstrain(prior.sample(rng, count)) - values[index]
                shifts[:, index] = np.where(
                    uses_prior & np.isfinite(drawn), drawn, shifts[:, index]
                )
        is_changed = rng.random(shape) < rng.uniform(0.2, 1.2, (count, 1))
        return np.asarray(shifts * is_changed)


def _is_new(point: Array, modes: Sequence[LocalMode]) -> bool:
    return all(mode.compute_distance(point) > _SAME_MODE_DISTANCE for mode in modes)


def _select_basin_representatives(candidates: Array, log_densities: Array, count: int) -> Indices:
    """Among the best quarter, select the `count` candidates farthest from any better one."""
    best = np.argsort(-log_densities)[: len(candidates) // 4]
    scales = np.abs(candidates[best]).mean(axis=0)
    scaled = np.arcsinh(candidates[best] / np.where(scales > 0, scales, 1))
    norms = np.square(scaled).sum(axis=1)
    squared_distances = norms[:, None] + norms - 2 * scaled @ scaled.T
    squared_distances[np.triu_indices(len(best))] = np.inf
    return np.asarray(best[np.argsort(-squared_distances.min(axis=1), kind="stable")[:count]])
