"""Initial values with a finite density and gradient, in the modes that hold the posterior mass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulastan.arrays import Array
from formulastan.backends.config import SamplerConfig
from formulastan.backends.stanli_backend import create_model
from formulastan.backends.stanli_density import StanliDensity
from formulastan.inference.mode_search import ModeSearch
from formulastan.inference.modes import Features, PosteriorModes
from formulastan.inference.search_space import SearchSpace, Values

_RANDOM_TRIALS = 8
_FALLBACK_TRIALS = 200
_MAX_HALVINGS = 30
_MAX_LOG_DENSITY_DROP = 1e4  # From the center to an initial value, plus 10 per coordinate.
_MAX_DROP_WITHIN_MODE = 5.0  # From a mode to an initial value, plus 1 per coordinate.
_PRIOR_CONFLICT = 4.5  # In log density: three standard deviations of a normal prior.


@dataclass(frozen=True, eq=False)
class Initialization:
    """The verified initial values of a program, and the posterior modes that were found."""

    inits: list[Values]
    """The value of each parameter for each chain. If empty, Stan draws them."""
    is_valid: bool = True
    modes: PosteriorModes | None = None
    is_relocated: bool = False
    """Whether the chains start at `modes` rather than at the Laplace approximation."""


@dataclass(frozen=True, eq=False)
class Initializer:
    """Verifies `proposed` initial values on the backend, and replaces the invalid ones."""

    space: SearchSpace
    features: Features
    settings: SamplerConfig
    proposed: list[Values]
    seed: int
    is_prior_only: bool = False

    def __call__(self, density: StanliDensity) -> Initialization:
        rng = np.random.default_rng(self.seed)
        if (center := self._find_center(density, rng)) is None:
            return Initialization(self.proposed, is_valid=False)
        inits = self._verify_inits(density, center, rng)
        if self.is_prior_only or not (
            self.space.may_be_multimodal or self._has_prior_conflict(density, center)
        ):
            return Initialization(inits)
        if (modes := self._find_modes(density, center, rng)) is None:
            return Initialization(inits)
        if self.settings.inits:
            return Initialization(inits, modes=modes)
        modes = modes.allocate_chains(self.settings.chains)
        heaviest = modes.local_modes[0]
        is_at_center = heaviest.compute_distance(center) ** 2 < 9 + 4 * len(heaviest.active)
        if self.space.has_laplace_approximation and modes.significant_count == 1 and is_at_center:
            return Initialization(inits, modes=modes)
        points = []
        for mode in (modes.local_modes[index] for index in modes.initial_modes):
            point = mode.displace(self._draw_offset(len(mode.active), rng))
            max_drop = _MAX_DROP_WITHIN_MODE + len(mode.active)
            points.append(_shrink_towards(density, mode.point, point, max_drop))
        return Initialization(self._constrain(density, points), modes=modes, is_relocated=True)

    def _draw_offset(self, size: int, rng: np.random.Generator) -> Array:
        return rng.uniform(-self.settings.init_radius, self.settings.init_radius, size)

    def _find_center(self, density: StanliDensity, rng: np.random.Generator) -> Array | None:
        """Find a point of finite density: the program's center, or else the best fallback."""
        values = self.space.centers[0]
        default_center = self._unconstrain(density, values)
        is_finite = np.isfinite(density.compute_log_density(default_center))
        # Without a valid center, the Laplace approximation is unusable.
        if self.space.has_laplace_approximation:
            return default_center if is_finite else None
        candidates = [default_center, *self._propose_from_data(density, values)]
        if not np.isfinite([density.compute_log_density(point) for point in candidates]).any():
            candidates = list(self._propose_at_random(density, values, rng))
        best = max(candidates, key=density.compute_log_density)
        return best if np.isfinite(density.compute_log_density(best)) else None

    def _propose_from_data(self, density: StanliDensity, values: Values) -> Iterator[Array]:
        """Match intercepts and scalars to the response, and try ever closer thresholds."""
        is_gap = self.space.select_coordinates(self.space.gap_variables, density.dimension)
        point = self._unconstrain(density, values | self.space.estimates)
        yield point
        if is_gap.any():
            yield from (np.where(is_gap, -log_factor, point) for log_factor in range(1, 8))

    def _propose_at_random(
        self, density: StanliDensity, values: Values, rng: np.random.Generator
    ) -> Iterator[Array]:
        """Draw from the priors, and at several scales around zero, with and without signs."""
        priors = {
            name: element_priors
            for name, element_priors in self.space.priors.items()
            if name in values
        }
        for _ in range(_FALLBACK_TRIALS):
            drawn = {
                name: np.reshape(
                    [prior.sample(rng, 1) for prior in element_priors], np.shape(values[name])
                )
                for name, element_priors in priors.items()
                if all(
                    prior.has_numpy_density and not prior.hyperparameters
                    for prior in element_priors
                )
            }
            yield self._unconstrain(density, values | drawn)
            point = rng.uniform(-1, 1, density.dimension) * 10 ** rng.uniform(-3, 2)
            yield from (point, np.abs(point), -np.abs(point))

    def _verify_inits(
        self, density: StanliDensity, center: Array, rng: np.random.Generator
    ) -> list[Values]:
        size, chain_count = density.dimension, self.settings.chains
        max_drop = _MAX_LOG_DENSITY_DROP + 10 * size
        if not self.proposed:
            trials = (self._draw_offset(size, rng) for _ in range(_RANDOM_TRIALS))
            if all(np.isfinite(density.compute_log_density(point)) for point in trials):
                return []
            points = [center + self._draw_offset(size, rng) for _ in range(chain_count)]
            return self._constrain(
                density, [_shrink_towards(density, center, point, max_drop) for point in points]
            )
        inits = []
        user_inits: Sequence[Mapping[str, Any]] = self.settings.inits or [{}] * chain_count
        for init, user_values in zip(self.proposed, user_inits, strict=True):
            point = self._unconstrain(density, init)
            # The user's values are kept as they are, so only a finite density is required.
            shrunk = _shrink_towards(density, center, point, np.inf if user_values else max_drop)
            if shrunk is not point:
                user_subset = {name: init[name] for name in user_values if name in init}
                init = (
                    self._constrain(density, [center if user_subset else shrunk])[0] | user_subset
                )
            inits.append(init)
        return inits

    def _has_prior_conflict(self, density: StanliDensity, center: Array) -> bool:
        """Test for a coefficient far in its prior's tail, where a wide scale makes another mode."""
        if not self.space.has_laplace_approximation:
            return False
        priors = {
            name: element_priors
            for name, element_priors in self.space.priors.items()
            if name.startswith(("b", "Inter"))
        }
        return any(
            np.diff(prior.compute_log_density(np.array([value, prior.compute_median()]))).item()
            > _PRIOR_CONFLICT
            for name, values in density.constrain([center], list(priors)).items()
            for prior, value in zip(priors[name], values.ravel(), strict=True)
            if prior.has_numpy_density and not prior.hyperparameters
        )

    def _find_modes(
        self, density: StanliDensity, center: Array, rng: np.random.Generator
    ) -> PosteriorModes | None:
        points = [
            center,
            *(self._unconstrain(density, values) for values in self.space.centers[1:]),
        ]
        if self.space.search_program:
            density = StanliDensity(create_model(*self.space.search_program))
        if not (local_modes := ModeSearch(density, self.space, rng).find_modes(points)):
            return None
        return PosteriorModes.build(
            self.features, self.space.has_latent_variables, density, local_modes
        )

    def _unconstrain(self, density: StanliDensity, values: Values) -> Array:
        """Parameters that stanvars declare, and `values` lacks, are zero when unconstrained."""
        if not set(self.space.user_parameters) <= values.keys():
            origin = np.zeros(density.dimension)
            if not np.isfinite(density.compute_log_density(origin)):
                return origin
            values = self._constrain(density, [origin])[0] | values
        return density.unconstrain(values)

    def _constrain(self, density: StanliDensity, points: Sequence[Array]) -> list[Values]:
        empty = {
            name: self.space.centers[0][name]
            for name, size in self.space.lengths.items()
            if not size
        }
        names = [*self.space.lengths, *self.space.user_parameters]
        variables = density.constrain(points, names)
        return [
            empty | {name: draws[index] for name, draws in variables.items()}
            for index in range(len(points))
        ]


def _shrink_towards(density: StanliDensity, center: Array, point: Array, max_drop: float) -> Array:
    """Halve the distance to `center` until the log density is within `max_drop` of its value."""
    min_log_density = density.compute_log_density(center) - max_drop
    for _ in range(_MAX_HALVINGS):
        if density.compute_log_density(point) > min_log_density:
            return point
        point = (center + point) / 2
    return center
