"""Evaluate a syntax tree in NumPy. An expression can call only the functions in a table."""

import inspect
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from formulastan.arrays import Array
from formulastan.errors import FormulaError, error_context, suggest_name
from formulastan.formula.syntax import Call, Literal, Name, Node

FunctionTable = Mapping[str, Callable[..., Any]]


def _to_float_array(value: ArrayLike) -> Array:
    """Convert to float, so that booleans are 0 and 1 and integers cannot overflow."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or hasattr(value, "categories"):
        raise TypeError("it needs numbers, and was given text or a factor")
    return array.astype(float, copy=False)


def wrap_numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` to accept only positional numeric operands, which excludes NumPy's `out`."""
    operand_count = getattr(function, "nin", None)

    def call(*operands: Any) -> Any:
        if operand_count and len(operands) != operand_count:
            raise TypeError(f"it takes {operand_count} argument{'s' * (operand_count > 1)}")
        return function(*map(_to_float_array, operands))

    return call


def _negate_or_subtract(x: Array, y: Array | None = None) -> Array:
    return -x if y is None else x - y


def _compute_logarithm(x: ArrayLike, base: ArrayLike = np.e) -> Array:
    return np.log(_to_float_array(x)) / np.log(_to_float_array(base))


ARITHMETIC_FUNCTIONS: FunctionTable = {
    "(": lambda x: x,
    "+": wrap_numeric(lambda *terms: reduce(np.add, terms)),
    "-": wrap_numeric(_negate_or_subtract),
    "*": wrap_numeric(np.multiply),
    "/": wrap_numeric(np.divide),
    "^": wrap_numeric(np.power),
    "log": _compute_logarithm,
    **{
        name: wrap_numeric(getattr(np, name))
        for name in "abs exp expm1 log1p log2 log10 sqrt floor sin cos tan sinh cosh tanh".split()
    },
    **{
        name: wrap_numeric(getattr(np, name.replace("a", "arc", 1)))
        for name in "asin acos atan atan2 asinh acosh atanh".split()
    },
    "lgamma": wrap_numeric(special.gammaln),
    "lbeta": wrap_numeric(lambda a, b: np.where((a > 0) & (b > 0), special.betaln(a, b), np.nan)),
    "lchoose": wrap_numeric(lambda n, k: -np.log1p(n) - special.betaln(n - k + 1, k + 1)),
}

STAN_MATH_FUNCTIONS: FunctionTable = {
    "pi": lambda: np.pi,
    "e": lambda: np.e,
    "square": np.square,
    "inv": lambda x: np.divide(1, x),
    "inv_sqrt": lambda x: 1 / np.sqrt(x),
    "inv_square": lambda x: 1 / np.square(x),
    "cbrt": np.cbrt,
    "exp2": np.exp2,
    "pow": lambda x, y: np.power(x, y),
    "fmin": lambda x, y: np.fmin(x, y),
    "fmax": lambda x, y: np.fmax(x, y),
    "hypot": lambda x, y: np.hypot(x, y),
    "logit": special.logit,
    "inv_logit": special.expit,
    "log_inv_logit": lambda x: np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x))),
    "log1m_inv_logit": lambda x: -np.logaddexp(0, x),
    "log1p_exp": lambda x: np.logaddexp(0, x),
    "log_sum_exp": lambda x, y: np.logaddexp(x, y),
    "log1m": lambda x: np.log1p(-x),
    "log1m_exp": lambda x: np.log(-np.expm1(x)),
    "Phi": special.ndtr,
    "inv_Phi": special.ndtri,
    "Phi_approx": lambda x: special.expit(0.07056 * x**3 + 1.5976 * x),
    "inv_cloglog": lambda x: -np.expm1(-np.exp(x)),
    "erf": special.erf,
    "erfc": special.erfc,
    "tgamma": special.gamma,
    "step": lambda x: np.where(x < 0, 0.0, 1.0),
}

_LOGICAL_OPERATORS: FunctionTable = {
    **{"==": np.equal, "!=": np.not_equal, "<": np.less, ">": np.greater},
    **{"<=": np.less_equal, ">=": np.greater_equal},
    **{"&": np.logical_and, "|": np.logical_or, "!": np.logical_not},
}

SCALAR_ONLY_FUNCTIONS = (*_LOGICAL_OPERATORS, "ifelse", "step", "atan2", "hypot")
"""The functions that Stan does not vectorize."""

STAN_FUNCTIONS: FunctionTable = {
    **ARITHMETIC_FUNCTIONS,
    **STAN_MATH_FUNCTIONS,
    **{name: wrap_numeric(function) for name, function in _LOGICAL_OPERATORS.items()},
    # Stan lacks these functions, so `to_stan` rewrites them.
    "ifelse": lambda test, yes, no: np.where(test, yes, no),
    "log_Phi": special.log_ndtr,
    "times": lambda count, log: np.where((count == 0) & np.isinf(log), 0.0, count * log),
}


def evaluate(
    node: Node, names: Mapping[str, Any], functions: FunctionTable = STAN_FUNCTIONS
) -> Any:
    """Evaluate `node` with the variables in `names`.

    Infinite and NaN results raise no warning, because only the caller can report the row.
    """
    match node:
        case Literal(value):
            return value
        case Name(text) if text in names:
            return names[text]
        case Name(text):
            raise FormulaError(f"{text!r} is not defined.", node.span, suggest_name(text, names))
    assert isinstance(node, Call)
    if node.function not in functions:
        hint = suggest_name(node.function, [name for name in functions if name[0].isalpha()])
        raise FormulaError(f"The function {node.function!r} is not available.", node.span, hint)
    arguments = [evaluate(argument, names, functions) for argument in node.arguments]
    keywords = {
        key.replace(".", "_"): evaluate(argument, names, functions)
        for key, argument in node.keywords
    }
    return call_function(functions[node.function], node, arguments, keywords)


def call_function(
    function: Callable[..., Any], call: Call, arguments: list[Any], keywords: dict[str, Any]
) -> Any:
    """Call `function`, converting a failure to a `FormulaError` at the span of `call`."""
    for key in keywords:
        if key not in (parameters := inspect.signature(function).parameters):
            message = f"{call.function}() has no argument {key!r} here."
            raise FormulaError(message, call.span, suggest_name(key, parameters))
    try:
        with np.errstate(all="ignore"), error_context(call.span):
            return function(*arguments, **keywords)
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        reason = str(error).rpartition("() ")[2]
        raise FormulaError(f"Cannot compute {call.function!r}: {reason}.", call.span) from None
