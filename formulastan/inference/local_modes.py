"""Gaussian approximations at a mode: of the joint density, or with latent variables integrated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formulastan.arrays import Array, Indices, Mask
from formulastan.backends.stanli_density import StanliDensity

_DIFFERENCE_STEP = 1e-6
_MAX_NEWTON_STEP = 1.0  # Mahalanobis. A longer step shows that the optimizer has not converged.
_MAX_SWEEPS = 6
_PROFILE_STEP = 0.1
_MAX_PROFILE_STEP = 0.7
_MIN_SWEEP_GAIN = 0.3  # In log mass.
_MIN_STEP_GAIN = 0.1
_SAME_BASIN_DISTANCE = 3.0  # Mahalanobis.


@dataclass(frozen=True, eq=False)
class LocalMode:
    """A local maximum, with a Gaussian approximation in the `active` coordinates."""

    point: Array
    log_density: float
    active: Indices
    covariance_root: Array

    @property
    def log_mass(self) -> float:
        return self.log_density + float(np.linalg.slogdet(self.covariance_root)[1])

    def compute_distance(self, point: Array) -> float:
        """Compute the Mahalanobis distance from the mode."""
        offset = (point - self.point)[self.active]
        return float(np.linalg.norm(np.linalg.solve(self.covariance_root, offset)))

    def displace(self, scores: Array) -> Array:
        """Map standard normal `scores`, on the last axis, to points."""
        points = np.tile(self.point, (*scores.shape[:-1], 1))
        points[..., self.active] += scores @ self.covariance_root.T
        return points

    def linearize(self, density: StanliDensity, names: Sequence[str]) -> dict[str, Array]:
        """Compute each variable at the mode (row 0), and its slope in each score (other rows)."""
        step, size = 1e-3, len(self.active)
        points = [
            point if np.isfinite(density.compute_log_density(point)) else self.point
            for point in self.displace(step * np.eye(size))
        ]
        variables = density.constrain([self.point, *points], names)
        rows = {name: values.reshape(size + 1, -1) for name, values in variables.items()}
        return {
            name: np.vstack([row_values[0], (row_values[1:] - row_values[0]) / step])
            for name, row_values in rows.items()
        }


def approximate_joint_mode(
    density: StanliDensity, point: Array, active: Indices, sds: Array
) -> LocalMode | None:
    """Return None at a saddle point, or where the density is still rising.

    `sds` holds an estimate of each `active` coordinate's standard deviation.
    """
    mode, gradient = _approximate_mode(density, point, active, sds)
    is_maximum = mode and np.linalg.norm(gradient @ mode.covariance_root) < _MAX_NEWTON_STEP
    return mode if is_maximum else None


def approximate_marginal_mode(
    density: StanliDensity,
    point: Array,
    active: Indices,
    sds: Array,
    is_latent: Mask,
    known_modes: Sequence[LocalMode],
) -> LocalMode | None:
    """Maximize the Laplace marginal of the hyperparameters, one coordinate at a time.

    A joint mode overfits the latent variables and so understates the residual scale, which may
    even tend to zero. The mass near such a point says little about the mass of its basin.
    Return None if the ascent fails, or reaches one of `known_modes`.
    """
    latent, hyperparameters = active[is_latent], active[~is_latent]

    def integrate_latent(start: Array) -> LocalMode | None:
        mode, gradient = _approximate_mode(density, start, latent, sds[is_latent])
        if mode is None:
            return None
        stepped = mode.displace(gradient @ mode.covariance_root)
        best = max(start, stepped, key=density.compute_log_density)
        return LocalMode(best, density.compute_log_density(best), latent, mode.covariance_root)

    def is_near(start: Array) -> bool:
        """Compare the hyperparameters only, because the latent variables follow from them."""
        for mode in known_modes:
            hyperparameter_sds = np.diag(mode.covariance_root)[~is_latent]
            scores = (start - mode.point)[hyperparameters] / hyperparameter_sds
            if np.linalg.norm(scores) < _SAME_BASIN_DISTANCE:
                return True
        return False

    if (current := integrate_latent(point)) is None:
        return None
    curvatures = np.ones(len(hyperparameters))
    is_converged = np.zeros(len(hyperparameters), dtype=bool)
    for sweep_index in range(_MAX_SWEEPS):
        is_converged &= sweep_index % 2 == 1  # A converged coordinate skips one sweep.
        initial_log_mass = current.log_mass
        for k, index in enumerate(hyperparameters):
            if is_near(current.point):
                return None
            if is_converged[k]:
                continue
            unit = np.arange(len(point)) == index
            below = integrate_latent(current.point - _PROFILE_STEP * unit)
            above = integrate_latent(current.point + _PROFILE_STEP * unit)
            if below and above:
                slope = (above.log_mass - below.log_mass) / (2 * _PROFILE_STEP)
                difference = 2 * current.log_mass - above.log_mass - below.log_mass
                curvatures[k] = max(difference / _PROFILE_STEP**2, 1.0)
                step = np.clip(slope / curvatures[k], -_MAX_PROFILE_STEP, _MAX_PROFILE_STEP)
                is_converged[k] = slope * step < _MIN_STEP_GAIN
                trials = [current, below, above]
                if not is_converged[k] and (
                    stepped := integrate_latent(current.point + step * unit)
                ):
                    trials.append(stepped)
                current = max(trials, key=lambda mode: mode.log_mass)
        if current.log_mass - initial_log_mass < _MIN_SWEEP_GAIN:
            break
    factor = np.zeros((len(active), len(active)))
    factor[np.ix_(is_latent, is_latent)] = current.covariance_root
    factor[~is_latent, ~is_latent] = curvatures**-0.5
    return LocalMode(current.point, current.log_density, active, factor)


def _approximate_mode(
    density: StanliDensity, point: Array, active: Indices, sds: Array
) -> tuple[LocalMode | None, Array]:
    """Return the approximation, if the Hessian is negative definite, and the active gradient."""
    log_density, gradient = density.evaluate(point)
    steps = _DIFFERENCE_STEP * sds
    shifted = LocalMode(point, log_density, active, np.diag(steps)).displace(np.eye(len(steps)))
    gradients = np.array([density.evaluate(neighbor)[1] for neighbor in shifted])
    precision = (gradient - gradients)[:, active] / steps[:, None]
    try:
        factor = np.linalg.inv(np.linalg.cholesky((precision + precision.T) / 2)).T
    except np.linalg.LinAlgError:
        return None, gradient[active]
    mode = LocalMode(point, log_density, active, factor) if np.isfinite(factor).all() else None
    return mode, gradient[active]
