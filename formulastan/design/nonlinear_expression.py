"""Non-linear expressions, partially evaluated so that Stan computes only what uses a parameter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from formulastan.design.expressions import Expression
from formulastan.design.levels import as_factor
from formulastan.design.matrix import Variable
from formulastan.design.model_frame import ModelFrame
from formulastan.design.transforms import R_FUNCTIONS, SUMMARY_FUNCTIONS
from formulastan.errors import DataError, FormulaError, suggest_name
from formulastan.formula.evaluate import SCALAR_ONLY_FUNCTIONS, STAN_FUNCTIONS, evaluate
from formulastan.formula.syntax import Call, Literal, Name, Node, find_names, is_call, walk
from formulastan.user_stan.checking import StanCodeError
from formulastan.user_stan.functions import StanArgument, StanFunction, VectorizedStanFunction
from formulastan.user_stan.stanvars import IDENTIFIER_PATTERN

_STAN_EQUIVALENTS = {
    **{"plogis": "inv_logit", "qlogis": "logit", "pnorm": "Phi", "qnorm": "inv_Phi"},
    **{"pmin": "fmin", "pmax": "fmax", "ceiling": "ceil", "fabs": "abs"},
    **{"I": "(", "&&": "&", "||": "|"},
}
_DATA_FUNCTIONS = (*R_FUNCTIONS, "nlevels")


@dataclass(eq=False)
class NonlinearExpression:
    """An expression of parameters and columns.

    Subexpressions of the data alone are precomputed with R's semantics; the rest follows Stan's.
    """

    nodes: list[Node] = field(default_factory=list)
    """The rewritten expressions, which refer to parameters, `covariates` and `constants`."""
    covariates: dict[str, Variable] = field(default_factory=dict)
    integer_covariates: set[str] = field(default_factory=set)
    """The names of the covariates that a Stan function takes as `int`."""
    constants: dict[str, float] = field(default_factory=dict)
    """Scalars computed from the data, such as `nlevels(g)`."""
    functions: dict[str, StanFunction] = field(default_factory=dict)
    """The functions that have no NumPy implementation and are evaluated by Stan."""

    @classmethod
    def build(
        cls,
        nodes: Sequence[Node],
        parameters: Mapping[str, str],
        model_frame: ModelFrame,
        suffix: str,
        loop: bool = True,
    ) -> Self:
        """Rewrite `nodes`. `parameters` maps names in the formula to their rewritten names.

        `suffix` makes the names of the generated Stan variables unique.
        """
        expression = cls()
        evaluator = _PartialEvaluator(expression, parameters, model_frame, suffix, loop)
        expression.nodes = [evaluator.rewrite(_translate_function_names(node)) for node in nodes]
        return expression

    @property
    def dependencies(self) -> list[Name]:
        return find_names(
            *(covariate.expression.frozen_node for covariate in self.covariates.values())
        )

    @property
    def has_vector_functions(self) -> bool:
        return any(
            isinstance(function, VectorizedStanFunction) for function in self.functions.values()
        )

    @property
    def requires_loop(self) -> bool:
        """Whether Stan must evaluate the expression row by row."""
        scalar_functions = [
            *SCALAR_ONLY_FUNCTIONS,
            *(() if self.has_vector_functions else self.functions),
        ]
        return any(is_call(part, *scalar_functions) for node in self.nodes for part in walk(node))

    def compute_covariates(self, frame: pd.DataFrame) -> dict[str, Any]:
        columns = {
            name: covariate.build_columns(frame, False)[:, 0]
            for name, covariate in self.covariates.items()
        }
        for name in self.integer_covariates:
            if np.any(columns[name] % 1):
                raise DataError(f"{self.covariates[name].expression} must hold whole numbers.")
        return columns | {name: columns[name].astype(int) for name in self.integer_covariates}

    def evaluate(self, node: Node, names: Mapping[str, Any]) -> Any:
        return evaluate(node, {**self.constants, **names}, {**STAN_FUNCTIONS, **self.functions})


@dataclass
class _PartialEvaluator:
    """Replaces data-only subexpressions by variables, which it adds to `result`."""

    result: NonlinearExpression
    parameters: Mapping[str, str]
    model_frame: ModelFrame
    suffix: str
    loop: bool
    guards: tuple[Node, ...] = ()
    """The data-only conditions of the enclosing `ifelse` branches."""

    def rewrite(self, node: Node) -> Node:
        if self._is_data_only(node):
            return self._precompute(node)
        if isinstance(node, Name):
            return Name(self.parameters[node.text], node.span)
        assert isinstance(node, Call)
        if node.function == "ifelse":
            return self._rewrite_ifelse(node)
        if node.keywords:
            raise FormulaError("Stan's functions take no named arguments.", node.span)
        if node.function not in STAN_FUNCTIONS or self._is_user_function(node.function):
            return self._resolve_stan_call(node)
        evaluate(node.with_children([Literal(1.0)] * len(node.children)), {})  # Check the arity.
        return node.with_children([self.rewrite(child) for child in node.children])

    def _is_user_function(self, function: str) -> bool:
        return function in self.model_frame.stanvars.list_declared_names("functions")

    def _is_data_only(self, node: Node) -> bool:
        return not any(
            part.text in self.parameters
            if isinstance(part, Name)
            else isinstance(part, Call)
            and (part.function not in _DATA_FUNCTIONS or self._is_user_function(part.function))
            for part in walk(node)
        )

    def _precompute(self, node: Node, force_new: bool = False) -> Node:
        """Replace a data-only `node` by a literal, a scalar in the data, or a covariate."""
        expression = Expression.build(self._substitute_nlevels(node), self.model_frame.frame)
        if not find_names(expression.frozen_node):
            number = float(expression.evaluate_vector(self.model_frame.frame[:1])[0])
            if not find_names(node):
                return Literal(number, node.span)
            self.result.constants[name := f"c{self.suffix}_{len(self.result.constants) + 1}"] = (
                number
            )
            return Name(name, node.span)
        # Guard the expression, which may be NaN in rows where its branch is not taken.
        for condition in self.guards if isinstance(node, Call) else ():
            guarded = Call(
                "ifelse", (condition, expression.source_node, Literal(1.0)), span=node.span
            )
            expression = Expression.build(self._substitute_nlevels(guarded), self.model_frame.frame)
        for name, covariate in self.result.covariates.items():
            is_same = covariate.expression.source_node == expression.source_node
            if is_same and not force_new and name not in self.result.integer_covariates:
                return Name(name, node.span)
        values, variable = expression.evaluate(self.model_frame.frame), Variable(expression, ("",))
        if isinstance(values, pd.Categorical) or values.dtype == object or values.ndim > 1:
            variable = Variable.build(expression.source_node, self.model_frame)
        if len(variable.suffixes) != 1:
            message = f"{expression} must be one column of numbers, or have two levels."
            raise DataError(message, node.span, "Compare it with a level, as in (f == 'a').")
        self.result.covariates[name := f"C{self.suffix}_{len(self.result.covariates) + 1}"] = (
            variable
        )
        return Name(name, node.span)

    def _substitute_nlevels(self, node: Node) -> Node:
        if not isinstance(node, Call):
            return node
        if node.function != "nlevels":
            return node.with_children([*map(self._substitute_nlevels, node.children)])
        frame = self.model_frame.frame
        values = Expression.build(node.bind("x")["x"], frame).evaluate(frame)
        return Literal(
            float(len(as_factor(values, self.model_frame.drop_unused_levels).categories))
        )

    def _rewrite_ifelse(self, node: Call) -> Node:
        bound = node.bind("test", "yes", "no")
        if len(bound) < 3:
            raise FormulaError("ifelse() takes a test and two values.", node.span)
        condition = bound["test"]
        if_true, if_false = (
            self._add_guard(condition).rewrite(bound["yes"]),
            self._add_guard(Call("!", (condition,))).rewrite(bound["no"]),
        )
        if (
            isinstance(if_true, Call)
            or isinstance(if_false, Call)
            or not self._is_data_only(condition)
        ):
            return Call("ifelse", (self.rewrite(condition), if_true, if_false), span=node.span)
        # Neither branch can be undefined, so use a weighted sum, which Stan vectorizes.
        true_indicator, false_indicator = (
            self._precompute(Call(operator, (condition, Literal(0.0)))) for operator in ("!=", "==")
        )
        return Call(
            "(",
            (
                Call(
                    "+",
                    (Call("*", (true_indicator, if_true)), Call("*", (false_indicator, if_false))),
                ),
            ),
        )

    def _add_guard(self, condition: Node) -> _PartialEvaluator:
        return (
            replace(self, guards=(*self.guards, condition))
            if self._is_data_only(condition)
            else self
        )

    def _resolve_stan_call(self, node: Call) -> Node:
        """Resolve the call with real arguments, or else with `int` for integer-valued data."""
        if not IDENTIFIER_PATTERN.fullmatch(node.function):
            raise FormulaError(f"{node.function!r} cannot be applied to a parameter.", node.span)
        try:
            return self._register_stan_call(node, [False] * len(node.arguments))
        except StanCodeError as error:
            if "stanvar" in error.message.partition(":")[0]:
                raise
            reason = error.message.partition(": ")[2]
        try:
            return self._register_stan_call(node, [*map(self._is_integer, node.arguments)])
        except StanCodeError:
            function_names = [name for name in STAN_FUNCTIONS if name[0].isalpha()]
            function_names += self.model_frame.stanvars.list_declared_names("functions")
            hint = suggest_name(node.function, function_names) if "undeclared" in reason else reason
            message = f"Stan cannot compute {node.function}() here."
            raise FormulaError(message, node.span, hint) from None

    def _is_integer(self, node: Node) -> bool:
        if not self._is_data_only(node):
            return False
        frame = self.model_frame.frame
        expression = Expression.build(self._substitute_nlevels(node), frame)
        is_row_or_literal = bool(find_names(expression.frozen_node)) or not find_names(node)
        return is_row_or_literal and not np.any(expression.evaluate_vector(frame) % 1)

    def _register_stan_call(self, node: Call, integer_flags: list[bool]) -> Node:
        arguments = []
        for child, is_integer in zip(node.arguments, integer_flags, strict=True):
            is_per_row = not self.loop and bool(find_names(child))
            stan_types = ("vector", "array[] int") if is_per_row else ("real", "int")
            arguments.append(StanArgument(stan_types[is_integer], varies=self.loop or is_per_row))
        function_class = StanFunction if self.loop else VectorizedStanFunction
        function = function_class(node.function, tuple(arguments), self.model_frame.stanvars)
        function.check_compilation()
        if (
            self.result.functions.setdefault(node.function, function).arguments
            != function.arguments
        ):
            raise FormulaError(f"Call {node.function}() in only one way here.", node.span)
        children = []
        for child, is_integer in zip(node.arguments, integer_flags, strict=True):
            children.append(
                self._precompute(child, force_new=True) if is_integer else self.rewrite(child)
            )
            self.result.integer_covariates |= {
                name.text for name in find_names(children[-1]) if is_integer
            }
        return node.with_children(children)


def _translate_function_names(node: Node) -> Node:
    """Replace R's function names by their Stan equivalents."""
    if not isinstance(node, Call):
        return node
    node = node.with_children([_translate_function_names(child) for child in node.children])
    if node.function == "log" and len(node.children) == 2:
        bound = node.bind("x", "base")
        logs = tuple(Call("log", (bound[key],), span=node.span) for key in ("x", "base"))
        return Call("(", (Call("/", logs, span=node.span),))
    function = node.function
    if (
        function in SUMMARY_FUNCTIONS and len(node.arguments) > 1
    ):  # max(a, b) is elementwise in Stan.
        function = f"f{function}"
    elif function in _STAN_EQUIVALENTS and not node.keywords:
        function = _STAN_EQUIVALENTS[function]
    return Call(function, node.arguments, node.keywords, node.span)
