"""Index priors as the rows of a table, as brms represents them."""

from typing import Any

from formulastan.errors import PriorError
from formulastan.port.r.indexing import resolve_indices
from formulastan.priors.specification import CHOLESKY_CLASSES, Priors, PriorSpec, join_priors

_MATRIX_CLASS_NAMES = {factor: matrix for matrix, factor in CHOLESKY_CLASSES.items()}


def _get_prior_specs(priors: Any) -> tuple[PriorSpec, ...]:
    if (combined := join_priors(priors)).unchecked:
        raise PriorError("Priors with check = FALSE cannot be indexed.")
    return combined.specs


def prior_column(priors: Any, name: str) -> list[str]:
    """Compute `priors$name`."""
    targets = [statement.key for statement in _get_prior_specs(priors)]
    if name == "class":
        return [_MATRIX_CLASS_NAMES.get(target.class_, target.class_) for target in targets]
    return [getattr(target, name) for target in targets]


def prior_rows(priors: Any, where: Any) -> Priors:
    """Compute `priors[where, ]`."""
    statements = _get_prior_specs(priors)
    return Priors(
        tuple(statements[index] for index in resolve_indices(where, statements) if index >= 0)
    )
