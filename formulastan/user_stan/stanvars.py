"""`stanvar`: user-supplied data and code for any block of the Stan program."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from formulastan.arrays import StanData
from formulastan.backends.stan_source import COMMENT_OR_STRING, USER_CODE_MARKER
from formulastan.errors import ArgumentError
from formulastan.formula.jinja_environment import get_jinja_environment
from formulastan.validation import validate_call, validate_choice

IDENTIFIER_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_BLOCKS = "data tdata parameters tparameters model genquant functions likelihood".split()
_BRACKETED_PATTERN = re.compile(r"\([^(){}\[\]]*\)|\[[^(){}\[\]]*\]|\{[^(){}\[\]]*\}")
_DECLARATION_PATTERN = re.compile(
    r"(?:\barray\s*(@+)\s*)?\b(int|real|\w*(?:vector|matrix|simplex|ordered)|cholesky_factor_co\w+)"
    r"\b\s*(?:<[^;]*?>)?([^;]*)"
)


@dataclass(frozen=True, eq=False)
class Stanvar:
    """A fragment of code for one block. In the data block, it also has a `name` and a `value`."""

    code: str
    block: str
    position: str
    name: str = ""
    value: Any = None
    is_prior: bool = False
    """Whether it came from `set_prior(check=False)`."""

    @property
    def identifiers(self) -> set[str]:
        """The identifiers in `code`, outside comments and strings."""
        return set(IDENTIFIER_PATTERN.findall(COMMENT_OR_STRING.sub(" ", self.code)))

    @property
    def declarations(self) -> dict[str, str]:
        """The variables that it declares at block scope, each with its function argument type."""
        text, replacement_count = COMMENT_OR_STRING.sub(" ", self.code), 1
        while replacement_count:
            text, replacement_count = _BRACKETED_PATTERN.subn(_collapse_brackets, text)
        return {
            match[0]: _format_argument_type(len(dimensions), element)
            for dimensions, element, names in _DECLARATION_PATTERN.findall(text)
            for match in filter(None, map(IDENTIFIER_PATTERN.search, names.split(",")))
        }


@dataclass(frozen=True, eq=False)
class Stanvars:
    """The result of `stanvar`. `+` concatenates them."""

    members: tuple[Stanvar, ...] = ()

    @classmethod
    def from_argument(cls, stanvars: object) -> Stanvars:
        """Convert None, `Stanvars` or a nested list of them to one `Stanvars`."""
        if isinstance(stanvars, list | tuple):
            return sum(map(cls.from_argument, stanvars), cls())
        if not isinstance(stanvars, Stanvars | None):
            raise ArgumentError(f"`stanvars` must come from stanvar(); got {stanvars!r}.")
        return stanvars or cls()

    def __add__(self, other: Stanvars | Sequence[Stanvars] | None) -> Stanvars:
        members = Stanvars.from_argument(other).members
        for member in members:
            if member.name in self.data:
                raise ArgumentError(f"Two stanvars are named {member.name!r}.")
        return Stanvars(self.members + members)

    def __repr__(self) -> str:
        return "\n".join(f"{member.block}: {member.code}" for member in self.members)

    def select_blocks(self, *blocks: str) -> list[Stanvar]:
        """Return the members that belong to any of `blocks`."""
        return [member for member in self.members if member.block in blocks]

    def list_declared_names(self, *blocks: str) -> list[str]:
        """Return the names of the variables that are declared in any of `blocks`."""
        return [name for member in self.select_blocks(*blocks) for name in member.declarations]

    def get_argument_type(self, name: str) -> str:
        """Return the type that the variable `name` has as a function argument."""
        variables = (member.declarations for member in self.members if member.block != "functions")
        return next(declared[name] for declared in variables if name in declared)

    @property
    def data(self) -> StanData:
        """The values of the stanvars in the data block, by name."""
        return {member.name: member.value for member in self.select_blocks("data")}

    def check_column_agreement(self, table: pd.DataFrame, names: list[str]) -> None:
        """Raise `ArgumentError` if a column in `names` differs from the stanvar of that name."""
        for name in (name for name in names if name in table and name in self.data):
            value, is_known = self.data[name], table[name].notna()
            if np.shape(value) == (len(table),) and table[name].ne(value)[is_known].any():
                message = f"The stanvar {name!r} differs from the column of that name."
                raise ArgumentError(message, hint="Rename it, or give it the column's values.")

    def apply_update(self, replacement: Stanvars | None, keeps_priors: bool) -> Stanvars:
        """Apply the `replacement` of a refit. `keeps_priors` retains the `check=False` priors."""
        non_priors = tuple(member for member in self.members if not member.is_prior)
        priors = tuple(member for member in self.members if member.is_prior and keeps_priors)
        return Stanvars((non_priors if replacement is None else replacement.members) + priors)

    @property
    def output_names(self) -> list[str]:
        """The names of the variables that have draws."""
        return self.list_declared_names("parameters", "tparameters", "genquant")

    @property
    def marker(self) -> str:
        """The comment that marks a program with user statements, or an empty string."""
        return USER_CODE_MARKER * any(member.block != "data" for member in self.members)

    @property
    def requires_reference_program(self) -> bool:
        """Whether they may refer to generated variables, which optimization would change."""
        return any(
            "N" in member.identifiers if member.block == "data" else member.block != "functions"
            for member in self.members
        )


@validate_call()
def stanvar(
    x: ArrayLike | None = None,
    name: str | None = None,
    scode: str | None = None,
    block: str = "data",
    position: str = "start",
    pll_args: str | None = None,
) -> Stanvars:
    """Add data or code to a block of the Stan program.

    Parameters
    ----------
    x : array_like, optional
        The value, for the data block: a number, or an array of any shape without missing values.
    name : str, optional
        The Stan identifier of `x`.
    scode : str, optional
        Stan code. For the data block it is the declaration, which by default is derived from `x`.
    block : str, default "data"
        Also "tdata", "parameters", "tparameters", "model", "likelihood", "genquant" or
        "functions".
    position : {"start", "end"}, default "start"
        Where the code goes in its block.
    pll_args : str, optional
        Accepted for compatibility with brms. A partial sum always receives the variables it reads.

    Returns
    -------
    Stanvars
        The value for the `stanvars` argument of `brm`. Concatenate several with `+`.

    Examples
    --------
    >>> stanvar(2.5, "prior_sd") + stanvar(scode="real twice = 2 * prior_sd;", block="tdata")
    data: real prior_sd;
    tdata: real twice = 2 * prior_sd;
    """
    validate_choice(block, _BLOCKS, "block of a Stan program")
    validate_choice(position, ["start", "end"], "position in a block")
    if not isinstance(scode, str | None):
        raise ArgumentError(f"stanvar(): `scode` must be a string of Stan code; got {scode!r}.")
    if block != "data":
        if scode is None or x is not None:
            raise ArgumentError(f"A stanvar in the {block} block takes scode, and no data.")
        return Stanvars((Stanvar(scode, block, position),))
    if x is None or not isinstance(name, str) or not IDENTIFIER_PATTERN.fullmatch(name):
        hint = "For code, name its block, as in block='functions'." if x is None else None
        raise ArgumentError("A stanvar of data needs x, and a name that Stan allows.", hint=hint)
    value = _to_numeric_array(x, name)
    declaration = get_jinja_environment().get_template("user/declaration.stan.jinja")
    member = Stanvar(
        scode or declaration.render(name=name, value=value).strip(), block, position, name
    )
    if name not in member.declarations:
        raise ArgumentError(f"The scode of the stanvar {name!r} does not declare that name.")
    is_integer = member.declarations[name].endswith("int")
    if is_integer and np.any(value % 1):
        raise ArgumentError(f"The stanvar {name!r} is declared int, and has a fraction.")
    value = value.astype(int if is_integer else float)
    return Stanvars((replace(member, value=value if value.ndim else value.item()),))


def _collapse_brackets(brackets: re.Match[str]) -> str:
    """Replace a bracketed group by a placeholder, with one @ per dimension for a list of sizes."""
    return {"{": ";", "(": " ", "[": "@" * (brackets[0].count(",") + 1)}[brackets[0][0]]


def _format_argument_type(dimension_count: int, element_type: str) -> str:
    if element_type not in ("int", "real", "row_vector"):
        element_type = (
            "matrix" if "matrix" in element_type or "cholesky" in element_type else "vector"
        )
    return (
        f"array[{',' * (dimension_count - 1)}] {element_type}" if dimension_count else element_type
    )


def _to_numeric_array(x: ArrayLike, name: str) -> NDArray[Any]:
    try:
        value = np.array(x)
        value = value.astype(int if value.dtype.kind in "biu" else float, casting="same_kind")
    except TypeError, ValueError:
        raise ArgumentError(f"The stanvar {name!r} must be numbers, in a regular shape.") from None
    if np.isnan(value).any():
        raise ArgumentError(f"The stanvar {name!r} has missing values.")
    return value
