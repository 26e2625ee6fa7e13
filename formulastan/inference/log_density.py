"""The joint density of parameters and data, on the reference program's unconstrained scale."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.backends.stanli_density import StanliDensity, call_with_density
from formulastan.compiler.options import CompileOptions
from formulastan.compiler.pipeline import compile_reference
from formulastan.errors import DataError, EngineError, UnsupportedError
from formulastan.families.correlations import build_correlation_matrices
from formulastan.model import Model
from formulastan.prediction.draws import Draws
from formulastan.terms.outputs import OutputVariable
from formulastan.terms.protocols import (
    HasGroupLevels,
)
from formulastan.terms.term import Term


class LogDensity:
    """The normalized density of a model. Points have shape (point_count, dimension)."""

    def __init__(self, model: Model, options: CompileOptions) -> None:
        self._model = model
        if (
            any(term.get_unconstrained_variables() for term in model.terms)
            or model.model_frame.stanvars.requires_reference_program
        ):
            raise UnsupportedError(
                "Bridge sampling is not supported for param(), latent terms, shrinkage priors, "
                "heavy-tailed groups, or stanvars that change the density.",
                hint="Compare such models with loo().",
            )
        if any(submodel.family.main_dpar.is_ordered for submodel in model.submodels):
            hint = "Pass order='none' to mixture(), or compare with loo()."
            raise UnsupportedError(
                "Bridge sampling is not supported for ordered mixtures.", hint=hint
            )
        options = replace(options, threading=None, normalize=True)
        self._program = compile_reference(model, options)

    @property
    def dimension(self) -> int:
        return self._program.dimension

    def log_prob_grad(self, points: Array) -> tuple[Array, Array]:
        """Compute the log density, with the Jacobian, and its gradient at each of `points`."""
        return self._call(partial(_evaluate_points, points))

    def constrain(self, points: Array) -> Draws:
        """Map `points` of finite density to one chain of labeled draws."""
        names = self._program.output_variables
        variables = self._call(partial(StanliDensity.constrain, points=list(points), names=names))
        frames = (
            pd.DataFrame(variables[output.variable].reshape(len(points), -1), columns=output.labels)
            for output in self._model.outputs
            if output.labels
        )
        return Draws(pd.concat(frames, axis=1), np.ones(len(points), dtype=np.intp))

    def unconstrain(self, draws: Draws) -> Array:
        """Map `draws` to points, by the inverse of each reparameterization."""
        try:
            variables = dict(pair for term in self._model.terms for pair in _read_term(term, draws))
            parameters = [
                self._program.invert({name: values[index] for name, values in variables.items()})
                for index in range(len(draws))
            ]
        except np.linalg.LinAlgError as error:
            raise DataError(f"A draw is not a possible value of the parameters: {error}") from None
        points = self._call(partial(_unconstrain_draws, parameters))
        if len(invalid := np.flatnonzero(~np.isfinite(points).all(axis=1))):
            raise DataError(
                f"Draw {invalid[0] + 1} is not a possible value of the parameters, or lies on the "
                "bound of a parameter, such as a scale of 0."
            )
        return points

    def _call[Result](self, function: Callable[[StanliDensity], Result]) -> Result:
        result = call_with_density(function, self._program.code, self._program.data, threads=1)
        if result is None:
            raise EngineError("stanli could not build the reference program of this model.")
        return result


def _evaluate_points(points: Array, density: StanliDensity) -> tuple[Array, Array]:
    log_densities, gradients = zip(*map(density.evaluate, points), strict=True)
    return np.array(log_densities), np.array(gradients)


def _unconstrain_draws(parameters: list[dict[str, Array]], density: StanliDensity) -> Array:
    return np.array([density.unconstrain(values) for values in parameters])


def _read_term(term: Term, draws: Draws) -> Iterator[tuple[str, Array]]:
    """Yield the Stan variables of `term`, with the draws on the first axis."""
    outputs = {output.variable: _read_output(output, draws) for output in term.get_outputs()}
    yield from outputs.items()
    if isinstance(term, HasGroupLevels):
        yield from term.compute_block_draws(outputs).items()
    for parameter in term.get_stan_parameters():
        if parameter.correlation_variable:
            matrices = build_correlation_matrices(
                outputs[parameter.correlation_variable], parameter.length
            )
            yield parameter.name, np.asarray(np.linalg.cholesky(matrices))
        elif parameter.stan_type == "real":
            yield parameter.name, outputs[parameter.name][:, 0]


def _read_output(output: OutputVariable, draws: Draws) -> Array:
    if missing := [label for label in output.labels if label not in draws.values]:
        message = f"The draws have no {missing[0]!r}, and bridge sampling needs every parameter."
        raise DataError(message)
    return draws[output.labels]
