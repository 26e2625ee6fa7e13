"""A model with its draws, and the entry point for predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from formulastan.backends.config import SamplerConfig, create_generator
from formulastan.compiler.options import CompileOptions
from formulastan.criterion import Criterion
from formulastan.errors import ArgumentError
from formulastan.inference.diagnostics import find_problems
from formulastan.inference.run_metadata import RunMetadata
from formulastan.model import Model
from formulastan.prediction.draws import Draws
from formulastan.prediction.options import UNSUPPORTED_OPTIONS, RowSelection
from formulastan.prediction.predictions import Predictions
from formulastan.terms.protocols import NEW_LEVEL_METHODS
from formulastan.type_aliases import DataLike, Names, OneBasedIndices, ReFormula, Seed
from formulastan.validation import validate_bool, validate_call, validate_choice


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """The state of a fit. Results are functions of it, and `Fit` is the facade over them."""

    model: Model
    options: CompileOptions
    settings: SamplerConfig
    draws: Draws | None = None
    programs: tuple[RunMetadata, ...] = ()
    """The optimized programs that were sampled, each with its `code` and Stan's `statistics`."""
    criteria: Mapping[str, Criterion] = field(default_factory=dict)
    """The results of `add_criterion`, by name."""

    def problems(self, table: pd.DataFrame | None = None) -> list[str]:
        """List the sampler and convergence diagnostics that failed.

        Parameters
        ----------
        table : DataFrame, optional
            Rhat, Bulk_ESS and Tail_ESS of the summary's variables, if they are already computed.

        Returns
        -------
        list of str
            A message for each reason not to trust the draws.
        """
        return find_problems(self.model, self.draws, self.programs, self.settings, table)

    @validate_call(UNSUPPORTED_OPTIONS)
    def predictions(
        self,
        newdata: DataLike | None = None,
        re_formula: ReFormula = None,
        *,
        resp: Names | None = None,
        incl_autocor: bool = True,
        oos: RowSelection | None = None,
        allow_new_levels: bool = False,
        sample_new_levels: str = "uncertainty",
        ndraws: int | None = None,
        draw_ids: OneBasedIndices | None = None,
        seed: Seed = None,
    ) -> Predictions:
        """Select the rows, terms and draws to predict with. All predictions take these arguments.

        Parameters
        ----------
        newdata : DataFrame, optional
            Rows to predict. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        resp : str or sequence of str, optional
            Responses of a multivariate model. Defaults to all, along a last axis.
        incl_autocor : bool, default True
            Whether to include autocorrelation terms.
        oos : bool, sequence of bool or sequence of int, optional
            Rows, as a mask or counting from 1, whose response an ARMA term must forecast.
        allow_new_levels : bool, default False
            Whether to accept levels of grouping factors that are not in the training data.
        sample_new_levels : {"uncertainty", "gaussian", "old_levels"}, default "uncertainty"
            How to draw the effects of new levels.
        ndraws : int, optional
            Number of draws to select at random. Defaults to all.
        draw_ids : int or sequence of int, optional
            Draws to select, counting from 1.
        seed : int, optional
            Seed for everything that is random.

        Returns
        -------
        Predictions
            An object that evaluates a quantity for each draw and row, in chunks of rows.
        """
        validate_choice(sample_new_levels, NEW_LEVEL_METHODS, "way to sample new levels")
        new_levels = (
            sample_new_levels if validate_bool("allow_new_levels", allow_new_levels) else None
        )
        rng = create_generator(seed)
        draws = self.require_draws().select_draws(ndraws, draw_ids, rng)
        predictions = Predictions.from_arguments(
            self.model, draws, newdata, re_formula, new_levels, rng
        )
        return predictions.with_autocor(
            validate_bool("incl_autocor", incl_autocor), oos
        ).select_responses(resp)

    def require_draws(self) -> Draws:
        """Return the internal `Draws`, or raise `ArgumentError` if the fit has none."""
        if self.draws is None:
            hint = "Fit it without empty=True, or give it draws with with_draws()."
            raise ArgumentError("This fit has no draws.", hint=hint)
        return self.draws

    def require_posterior(self, name: str) -> None:
        """Raise an error for the method `name` unless the draws are from a single posterior."""
        self.require_one_data_set(name)
        if self.options.prior_only:
            raise ArgumentError(f"{name}() needs a posterior, and these draws are from the prior.")

    def require_one_data_set(self, name: str) -> None:
        """Raise an error for the method `name` if the draws are pooled over several data sets."""
        if len(set(self.require_draws().data_sets)) > 1:
            message = f"{name}() needs draws that were all fitted to the same data."
            raise ArgumentError(message, hint="Call it on the fit to each data set.")
