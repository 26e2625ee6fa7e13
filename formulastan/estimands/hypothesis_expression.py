"""Parse a hypothesis into an expression of draws that is compared with zero."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from formulastan.arrays import Array
from formulastan.errors import FormulaError, error_context
from formulastan.formula.evaluate import ARITHMETIC_FUNCTIONS, evaluate, wrap_numeric
from formulastan.formula.parser import parse
from formulastan.formula.syntax import Call, Literal, Node, find_names, is_call
from formulastan.validation import validate_choice

_FUNCTIONS = {
    **ARITHMETIC_FUNCTIONS,
    **dict.fromkeys(["plogis", "inv_logit", "inv_logit_scaled"], wrap_numeric(special.expit)),
    **dict.fromkeys(["qlogis", "logit", "logit_scaled"], wrap_numeric(special.logit)),
    "pnorm": wrap_numeric(special.ndtr),
    "qnorm": wrap_numeric(special.ndtri),
}
_CONSTANTS = {"pi": np.pi}
# Where the syntax differs from R's: `a:b` and `Intercept[1]` are names, and `x<-1` is a comparison.
_NAME_OR_ARROW_PATTERN = re.compile(
    r"`(?:[^`\\]|\\.)*`|<-|(?<![\w.])[^\W\d](?:[\w.:]|[^\s\0-\x7f])*(?:\[[^\]]*\])?"
)


@dataclass(frozen=True)
class HypothesisExpression:
    """A parsed hypothesis: the left side minus the right side, compared with 0 by `operator`."""

    difference: Node
    operator: str
    display_name: str

    @classmethod
    def from_text(cls, text: str, known: Collection[str], kind: str) -> Self:
        """Parse `text`, whose names must be in `known`. `kind` describes them in errors."""
        node = parse(_NAME_OR_ARROW_PATTERN.sub(_escape_token, text))
        if not is_call(node, "<", ">", "=", "=="):
            hint = "For example: 'x > 0', or 'a + b = 2 * c'."
            raise FormulaError("A hypothesis joins two sides with <, > or =.", node.span, hint)
        names = [
            name for name in find_names(node) if name.text in known or name.text not in _CONSTANTS
        ]
        if not names:
            raise FormulaError("This hypothesis names no parameter.", node.span)
        for name in names:
            with error_context(name.span):
                validate_choice(name.text, known, kind)
        sides = [side for k, side in enumerate(node.arguments) if not k or side != Literal(0.0)]
        side_texts = (re.sub(r"[\s`]", "", side.span.text) for side in sides if side.span)
        sign = node.function[0]
        title = "-".join(f"({side})" for side in side_texts) + f" {sign} 0"
        return cls(Call("-", node.arguments, span=node.span), sign, title)

    def get_names(self, known: Collection[str]) -> list[str]:
        return [name.text for name in find_names(self.difference) if name.text in known]

    def compute_difference(self, draws: Mapping[str, Any]) -> Array:
        """Return the left side minus the right side, for each draw."""
        return np.asarray(evaluate(self.difference, {**_CONSTANTS, **draws}, _FUNCTIONS))


def _escape_token(match: re.Match[str]) -> str:
    """Rewrite a name or `<-` so that the R parser reads it as a hypothesis means it."""
    text = match[0]
    if text == "<-":
        return "< -"
    if text.startswith("`") or not {":", "["} & set(text):
        return text
    return "`" + re.sub(r"([`\\])", r"\\\1", re.sub(r"\s", "", text)) + "`"
