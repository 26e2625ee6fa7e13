"""Comparisons and slopes: how a prediction changes with a predictor, within each draw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from formulastan.arrays import Array
from formulastan.blas import limit_blas_threads
from formulastan.errors import ArgumentError
from formulastan.estimands.averaging import Averaging, collect_rows
from formulastan.estimands.estimates import Estimates
from formulastan.estimands.request import Block, Request
from formulastan.estimands.rope import LOGIT_ROPE
from formulastan.estimands.scenarios import evaluate_scenarios
from formulastan.estimands.variables import (
    Change,
    Contrast,
    Variables,
    build_change,
    cross_changes,
    is_discrete,
    read_numeric_column,
    select_variables,
    sort_variables,
)
from formulastan.prediction.chunks import Chunks
from formulastan.prediction.predictors import Predictor
from formulastan.type_aliases import Names
from formulastan.validation import validate_bool, validate_choice, validate_number

type ComparisonFunction = Callable[[Array, Array], ArrayLike]
"""A function of one draw's predictions after and before the change, `hi` and `lo`."""

_RELATIVE_STEP = 1e-4
_SLOPE_LABELS = {"dydx": "dY/dX", "eyex": "eY/eX", "eydx": "eY/dX", "dyex": "dY/eX"}


@dataclass(frozen=True)
class _Comparison:
    """A built-in comparison, which is applied after averaging."""

    compute: Callable[[Array, Array], Array]
    title: str
    row_format: str
    average_format: str
    null_value: float = 0


def _compute_log_odds_ratio(high: Array, low: Array) -> Array:
    if any(((values < 0) | (values > 1)).any() for values in (high, low)):
        raise ArgumentError(
            "comparison='lnor' needs probabilities, and some predictions are outside [0, 1].",
            hint="With trials(), set the number of trials to 1 in newdata.",
        )
    return np.asarray(special.logit(high) - special.logit(low))


_COMPARISONS = {
    "difference": _Comparison(np.subtract, "Difference in", "{} - {}", "{} - {}"),
    "ratio": _Comparison(np.divide, "Ratio of", "{} / {}", "mean({}) / mean({})", 1),
    "lnratio": _Comparison(
        lambda high, low: np.log(high / low),
        "Log ratio of",
        "ln({} / {})",
        "ln(mean({}) / mean({}))",
    ),
    "lnor": _Comparison(
        _compute_log_odds_ratio,
        "Log odds ratio of",
        "ln(odds({}) / odds({}))",
        "ln(odds({}) / odds({}))",
    ),
    "lift": _Comparison(
        lambda high, low: (high - low) / low, "Lift in", "lift({}, {})", "lift({}, {})"
    ),
}


@limit_blas_threads()
def compute_comparisons(
    request: Request,
    variables: Variables | None,
    comparison: str | ComparisonFunction,
    cross: bool,
    by: bool | Names,
) -> Estimates:
    """Compare the predictions before and after each change in `variables`."""
    evaluator, rows = request.evaluator, request.rows
    if validate_bool("cross", cross) and variables is None:
        raise ArgumentError("cross=True needs `variables`, the predictors that change together.")
    if not callable(comparison):
        names = [*_COMPARISONS, *(f"{name}avg" for name in _COMPARISONS)]
        if validate_choice(comparison, names, "comparison").endswith("avg"):
            comparison, by = comparison.removesuffix("avg"), True if by is False else by
    averaging = Averaging.from_arguments(rows, by, request.weights)
    changes = (
        build_change(predictor, specification, rows)
        for predictor, specification in sort_variables(
            select_variables(evaluator.predictions.model, variables)
        )
    )
    crossed = [cross_changes(list(changes), _format_contrast)] if cross else changes
    blocks = [
        block for change in crossed for block in _compare(request, averaging, change, comparison)
    ]
    if callable(comparison):
        title = f"Comparison of {evaluator.title}"
        return request.build_estimates(blocks, averaging, title, None, None)
    builtin = _COMPARISONS[comparison]
    rope = {"difference": request.rope, "lnor": LOGIT_ROPE}.get(comparison)
    title = f"{builtin.title} {evaluator.title}"
    return request.build_estimates(blocks, averaging, title, builtin.null_value, rope)


@limit_blas_threads()
def compute_slopes(
    request: Request, variables: Names | None, slope: str, eps: float | None, by: bool | Names
) -> Estimates:
    """Differentiate by each numeric predictor, and compare the levels of each discrete one."""
    validate_choice(slope, _SLOPE_LABELS, "slope")
    step = None if eps is None else validate_number("eps", eps, 0, np.inf)
    evaluator, rows = request.evaluator, request.rows
    averaging = Averaging.from_arguments(rows, by, request.weights)
    blocks: list[Block] = []
    for predictor, specification in sort_variables(
        select_variables(evaluator.predictions.model, variables)
    ):
        if specification is not None:
            raise ArgumentError(
                f"The variables of a slope are names; got {specification!r} for "
                f"{predictor.name!r}.",
                hint="comparisons() takes a change, and newdata=datagrid() sets values.",
            )
        if is_discrete(predictor):
            blocks += _compare(
                request, averaging, build_change(predictor, None, rows), "difference"
            )
        else:
            draws = averaging.reduce(_iter_slopes(request, predictor, slope, step))
            blocks.append(({"term": predictor.name, "contrast": _SLOPE_LABELS[slope]}, draws))
    rope = None if slope.startswith("ey") else request.rope
    return request.build_estimates(blocks, averaging, f"Slope of {evaluator.title}", 0, rope)


def _format_contrast(contrast: Contrast, label_format: str = "{} - {}") -> str:
    return contrast.description or label_format.format(contrast.high_name, contrast.low_name)


def _compare(
    request: Request, averaging: Averaging, change: Change, comparison: str | ComparisonFunction
) -> Iterator[Block]:
    streams = evaluate_scenarios(request.evaluator, change.scenarios)
    if callable(comparison):
        values = [collect_rows(stream, len(request.rows)) for stream in streams]
        label_format = "{}, {}"
    else:
        values, builtin = [*map(averaging.reduce, streams)], _COMPARISONS[comparison]
        label_format = builtin.row_format if averaging.codes is None else builtin.average_format
    for contrast in change.contrasts:
        high, low = values[contrast.high_index], values[contrast.low_index]
        with np.errstate(divide="ignore", invalid="ignore"):
            draws = (
                _apply_function(comparison, high, low, averaging)
                if callable(comparison)
                else builtin.compute(high, low)
            )
        yield {"term": change.term, "contrast": _format_contrast(contrast, label_format)}, draws


def _apply_function(
    function: ComparisonFunction, high: Array, low: Array, averaging: Averaging
) -> Array:
    """Call `function` on each draw, group and category. A result for each row is averaged."""
    draw_count, row_count, category_count = high.shape
    is_complete = ~np.isnan(high + low).all(axis=(0, 2))
    codes = np.zeros(row_count, dtype=np.intp) if averaging.codes is None else averaging.codes
    by_row = np.empty_like(high)
    for code in np.unique(codes[is_complete]):
        indices = np.flatnonzero((codes == code) & is_complete)
        for draw, category in np.ndindex(draw_count, category_count):
            selection = draw, indices, category
            result = np.asarray(function(high[selection], low[selection]), dtype=float)
            is_aggregate = result.size == 1 and averaging.codes is not None
            if result.shape != indices.shape and not (
                is_aggregate and (averaging.weights is None or len(indices) == 1)
            ):
                raise ArgumentError(
                    f"comparison returned shape {result.shape} for {len(indices):,} rows. It must "
                    "return a value for each row, or one value in an average without wts."
                )
            by_row[selection] = result
    return averaging.reduce(iter([(np.flatnonzero(is_complete), by_row[:, is_complete])]))


def _iter_slopes(request: Request, predictor: Predictor, slope: str, step: float | None) -> Chunks:
    """Yield central differences, scaled by x, by 1 / y or by both for an elasticity."""
    name, column = predictor.name, predictor.column
    step = step or _RELATIVE_STEP * (float(column.max() - column.min()) or 1)
    x = read_numeric_column(request.rows, name)
    offsets = [-step / 2, step / 2, *[0] * slope.startswith("ey")]
    streams = evaluate_scenarios(request.evaluator, [{name: x + offset} for offset in offsets])
    factors = (x.to_numpy() if slope.endswith("ex") else np.ones(len(x))) / step
    for (positions, low), (_, high), *center in zip(*streams, strict=True):
        chunk = high - low
        chunk *= factors[positions, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            chunk = chunk / center[0][1] if center else chunk
        yield positions, chunk
