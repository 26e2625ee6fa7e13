"""The modes of a posterior in terms of its outputs, and whether the draws cover them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
from scipy import special

from formulastan.arrays import Array, Indices
from formulastan.backends.request import Chains
from formulastan.backends.stanli_density import StanliDensity
from formulastan.compiler.codegen.program import Program
from formulastan.inference.local_modes import LocalMode
from formulastan.model import Model

MIN_MASS = 0.01
"""No chain starts in a mode with a smaller posterior probability."""
_MIN_SEPARATION = 2.0  # In standard deviations of the difference between two modes' draws.
_MIN_TRANSITIONS = 10  # Per chain. With fewer, the draws do not measure the modes' masses.
_MAX_LISTED_MODES = 6


@dataclass(frozen=True, eq=False)
class Features:
    """A program's outputs as one vector that is invariant to the labels of mixture components."""

    variables: tuple[str, ...]
    labels: tuple[str, ...]
    exchangeable: tuple[Indices, ...]
    """Sets of indices that label switching permutes."""
    comparable: Indices
    """All indices but those of mixing proportions, whose reference component may change."""

    @classmethod
    def build(cls, model: Model, program: Program) -> Self:
        outputs = [
            output
            for output in model.outputs
            if output.variable in program.output_variables and output.labels
        ]
        labels = tuple(label for output in outputs for label in output.labels)
        generic_names = {
            dpar.name: dpar.name.removesuffix(str(dpar.component)) + "@" + component.name
            for submodel in model.submodels
            for number, component in enumerate(submodel.family.components, start=1)
            for dpar in submodel.family.dpars
            if dpar.component == number
        }
        variables = tuple(output.variable for output in outputs)
        if not generic_names:
            return cls(variables, labels, (), np.arange(len(labels)))
        groups = defaultdict(list)
        for index, label in enumerate(labels):
            key = re.sub(r"[a-z]+\d+", lambda word: generic_names.get(word[0], word[0]), label)
            if not re.search(r"(^|_)theta\d", label):
                groups[key].append(index)
        return cls(
            variables,
            labels,
            tuple(np.array(indices) for indices in groups.values() if len(indices) > 1),
            np.array([index for indices in groups.values() for index in indices], dtype=np.intp),
        )

    def compute_order(self, values: Array) -> Indices:
        """Compute the indices that sort each exchangeable set, along the last axis."""
        order = np.broadcast_to(np.arange(len(self.labels)), values.shape).copy()
        for indices in self.exchangeable:
            order[..., indices] = indices[np.argsort(values[..., indices], axis=-1)]
        return order


@dataclass(frozen=True, eq=False)
class PosteriorModes:
    """Distinct modes by decreasing mass. `means` and `sds` are modes by features."""

    features: Features
    local_modes: tuple[LocalMode, ...]
    means: Array
    sds: Array
    has_latent_variables: bool
    """If so, a joint mode may lie outside the typical set, and its mass is a rough estimate."""
    initial_modes: tuple[int, ...] = ()
    """The mode in which each chain starts, unless the user chose the initial values."""

    @classmethod
    def build(
        cls,
        features: Features,
        has_latent_variables: bool,
        density: StanliDensity,
        local_modes: Sequence[LocalMode],
    ) -> Self:
        """Merge the `local_modes` that overlap, or differ only by label switching."""
        empty = np.empty((0, len(features.labels)))
        modes = cls(features, (), empty, empty, has_latent_variables)
        if len(local_modes) == 1:
            return replace(modes, local_modes=(local_modes[0],))
        for mode in local_modes:
            variables = mode.linearize(density, features.variables)
            table = np.hstack([variables[name] for name in features.variables])
            table = table[:, features.compute_order(table[0])]
            extended = replace(
                modes,
                local_modes=(*modes.local_modes, mode),
                means=np.vstack([modes.means, table[0]]),
                sds=np.vstack([modes.sds, np.linalg.norm(table[1:], axis=0)]),
            )
            last = len(modes.local_modes)
            if all(extended._compare(k, last)[1] > _MIN_SEPARATION for k in range(last)):
                modes = extended
        return modes

    @property
    def masses(self) -> Array:
        return np.asarray(special.softmax([mode.log_mass for mode in self.local_modes]))

    @property
    def significant_count(self) -> int:
        return max(int(np.sum(self.masses >= MIN_MASS)), 1)

    def allocate_chains(self, chain_count: int) -> Self:
        """Assign a chain to each significant mode in turn, and the remaining chains by mass."""
        masses = self.masses[: self.significant_count]
        indices = list(range(min(len(masses), chain_count)))
        while len(indices) < chain_count:
            indices.append(int(np.argmax(masses * chain_count - np.bincount(indices))))
        return replace(self, initial_modes=tuple(indices))

    def find_problems(self, chains: Chains) -> Iterator[str]:
        """Report draws whose distribution over the modes is not that of the posterior."""
        if len(self.local_modes) == 1:
            return
        assigned = self._assign_draws(chains)
        proportions = np.bincount(assigned.ravel(), minlength=len(self.means)) / assigned.size
        is_significant = self.masses >= MIN_MASS
        if self.has_latent_variables:  # A mode that no chain could stay in is not a real one.
            is_significant[[k for k in self.initial_modes if proportions[k] < MIN_MASS]] = False
        is_missed = is_significant & (proportions == 0)
        transition_counts = np.count_nonzero(np.diff(assigned), axis=1)
        is_relevant = is_significant | (proportions > 10 * MIN_MASS)
        is_mixing = transition_counts.min() >= _MIN_TRANSITIONS
        if is_relevant.sum() > 1 and (is_missed.any() or not is_mixing):
            yield self._describe_modes(np.flatnonzero(is_relevant), proportions)

    def _compare(self, first: int, second: int) -> tuple[int, float]:
        """Return the feature that separates two modes best, and their standardized distance."""
        indices = self.features.comparable
        distances = np.abs(self.means[first] - self.means[second])
        sds = np.hypot(self.sds[first], self.sds[second])
        distances /= np.where(sds > 0, sds, np.inf)
        best = indices[np.argmax(distances[indices])]
        return int(best), float(distances[best])

    def _assign_draws(self, chains: Chains) -> Indices:
        """Return the most likely mode of each draw, as chains by draws."""
        shape = chains["lp__"].shape
        values = np.dstack([chains[name].reshape(*shape, -1) for name in self.features.variables])
        if self.features.exchangeable:
            values = np.take_along_axis(values, self.features.compute_order(values), axis=-1)
        pairs = combinations(range(len(self.means)), 2)
        indices = sorted({self._compare(*pair)[0] for pair in pairs})
        sds = np.maximum(self.sds[:, indices], np.finfo(float).eps)
        scores = (values[..., None, indices] - self.means[:, indices]) / sds
        # Student-t components with 5 degrees of freedom tolerate skewed modes.
        log_densities = -np.sum(np.log(sds) + 3 * np.log1p(scores**2 / 5), axis=-1)
        return np.asarray(np.argmax(log_densities + np.log(np.maximum(self.masses, 1e-4)), axis=-1))

    def _describe_modes(self, indices: Indices, proportions: Array) -> str:
        feature, _ = self._compare(indices[0], indices[1])
        listed = "; ".join(
            f"{self.means[k, feature]:.4g} (about {self.masses[k]:.0%} of the posterior mass, "
            f"{proportions[k]:.0%} of the draws)"
            for k in indices[:_MAX_LISTED_MODES]
        )
        return (
            f"The posterior has at least {len(indices)} modes, and the chains do not mix between "
            f"them, so the draws do not weight them by their mass. {self.features.labels[feature]} "
            f"is near {listed}. Do not trust the results. Set priors that select one mode."
        )
