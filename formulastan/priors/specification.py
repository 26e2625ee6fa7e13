"""The user's prior specifications, from `set_prior` or a prior table."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from formulastan.errors import PriorError
from formulastan.formula.evaluate import evaluate
from formulastan.formula.parser import parse
from formulastan.user_stan.stanvars import Stanvar, Stanvars
from formulastan.validation import is_number, validate_bool, validate_call

# A prior on a correlation matrix applies to its Cholesky factor.
CHOLESKY_CLASSES = {
    "cor": "L",
    "rescor": "Lrescor",
    "lncor": "Llncor",
    "cortime": "Lcortime",
    "corme": "Lme",
}
_COLUMNS = ("class", "coef", "group", "dpar", "resp", "nlpar")


@dataclass(frozen=True)
class PriorKey:
    """The identifier of one row of the prior table."""

    class_: str
    coef: str = ""
    group: str = ""
    dpar: str = ""
    resp: str = ""
    nlpar: str = ""

    @property
    def inheritance_chain(self) -> list[PriorKey]:
        """The key itself, then those that it inherits from: its group's and its class's."""
        if self.class_ == "simo":  # Simplexes differ in length, so brms has no class-level row.
            return [self]
        if self.class_ == "df":  # brms has no row for all groups' degrees of freedom.
            return [self]
        group_key = replace(self, coef="")
        return list(dict.fromkeys([self, group_key, replace(group_key, group="")]))

    @property
    def is_matrix(self) -> bool:
        """Whether the class is that of a correlation matrix."""
        return self.class_ in CHOLESKY_CLASSES.values()

    def __str__(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in vars(self).items() if value)


@dataclass(frozen=True)
class PriorSpec:
    """The prior text and bounds that the user set for one key."""

    key: PriorKey
    text: str
    lower: float | None = None
    upper: float | None = None


@dataclass(frozen=True)
class Priors:
    """A collection of priors, as returned by `set_prior`. `+` concatenates collections."""

    specs: tuple[PriorSpec, ...] = ()
    unchecked: tuple[str, ...] = ()
    """Stan statements for the model block, from `check=False`."""

    def __add__(self, other: Priors | Sequence[Priors] | None) -> Priors:
        other = join_priors(other)
        return Priors(self.specs + other.specs, self.unchecked + other.unchecked)

    def __repr__(self) -> str:
        lines = (f"{spec.key}: {spec.text or '(flat)'}" for spec in self.specs)
        return "\n".join([*lines, *self.unchecked])


@validate_call("tag")
def set_prior(
    prior: str,
    class_: str | list[str] = "b",
    coef: str | int | list[str] = "",
    group: str | list[str] = "",
    resp: str | list[str] = "",
    dpar: str | list[str] = "",
    nlpar: str | list[str] = "",
    lb: float | str | None = None,
    ub: float | str | None = None,
    check: bool = True,
) -> Priors:
    """Set a prior on a class of parameters or on one coefficient.

    `default_prior` lists a model's classes, coefficients and groups. A list for any argument from
    `class_` to `nlpar` sets several priors at once.

    Parameters
    ----------
    prior : str
        A distribution in Stan's notation, such as "normal(0, 5)" or "constant(1)". "" is flat.
    class_ : str or list of str, default "b"
        The parameter class, such as "b", "Intercept", "sd" or "sigma".
    coef : str, int or list of str, optional
        The coefficient within the class.
    group : str or list of str, optional
        The grouping factor of a group-level parameter.
    resp, dpar, nlpar : str or list of str, optional
        The response, distributional parameter or non-linear parameter.
    lb, ub : float or str, optional
        Lower and upper bounds of the parameter.
    check : bool, default True
        If False, `prior` is a complete Stan statement, which is copied to the model block.

    Returns
    -------
    Priors
        For the `prior` of `brm`. Combine several with `+` or in a list.

    Examples
    --------
    >>> set_prior("normal(0, 5)") + set_prior("exponential(1)", class_="sd", group="g")
    class_='b': normal(0, 5)
    class_='sd', group='g': exponential(1)
    """
    if not validate_bool("check", check) and isinstance(prior, str):
        return Priors(unchecked=(prior,))
    cells = (class_, coef, group, dpar, resp, nlpar)
    fields = {"prior": prior, **dict(zip(_COLUMNS, cells, strict=True))}
    try:
        rows = pd.DataFrame(fields, index=None if _has_list(fields) else [0]).to_dict("records")
    except ValueError:
        raise PriorError("The lists given to set_prior() differ in length.") from None
    return Priors(tuple(parse_prior_row(row | {"lb": lb, "ub": ub}) for row in rows))


prior = set_prior


def split_priors(priors: object) -> tuple[Priors | pd.DataFrame, Stanvars]:
    """Split `brm`'s `prior` into the priors to match and the Stan code given with `check=False`."""
    if isinstance(priors, pd.DataFrame):
        return priors, Stanvars()
    joined = join_priors(priors)
    codes = (text.rstrip("; ") + ";" for text in joined.unchecked)
    stanvars = tuple(Stanvar(code, "model", "start", is_prior=True) for code in codes)
    return Priors(joined.specs), Stanvars(stanvars)


def join_priors(priors: object) -> Priors:
    """Convert None, `Priors` or a nested list of them to one `Priors`."""
    if isinstance(priors, list | tuple):
        return sum(priors, Priors())
    if not isinstance(priors, Priors | None):
        raise PriorError(f"A prior comes from set_prior(), and {priors!r} does not.")
    return priors or Priors()


def parse_prior_row(row: dict[str, Any]) -> PriorSpec:
    """Convert a row of a prior table to a `PriorSpec`."""
    if not isinstance(row["prior"], str):
        raise PriorError(f"A prior is a string such as 'normal(0, 1)', not {row['prior']!r}.")
    class_, coef, group, dpar, *remaining = (_format_cell(row[key]) for key in _COLUMNS)
    key = PriorKey(
        CHOLESKY_CLASSES.get(class_, class_), coef, group, dpar * (dpar != "mu"), *remaining
    )
    text = re.sub(r"lkj\s*\(", "lkj_corr_cholesky(", row["prior"].strip().replace("(flat)", ""))
    return PriorSpec(key, text, _parse_bound(row["lb"]), _parse_bound(row["ub"]))


def _has_list(fields: dict[str, Any]) -> bool:
    return any(pd.api.types.is_list_like(value) for value in fields.values())


def _format_cell(cell: Any) -> str:
    return "" if pd.isna(cell) else f"{cell:g}" if is_number(cell) else str(cell)


def _parse_bound(cell: Any) -> float | None:
    if isinstance(cell, str):
        cell = evaluate(parse(cell), {"inf": math.inf}) if cell.strip() else None
    try:
        return None if cell is None or math.isnan(cell) else float(cell)
    except TypeError:
        raise PriorError(f"A bound (`lb` or `ub`) must be a number, not {cell!r}.") from None
