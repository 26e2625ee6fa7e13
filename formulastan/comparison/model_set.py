"""The named models of a comparison, and the checks that they are comparable."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from formulastan.backends.config import resolve_seed
from formulastan.comparison.bridge import MarginalLikelihood
from formulastan.comparison.pointwise import fingerprint_response
from formulastan.criterion import Criterion
from formulastan.errors import ArgumentError, DataError, FormulastanWarning, format_names, warn
from formulastan.posterior import Posterior
from formulastan.type_aliases import Seed

type Comparable = Posterior | Criterion | MarginalLikelihood
"""A fit, or a result that is computed from one."""

type OneOrMany[T] = T | Sequence[T] | Mapping[str, T]
"""A positional argument: one model, or all of them in a list or by name."""

_COMPARABLE_TYPES = (Posterior, Criterion, MarginalLikelihood)


@dataclass(frozen=True)
class ModelSet:
    """Models to compare, with the arguments for computing their criteria."""

    models: dict[str, Any]
    """Fits, or results computed from them, by name."""
    arguments: dict[str, Any]
    """Keyword arguments for the method that computes a result from each fit."""
    seed: int
    """The random seed. Unlike an entry of `arguments`, it does not invalidate a stored result."""

    @classmethod
    def from_arguments(
        cls,
        positional: Sequence[Any],
        keywords: Mapping[str, Any],
        names: Sequence[str] | None,
        seed: Seed,
    ) -> Self:
        """Collect the models in `positional`, which may be one list or dict, and in `keywords`."""
        if len(positional) == 1 and isinstance(positional[0], list | tuple):
            positional = positional[0]
        pairs = [(f"model{number}", model) for number, model in enumerate(positional, start=1)]
        if len(positional) == 1 and isinstance(positional[0], Mapping):
            pairs = list(positional[0].items())
        pairs += [
            (key, value) for key, value in keywords.items() if isinstance(value, _COMPARABLE_TYPES)
        ]
        if len(pairs) < 2:
            raise ArgumentError("A comparison needs at least two models.")
        if names is None:
            names = [name for name, _ in pairs]
        if not pd.api.types.is_list_like(names) or not len(pairs) == len(names) == len(set(names)):
            raise ArgumentError(f"The {len(pairs)} models need a different name each: {names!r}.")
        return cls(
            {name: model for name, (_, model) in zip(names, pairs, strict=True)},
            {
                key: value
                for key, value in keywords.items()
                if not isinstance(value, _COMPARABLE_TYPES)
            },
            resolve_seed(seed),
        )

    def get_fits(self) -> dict[str, Posterior]:
        """Return the models, which must all be fits."""
        self._require_type(Posterior, "a fit")
        return self.models

    def compute_criteria(self, kind: str) -> dict[str, Criterion]:
        """Return the criterion `kind` of each model, computing it where necessary."""
        self._require_type(Posterior | Criterion, "a fit or a criterion")
        kinds = {model.name for model in self.models.values() if isinstance(model, Criterion)}
        kinds.add(kind)
        if len(kinds) > 1:
            raise ArgumentError(
                f"One kind of criterion is needed, not {format_names(sorted(kinds))}."
            )
        if "newdata" not in self.arguments:  # Fail before the computation, which may be slow.
            require_same_rows(self.models)
        criteria = self._compute_kfolds() if kind == "kfold" else self._compute_results(kind, kind)
        require_same_rows(criteria)
        return criteria

    def compute_marginal_likelihoods(self) -> dict[str, MarginalLikelihood]:
        """Return each model's marginal likelihood, computing it where necessary."""
        self._require_type(
            Posterior | MarginalLikelihood, "a fit or the result of bridge_sampler()"
        )
        require_same_rows(self.models)
        return self._compute_results("bridge_sampler", "marglik")

    def _compute_kfolds(self) -> dict[str, Criterion]:
        """Return the K-fold criteria. New ones share folds, to make differences less noisy."""
        stored = (
            model.criteria.get("kfold") if isinstance(model, Posterior) else model
            for model in self.models.values()
        )
        first_stored = None if self.arguments else next(filter(None, stored), None)
        shared = {"folds": first_stored.details["folds"]} if first_stored else {}
        criteria = self._compute_results("kfold", "kfold", **shared)
        if len({criterion.details["K"] for criterion in criteria.values()}) > 1:
            warn("The numbers of folds differ, which favours the model with the most.")
        return criteria

    def _compute_results(self, method: str, stored_as: str, **shared: Any) -> dict[str, Any]:
        """Call `method` on each fit, or reuse its criterion `stored_as` if there is no argument."""
        if self.arguments:
            self._require_type(Posterior, f"a fit for {format_names(self.arguments)} to apply")
        results = dict(self.models)
        for name, model in self.models.items():
            if isinstance(model, Posterior):
                arguments = {"seed": self.seed} | shared | self.arguments
                if stored_as in model.criteria and not self.arguments:
                    arguments = {}
                with warnings.catch_warnings(
                    record=True, action="always", category=FormulastanWarning
                ) as caught:
                    results[name] = getattr(model, method)(**arguments)
                problems = [str(warning.message) for warning in caught]
            else:
                problems = model.problems()
            for problem in problems:  # Warn again, with the model's name as a prefix.
                warn(f"{name}: {problem}")
        return results

    def _require_type(self, types: Any, expected: str) -> None:
        for name, model in self.models.items():
            if not isinstance(model, types):
                raise ArgumentError(f"{name!r} must be {expected}, not a {type(model).__name__}.")


def require_same_rows(models: Mapping[str, Any]) -> None:
    """Raise unless all `models` have the same rows, responses and weights."""
    (first, (index, response)), *remaining = (
        (key, _get_data_identity(model)) for key, model in models.items()
    )
    for name, (other_index, other_response) in remaining:
        if index is not None and other_index is not None and not index.equals(other_index):
            difference = index.symmetric_difference(other_index, sort=False)
            detail = (
                f"Only one has {format_names(difference, 5)}"
                if len(difference)
                else "Their order differs"
            )
            raise DataError(
                f"{first!r} and {name!r} have different rows: {len(index):,} and "
                f"{len(other_index):,} of them. {detail}.",
                hint="Fit both to one frame, without the rows that lack a value for either.",
            )
        if response != other_response:
            raise DataError(
                f"{first!r} and {name!r} have different responses or weights.",
                hint="Densities of different data, such as y and log(y), cannot be compared.",
            )


def _get_data_identity(
    model: Posterior | Criterion | MarginalLikelihood,
) -> tuple[pd.Index | None, str]:
    """Return the row index of `model`, if it has one, and the fingerprint of its response."""
    if isinstance(model, MarginalLikelihood):
        return None, model.response
    if isinstance(model, Criterion):
        return model.pointwise.index, model.details["response"]
    return model.model.frame.index, fingerprint_response(model.model, model.model.frame)
