"""Save fits to files and load them. docs/saving.md describes the format."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from formulastan.errors import warn
from formulastan.families.custom import CustomFamily
from formulastan.families.family import Family
from formulastan.posterior import Posterior
from formulastan.storage import migrations
from formulastan.storage.archive import check_destination, is_saved_fit, open_archive, write_archive
from formulastan.storage.migrations.draws_only import DrawsOnlyModel, restrict_to_draws
from formulastan.storage.paths import (
    FilePath,
    StorageError,
    copy_to_backup,
    reserve_path,
    resolve_path,
)
from formulastan.storage.prediction_check import compute_reference_values, find_mismatch
from formulastan.storage.schema import get_stored_fields
from formulastan.storage.serialization import deserialize, serialize

__all__ = [
    "FilePath",
    "StorageError",
    "check_destination",
    "is_saved_fit",
    "load_fit",
    "reserve_path",
    "resolve_path",
    "save_fit",
]


def save_fit(fit: Posterior, path: FilePath, *, keep_existing: bool = False) -> Path | None:
    """Write `fit` to `path` atomically. A file that is not a saved fit is never overwritten.

    With `keep_existing`, a fit already at `path` is first copied to an unused name, which is
    returned. Otherwise the result is None.
    """
    check_destination(path)
    callbacks = list(_find_callbacks(submodel.family for submodel in fit.model.submodels))
    for _, description in callbacks:
        warn(f"{description} is a Python function, which a file cannot hold.")
    root = [_convert_fit(fit, Posterior), compute_reference_values(fit)]
    document, members = serialize(root, omitted=[function for function, _ in callbacks])
    target = resolve_path(path)
    needs_backup = keep_existing and target.exists() and target.stat().st_size > 0
    backup_path = copy_to_backup(path) if needs_backup else None
    write_archive({"version": migrations.get_current_version(), **document}, members, path)
    return backup_path


def load_fit[FitType: Posterior](path: FilePath, fit_class: type[FitType]) -> FitType:
    """Read the fit saved at `path`, in any released format."""
    with open_archive(path) as (document, members):
        if document["version"] < migrations.FIRST_STATE_VERSION:
            fit, reference_values = migrations.rebuild_legacy_fit(document, members)
        else:
            migrations.upgrade_document(document)
            fit, reference_values = deserialize(document, members)
        if mismatch := find_mismatch(fit, reference_values):
            fit = restrict_to_draws(fit, mismatch)
    # These are outside the block, because a warning filter may raise.
    model: object = fit.model
    if isinstance(model, DrawsOnlyModel):
        warn(model.message)
    else:
        for description in fit.model.legacy_semantics:
            advice = "The fit keeps that meaning. For today's, fit it again with brm()."
            warn(f"When this fit was sampled, {description}. {advice}")
    return _convert_fit(fit, fit_class)


def _convert_fit[FitType: Posterior](fit: Posterior, fit_class: type[FitType]) -> FitType:
    return fit_class(**{name: getattr(fit, name) for name in get_stored_fields(Posterior)})


def _find_callbacks(families: Iterable[Family]) -> Iterator[tuple[object, str]]:
    """Yield each Python function that was given to `custom_family`, with a description."""
    for family in families:
        yield from _find_callbacks(family.components)
        for name, value in family.constructor_arguments if isinstance(family, CustomFamily) else ():
            if callable(value):
                yield value, f"The {name} of {family.name}"
