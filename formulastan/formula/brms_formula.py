"""A model's formulas: one for the response, and any for its other distributional parameters."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from typing import Any

from formulastan.errors import FormulaError, format_names, warn
from formulastan.formula.syntax import Call, Literal, Name, Node, is_call
from formulastan.validation import validate_choice


@dataclass(frozen=True)
class FormulaOptions:
    """The options of one parameter's formula. The field names are the keywords of `bf`."""

    nl: bool = False
    loop: bool = True
    center: bool | None = None
    """By default the predictors are centered, except in a non-linear parameter."""
    cmc: bool = True
    sparse: bool = False
    decomp: str = "none"
    mecor: bool = True
    """Set on the main formula; applies to the whole model."""


@dataclass(frozen=True)
class UserParameterSpec:
    """The prior, grouping column and bounds of a parameter declared with `param`."""

    distribution: Node
    per: str | None = None
    lower: float | None = None
    upper: float | None = None

    def __str__(self) -> str:
        return f"{self.distribution}" + (f", per {Name(self.per)}" if self.per else "")


@dataclass(frozen=True)
class Formula:
    """The formulas of one response, from `bf` or `lf`. `+` merges formulas or sets the family."""

    lhs: Node | None = None
    dpars: dict[str, Node | float] = field(default_factory=dict)
    """Each parameter's right-hand side or constant value. The main formula has the key "mu"."""
    family: Any = None
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each parameter, the fields of `FormulaOptions` that were set explicitly."""
    params: dict[str, UserParameterSpec] = field(default_factory=dict)
    resp: str = ""
    """The name of the response that this formula applies to, if `lhs` is None."""

    @property
    def members(self) -> tuple[Formula, ...]:
        """The univariate formulas, as in `MultivariateFormula`."""
        return (self,)

    @property
    def name(self) -> str:
        """The response's name in draws and in `resp=`: only its letters and digits, as in brms."""
        if self.lhs is None:
            return self.resp
        response = self.lhs.arguments[0] if is_call(self.lhs, "|") else self.lhs
        return re.sub(r"[\W_]", "", str(response))

    def __add__(self, other: Any) -> Formula | MultivariateFormula:
        if isinstance(other, MultivariateFormula) or (
            isinstance(other, Formula) and self.lhs and other.lhs
        ):
            return MultivariateFormula(()) + self + other
        return self.merge(other if isinstance(other, Formula) else Formula(family=other))

    def merge(self, other: Formula) -> Formula:
        """Combine two formulas of one response. The family and options of `other` override."""
        if self.name and other.name:
            validate_choice(other.name, [self.name], "response")
        for name in (*other.dpars, *other.params):
            if name in self.dpars or name in self.params:
                raise FormulaError(f"{name!r} is given more than one formula.")
        options = {
            name: self.options.get(name, {}) | overrides
            for name, overrides in other.options.items()
        }
        return Formula(
            self.lhs or other.lhs,
            self.dpars | other.dpars,
            other.family or self.family,
            self.options | options,
            self.params | other.params,
            "" if self.lhs or other.lhs else self.resp or other.resp,
        )

    def get_options(self, name: str) -> FormulaOptions:
        return FormulaOptions(**self.options.get(name, {}))

    def expand_dot(self, columns: Sequence[str]) -> Formula:
        """Replace each `.` by `columns`, so that the formula no longer depends on the data."""
        if not columns:
            return self
        column_sum = join_nodes("+", [Name(column) for column in columns])
        linear_formulas = {
            name: substitute_dot(column_sum, rhs)
            for name, rhs in self.dpars.items()
            if not isinstance(rhs, float) and not self.get_options(name).nl
        }
        return replace(self, dpars=self.dpars | linear_formulas)

    def __repr__(self) -> str:
        lines = [
            f"{name} = {getattr(rhs, 'value', Literal(rhs))}"
            if isinstance(rhs, float) or isinstance(getattr(rhs, "value", None), str)
            else f"{self.lhs if name == 'mu' else name} ~ {rhs}"
            for name, rhs in self.dpars.items()
        ]
        return "\n".join(
            lines + [f"{name} ~ {parameter}" for name, parameter in self.params.items()]
        )


@dataclass(frozen=True)
class MultivariateFormula:
    """One formula for each of several responses, as returned by `mvbf`."""

    members: tuple[Formula, ...]
    rescor: bool | None = None
    """Whether the residuals are correlated. None means true if the families allow it."""

    def __add__(self, other: Any) -> MultivariateFormula:
        if isinstance(other, MultivariateFormula):
            rescor = self.rescor if other.rescor is None else other.rescor
            return reduce(MultivariateFormula.__add__, other.members, replace(self, rescor=rescor))
        if not isinstance(other, Formula):
            if overridden := [
                member.name for member in self.members if member.family not in (None, other)
            ]:
                warn(
                    "A family added to several responses replaces that of "
                    f"{format_names(overridden)}."
                )
            return replace(
                self, members=tuple(replace(member, family=other) for member in self.members)
            )
        names = [member.name for member in self.members]
        if other.lhs and (other.name in names or not other.name):
            hint = "A response's name consists of only its letters and digits."
            message = f"Each response needs a unique, non-empty name; got {other.name!r}."
            raise FormulaError(message, other.lhs.span, hint)
        if other.lhs:
            return replace(self, members=(*self.members, other))
        if [*other.options.get("mu", ())] == ["mecor"]:
            return replace(self, members=tuple(member.merge(other) for member in self.members))
        if not other.resp:
            hint = f"Set resp to one of {format_names(names)}."
            message = "`resp` is required to add this formula to a multivariate model."
            raise FormulaError(message, hint=hint)
        target_name = validate_choice(other.resp, names, "response")
        members = (
            member.merge(other) if member.name == target_name else member for member in self.members
        )
        return replace(self, members=tuple(members))

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.members))


def sort_parameters(dependencies: Mapping[str, Sequence[str]]) -> list[str]:
    """Sort the parameters topologically, each after its `dependencies`."""
    try:
        return list(TopologicalSorter(dependencies).static_order())
    except CycleError as error:
        cycle = ", which needs ".join(map(repr, reversed(error.args[1][:-1])))
        message = f"The parameters have a circular dependency: {error.args[1][-1]!r} needs {cycle}."
        raise FormulaError(message) from None


def join_nodes(operator: str, nodes: Sequence[Node]) -> Node:
    """Join `nodes` as the parser does: `+` is n-ary, and other operators are left-associative."""
    if len(nodes) == 1:
        return nodes[0]
    if operator == "+":
        return Call("+", tuple(nodes))
    return Call(operator, (join_nodes(operator, nodes[:-1]), nodes[-1]))


def substitute_dot(terms: Node, rhs: Node) -> Node:
    """Return `rhs` with `terms` substituted for each `.` outside function calls."""
    if rhs == Name("."):
        return terms
    if not is_call(rhs, "(", "+", "-", "*", ":", "/", "^", "%in%"):
        return rhs
    parenthesized = terms if is_call(terms, "(") else Call("(", (terms,))
    return rhs.with_children([substitute_dot(parenthesized, child) for child in rhs.children])
