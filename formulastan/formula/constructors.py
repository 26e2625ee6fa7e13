"""The public formula constructors: `bf`, `lf`, `nlf`, `mvbf` and their modifiers."""

import typing
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

from formulastan.errors import ArgumentError, FormulaError
from formulastan.formula.brms_formula import (
    Formula,
    FormulaOptions,
    MultivariateFormula,
    UserParameterSpec,
)
from formulastan.formula.parser import parse
from formulastan.formula.syntax import Call, Literal, Name, Node, find_names, is_call
from formulastan.validation import is_number, validate_bool, validate_call, validate_choice

_UNSUPPORTED_ARGUMENTS = "dpar"

type DecompositionName = typing.Literal["none", "QR"]

type FormulaLike = str | Node | Formula | MultivariateFormula
"""A formula as text, as a parsed expression, or as the result of a constructor."""

type FamilyArgument = str | Callable[..., object] | Sequence[str]
"""A family's name, a `Family` (which is callable), or a name and a link."""

type ParameterFormula = FormulaLike | UserParameterSpec | float
"""A parameter's formula, `param` declaration or constant, or another parameter's name."""


@validate_call(_UNSUPPORTED_ARGUMENTS + " resp")
def bf(
    formula: FormulaLike,
    *formulas: FormulaLike,
    family: FamilyArgument | None = None,
    autocor: FormulaLike | None = None,
    flist: Sequence[FormulaLike] | None = None,
    nl: bool | None = None,
    loop: bool | None = None,
    center: bool | None = None,
    cmc: bool | None = None,
    sparse: bool | None = None,
    decomp: DecompositionName | None = None,
    **parameters: ParameterFormula,
) -> Formula | MultivariateFormula:
    """Create a model formula.

    The options from `nl` to `decomp` apply to the main formula only.

    Parameters
    ----------
    formula : str or Formula
        The main formula, such as "y ~ x + (1 | g)", or a formula to extend.
    *formulas : str or Formula
        Formulas for distributional or non-linear parameters, such as "sigma ~ z".
    family : str or Family, optional
        The response distribution. It overrides the `family` of `brm`.
    autocor : str, optional
        Autocorrelation terms, such as "~ ar(time, gr)".
    flist : sequence of str or Formula, optional
        More `formulas`, as a list.
    nl : bool, optional
        Whether the main formula is a non-linear expression. Defaults to False.
    loop : bool, optional
        If False, the user's Stan functions in a non-linear formula receive whole vectors.
    center : bool, optional
        If False, the predictors are not centered and the intercept has the prior class "b".
    cmc : bool, optional
        If False, the first factor after `0 +` keeps its contrasts instead of cell-mean coding.
    sparse : bool, optional
        True implies `center=False`. The design matrix is always stored densely.
    decomp : {"none", "QR"}, optional
        With "QR", priors of class "b" apply to the coefficients of the orthogonalized columns.
    **parameters : str, float or result of `param`
        By parameter name: a one-sided formula (`hu="~ z"`), a constant (`sigma=1`), the name of
        another parameter to equate it with, or a `param` declaration.

    Returns
    -------
    Formula or MultivariateFormula
        The latter if there are several responses, as with `mvbind()`.

    Examples
    --------
    >>> bf("y ~ x", "sigma ~ z", nu=4)
    y ~ x
    sigma ~ z
    nu = 4
    """
    if not isinstance(formula, Formula | MultivariateFormula):
        lhs, rhs = split_formula(formula)
        if lhs is None:
            raise FormulaError("The formula needs a response before the '~'.", rhs.span)
        first, *remaining = (Formula(response, {"mu": rhs}) for response in _split_responses(lhs))
        formula = mvbf(first, *remaining) if remaining else first
    options = {"nl": nl, "loop": loop, "center": center, "cmc": cmc, "sparse": sparse}
    arguments: dict[str, Any] = {**parameters, **options, "decomp": decomp}
    main_options = Formula(family=family, options=_pop_options(arguments, ["mu"]))
    additions = lf(*formulas, flist=flist, **arguments).merge(main_options)
    additions = additions if autocor is None else additions.merge(acformula(autocor))
    if isinstance(formula, Formula):
        return formula.merge(additions)
    return MultivariateFormula(
        tuple(member.merge(additions) for member in formula.members), formula.rescor
    )


@validate_call()
def mvbf(
    *formulas: FormulaLike, flist: Sequence[FormulaLike] | None = None, rescor: bool | None = None
) -> MultivariateFormula:
    """Create a multivariate formula from one formula for each response.

    Parameters
    ----------
    *formulas : str or Formula
        The formula of each response.
    flist : sequence of str or Formula, optional
        More `formulas`, as a list.
    rescor : bool, optional
        Whether the residuals are correlated. By default they are if the families allow it.

    Returns
    -------
    MultivariateFormula

    Examples
    --------
    >>> mvbf("y1 ~ x", "y2 ~ z", rescor=False)
    y1 ~ x
    y2 ~ z
    """
    combined = reduce(
        MultivariateFormula.__add__, map(bf, (*formulas, *(flist or ()))), MultivariateFormula(())
    )
    return combined if rescor is None else combined + set_rescor(rescor)


@validate_call()
def set_rescor(rescor: bool = True) -> MultivariateFormula:
    """Set whether the residuals of a multivariate model are correlated.

    Parameters
    ----------
    rescor : bool, default True
        Whether to estimate the residual correlations.

    Returns
    -------
    MultivariateFormula
        A modifier to add to the model's formula with `+`.
    """
    return MultivariateFormula((), validate_bool("rescor", rescor))


@validate_call()
def set_mecor(mecor: bool = True) -> Formula:
    """Set whether the latent variables of a model's `me()` terms are correlated.

    Parameters
    ----------
    mecor : bool, default True
        Whether to estimate their correlations.

    Returns
    -------
    Formula
        A modifier to add to the model's formula with `+`.
    """
    return Formula(options={"mu": {"mecor": validate_bool("mecor", mecor)}})


@validate_call(_UNSUPPORTED_ARGUMENTS + " nl loop")
def lf(
    *formulas: FormulaLike,
    flist: Sequence[FormulaLike] | None = None,
    resp: str | None = None,
    center: bool | None = None,
    cmc: bool | None = None,
    sparse: bool | None = None,
    decomp: DecompositionName | None = None,
    **parameters: ParameterFormula,
) -> Formula:
    """Create linear formulas for distributional or non-linear parameters.

    Parameters
    ----------
    *formulas : str or Formula
        Formulas with parameter names on the left, such as "sigma ~ x" or "a + b ~ 1".
    flist : sequence of str or Formula, optional
        More `formulas`, as a list.
    resp : str, optional
        The response that the formulas apply to. Required in a multivariate model.
    center, cmc, sparse, decomp : optional
        As in `bf`, for each of these formulas.
    **parameters : str, float or result of `param`
        Formulas, constants or declarations by parameter name, as in `bf`.

    Returns
    -------
    Formula
        To add to the model's formula with `+`.

    Examples
    --------
    >>> bf("y ~ x") + lf("sigma ~ 0 + g", cmc=False)
    y ~ x
    sigma ~ 0 + g
    """
    named = {key: value for key, value in parameters.items() if key not in vars(FormulaOptions())}
    combined = Formula(resp=resp or "")
    for name, formula in [
        *((None, unnamed) for unnamed in (*formulas, *(flist or ()))),
        *named.items(),
    ]:
        combined = reduce(Formula.merge, _parse_parameter_formulas(name, formula), combined)
    options = {**parameters, "center": center, "cmc": cmc, "sparse": sparse, "decomp": decomp}
    return combined.merge(Formula(options=_pop_options(options, list(combined.dpars))))


@validate_call(_UNSUPPORTED_ARGUMENTS)
def nlf(
    formula: FormulaLike, *formulas: FormulaLike, loop: bool | None = None, **parameters: Any
) -> Formula:
    """Create a non-linear formula for a parameter.

    Parameters
    ----------
    formula : str
        The non-linear formula, such as "sigma ~ a * x".
    *formulas : str or Formula
        Linear formulas for its parameters, such as "a ~ 1".
    loop : bool, optional
        If False, the user's Stan functions in `formula` receive whole vectors.
    **parameters
        Passed to `lf` with `formulas`: `flist`, `resp`, `center`, `cmc`, `sparse`, `decomp`, and
        formulas, constants or declarations by parameter name.

    Returns
    -------
    Formula
        To add to the model's formula with `+`.

    Examples
    --------
    >>> bf("y ~ 1") + nlf("sigma ~ a * x", a="~ 1")
    y ~ 1
    sigma ~ a * x
    a ~ 1
    """
    first = lf(formula)
    options = _pop_options({"nl": True, "loop": loop}, list(first.dpars))
    return first.merge(Formula(options=options)).merge(lf(*formulas, **parameters))


@validate_call()
def acformula(autocor: FormulaLike, resp: str | None = None) -> Formula:
    """Create a formula of autocorrelation terms.

    Parameters
    ----------
    autocor : str
        A one-sided formula, such as "~ ar(time, gr)".
    resp : str, optional
        The response that the terms apply to. Required in a multivariate model.

    Returns
    -------
    Formula
        To add to the model's formula with `+`.
    """
    return lf(autocor=autocor, resp=resp)


@validate_call()
def set_nl(nl: bool = True, dpar: str = "mu", resp: str | None = None) -> Formula:
    """Set whether a parameter's formula is non-linear.

    Parameters
    ----------
    nl : bool, default True
        Whether the formula is a non-linear expression.
    dpar : str, default "mu"
        The parameter. The default is that of the main formula.
    resp : str, optional
        The response that the parameter belongs to. Required in a multivariate model.

    Returns
    -------
    Formula
        A modifier to add to the model's formula with `+`.
    """
    return Formula(options=_pop_options({"nl": nl}, [dpar]), resp=resp or "")


@validate_call()
def param(
    distribution: str, per: str | None = None, lb: float | None = None, ub: float | None = None
) -> UserParameterSpec:
    """Declare a parameter that has a prior instead of a formula.

    Parameters
    ----------
    distribution : str
        The prior in Stan's notation. Its arguments may use other declared parameters, and
        columns that are constant within each level of `per`.
    per : str, optional
        A grouping column, for one value per level. By default the parameter is a scalar.
    lb, ub : float, optional
        Lower and upper bounds.

    Returns
    -------
    UserParameterSpec
        To pass to `bf` or `lf` under the parameter's name.

    Examples
    --------
    >>> bf("y ~ rate * x", rate=param("exponential(1)", per="g"), nl=True)
    y ~ rate * x
    rate ~ exponential(1), per g
    """
    if not isinstance(distribution, str) or not isinstance(per, str | None):
        raise ArgumentError(
            "param(): `distribution` must be a prior such as 'normal(0, 1)' and `per` a column "
            f"name; got {distribution!r} and {per!r}."
        )
    if not all(bound is None or is_number(bound) for bound in (lb, ub)):
        raise ArgumentError(f"param(): `lb` and `ub` must be numbers; got {lb!r} and {ub!r}.")
    return UserParameterSpec(parse(distribution), per, lb and float(lb), ub and float(ub))


def _split_responses(lhs: Node) -> Sequence[Node]:
    """Expand `mvbind(a, b) | weights(w)` into one left-hand side for each response."""
    if is_call(lhs, "|"):
        responses, additions = lhs.arguments
        return [
            lhs.with_children([response, additions]) for response in _split_responses(responses)
        ]
    return lhs.children if is_call(lhs, "mvbind") and lhs.children else [lhs]


def _parse_parameter_formulas(name: str | None, formula: Any) -> Iterator[Formula]:
    """Yield a `Formula` for each parameter in `formula`. `name` is its keyword, if any."""
    if isinstance(formula, Formula):
        yield formula
    elif isinstance(formula, UserParameterSpec):
        if name is None:
            raise FormulaError("param() must be passed by name, as in tau=param(...).")
        yield Formula(params={name: formula})
    elif name and isinstance(formula, str) and formula.isidentifier():  # Equated parameters.
        yield Formula(dpars={name: Literal(formula)})
    elif name and is_number(formula):
        yield Formula(dpars={name: float(formula)})
    else:
        lhs, rhs = split_formula(formula)
        yield from (Formula(dpars={dpar: rhs}) for dpar in _get_target_parameters(name, lhs, rhs))


def _pop_options(arguments: dict[str, Any], names: list[str]) -> dict[str, dict[str, Any]]:
    """Remove the formula options from `arguments`, validate them, and map `names` to them."""
    passed = {key: arguments.pop(key) for key in vars(FormulaOptions()) if key in arguments}
    options = {
        key: validate_choice(value, ["none", "QR"], "decomposition")
        if key == "decomp"
        else validate_bool(key, value)
        for key, value in passed.items()
        if value is not None
    }
    return dict.fromkeys(names, options) if options else {}


def split_formula(formula: object) -> tuple[Node | None, Node]:
    """Return the left-hand side of `formula`, or None if it has none, and the right-hand side."""
    node = parse(formula) if isinstance(formula, str) else formula
    if not isinstance(node, Node):
        raise FormulaError(f"A formula is a string such as 'y ~ x', not {type(node).__name__}.")
    match node:
        case Call("~", (rhs,)):
            return None, rhs
        case Call("~", (lhs, rhs)) if not is_call(lhs, "~"):
            return lhs, rhs
    raise FormulaError("A formula must have exactly one '~', as in 'y ~ x'.", node.span)


def _get_target_parameters(keyword: str | None, lhs: Node | None, rhs: Node) -> list[str]:
    """Return the parameter names on the left of `hu ~ x` or `hu + disc ~ x`, or `keyword`."""
    if lhs is None:
        if keyword is None:
            raise FormulaError("The formula needs a parameter name before the '~'.", rhs.span)
        return [keyword]
    names = lhs.arguments if is_call(lhs, "+") else (lhs,)
    if not all(isinstance(name, Name) and keyword in (None, name.text) for name in names):
        expected = repr(keyword) if keyword else "a parameter name"
        raise FormulaError(f"The left-hand side must be {expected}; got {lhs}.", lhs.span)
    return [name.text for name in find_names(*names)]
