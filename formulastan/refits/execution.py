"""The last step of `brm`, `brm_multiple` and `update`: sample, or reuse a saved fit."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from formulastan.backends.config import is_missing_seed
from formulastan.backends.executors import check_executor
from formulastan.errors import FormulastanError, collect_warnings, warn
from formulastan.fitting import sample_fits
from formulastan.model import Model
from formulastan.posterior import Posterior
from formulastan.refits.combine import compute_chain_fingerprints, concatenate_fits
from formulastan.refits.differences import find_option_differences, find_spec_differences
from formulastan.refits.options import BrmOptions
from formulastan.storage import (
    FilePath,
    StorageError,
    check_destination,
    load_fit,
    resolve_path,
    save_fit,
)
from formulastan.storage.fingerprint import compute_fingerprint
from formulastan.validation import validate_bool, validate_choice


@dataclass(frozen=True)
class FileCache:
    """The `file=` of `brm`: a saved fit that is reused if the same fit is requested again."""

    path: Path
    refit: str
    accepts_any_seed: bool

    def load_if_reusable[FitType: Posterior](self, fits: Sequence[FitType]) -> FitType | None:
        """Return the saved fit if it pools `fits`. Otherwise check that the path can be written."""
        requested = fits[0]
        if self.refit != "always" and _has_content(self.path):
            saved = load_fit(self.path, type(requested))
            if self.accepts_any_seed:
                settings = replace(requested.settings, seed=saved.settings.seed)
                requested = replace(requested, settings=settings)
            difference = next(_find_differences(saved, requested, fits), None)
            if difference is None:
                # The requested model has any Python callbacks, which a file cannot hold.
                model = replace(
                    saved.model, spec=requested.model.spec, submodels=requested.model.submodels
                )
                return replace(
                    saved, model=model, options=requested.options, settings=requested.settings
                )
            message = f"The fit in {str(self.path)!r} differs in its {difference}"
            if self.refit == "never":
                hint = "Open it as it is with load(), or replace it with file_refit='on_change'."
                raise StorageError(f"{message}.", hint=hint)
            check_destination(self.path)
            warn(f"{message}, so the model is sampled again.")
        check_destination(self.path)
        return None


@dataclass(frozen=True)
class ExecutionOptions:
    """The arguments of `brm` that do not affect the draws."""

    executor: Executor | None = None
    empty: bool = False
    cache: FileCache | None = None

    @classmethod
    def from_arguments(cls, arguments: BrmOptions) -> Self:
        """Validate `executor`, `empty`, `file` and `file_refit`, and apply their defaults."""
        file_refit = arguments.get("file_refit", "on_change")
        validate_choice(file_refit, ["on_change", "always", "never"], "value of file_refit")
        cache = None
        if (file := arguments.get("file")) is not None:
            # The path is resolved now, because the working directory may change during sampling.
            cache = FileCache(
                resolve_path(file), file_refit, is_missing_seed(arguments.get("seed"))
            )
        return cls(arguments.get("executor"), arguments.get("empty", False), cache)

    def __post_init__(self) -> None:
        check_executor(self.executor)
        validate_bool("empty", self.empty)

    def sample_separately[FitType: Posterior](self, fits: Sequence[FitType]) -> list[FitType]:
        """Sample each of `fits`."""
        if self.empty:
            return list(fits)
        return [_warn_problems(fit) for fit in sample_fits(fits, self.executor)]

    def sample_pooled[FitType: Posterior](self, fits: Sequence[FitType]) -> FitType:
        """Sample `fits`, which have one spec, and return a single fit with all their chains."""
        if self.empty:
            return fits[0]
        if self.cache and (saved := self.cache.load_if_reusable(fits)):
            return _warn_problems(saved)
        fit = concatenate_fits(sample_fits(fits, self.executor))
        if cache := self.cache:
            retry_on_interrupt(lambda: save_or_warn(fit, cache.path))
        return _warn_problems(fit)


def retry_on_interrupt(save: Callable[[], None]) -> None:
    """Call `save`. On a first KeyboardInterrupt, retry and re-raise, so that no draws are lost."""
    try:
        save()
    except KeyboardInterrupt:
        save()
        raise


def save_or_warn(fit: Posterior, path: FilePath) -> None:
    """Save `fit`, and keep any other fit at `path` under a new name. A failure only warns."""
    try:
        backup_path = save_fit(fit, path, keep_existing=not _supersedes_saved_fit(fit, path))
    except Exception as error:  # Raising would lose the draws.
        warn(f"The fit was not saved. Keep it with fit.save(). {error}")
        return
    if backup_path:
        warn(f"The fit that was in {str(path)!r} is now in {str(backup_path)!r}.")


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _supersedes_saved_fit(fit: Posterior, path: FilePath) -> bool:
    """Return whether `fit` has the model, data, draws and criteria of the fit at `path`."""
    with suppress(FormulastanError), collect_warnings():
        saved = load_fit(path, Posterior)
        return (
            not any(_find_differences(saved, fit, [fit]))
            and saved.require_draws().values.equals(fit.require_draws().values)
            and saved.criteria.keys() <= fit.criteria.keys()
        )
    return False


def _find_differences(
    saved: Posterior, requested: Posterior, fits: Sequence[Posterior]
) -> Iterator[str]:
    if not isinstance(saved.model, Model):
        yield "model, which this release interprets differently"
        return
    yield from find_spec_differences(saved.model, requested.model)
    if compute_fingerprint(saved.model.model_frame.unfiltered_frame) != compute_fingerprint(
        requested.model.model_frame.unfiltered_frame
    ):
        yield "data"
    if not saved.model.prior_table.to_frame().equals(requested.model.prior_table.to_frame()):
        yield "default priors"
    yield from (f"settings ({name})" for name in find_option_differences(saved, requested))
    if not saved.programs:
        yield "draws, which were not sampled here"
    if compute_chain_fingerprints(saved) != tuple(
        digest for fit in fits for digest in compute_chain_fingerprints(fit)
    ):
        yield "chains or their data"


def _warn_problems[FitType: Posterior](fit: FitType) -> FitType:
    for problem in fit.problems():
        warn(problem)
    return fit
