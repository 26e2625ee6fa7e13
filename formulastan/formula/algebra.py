"""R's term algebra: expand the right-hand side of a formula into a list of interactions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain, product, starmap
from operator import or_

from formulastan.errors import FormulaError
from formulastan.formula.syntax import Call, Literal, Name, Node
from formulastan.limits import DEFAULT_LIMITS, Limits

MAX_TERMS = 5_000

Interaction = tuple[Node, ...]

# During expansion, an interaction is a bit mask: bit i represents the i-th variable to appear.
_Masks = list[int]


@dataclass(frozen=True)
class TermList:
    """The expanded right-hand side of a formula."""

    has_intercept: bool
    terms: tuple[Interaction, ...]
    """Sorted as in R: by degree, with each term's variables in order of first appearance."""
    intercept_name: str = "Intercept"
    """The name of the intercept's coefficient under `0 + Intercept`."""

    def reorder_variables(self) -> TermList:
        """Order variables by first appearance in the sorted terms: `a:x + x` is `x + x:a`."""
        order = {node: index for index, node in enumerate(dict.fromkeys(chain(*self.terms)))}
        terms = (tuple(sorted(term, key=order.__getitem__)) for term in self.terms)
        return replace(self, terms=tuple(terms))


def expand_terms(
    node: Node, dot_columns: Sequence[str] = (), limits: Limits = DEFAULT_LIMITS
) -> TermList:
    """Expand `+ - * : / ^ %in%`, `0` and `1`. A `.` expands to `dot_columns`."""
    expander = _TermExpander(dot_columns, limits.max_terms_with_repeats)
    masks = sorted(expander.expand(node), key=int.bit_count)
    variables = list(expander.variable_bits)
    terms = (tuple(variables[index] for index in _iter_set_bits(mask)) for mask in masks)
    return TermList(expander.has_intercept, tuple(terms))


def _iter_set_bits(mask: int) -> Iterator[int]:
    """Yield the indices of the set bits of `mask`, in ascending order."""
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


@dataclass
class _TermExpander:
    """The state of one expansion: the bit of each variable and the number of generated terms."""

    dot_columns: Sequence[str]
    max_generated_count: int
    has_intercept: bool = True
    variable_bits: dict[Node, int] = field(default_factory=dict)
    generated_count: int = 0

    def expand(self, node: Node, is_negated: bool = False) -> _Masks:
        """Return the terms of `node`. `is_negated` is true inside a subtracted operand."""
        match node:
            case Literal(0 | 1 as value):
                self.has_intercept = bool(value) != is_negated
                return []
            case Literal():
                hint = "Only 0 and 1 have a meaning here. Write arithmetic inside I()."
                raise FormulaError(f"{node} is not a term.", node.span, hint)
            case Name("."):
                return self._deduplicate_terms(
                    node, (self._get_bit(Name(name, node.span)) for name in self.dot_columns)
                )
            case Call("(" | "+", operands):
                operand_masks = (
                    mask for operand in operands for mask in self.expand(operand, is_negated)
                )
                return self._deduplicate_terms(node, operand_masks)
            case Call("-", (*minuend, subtrahend)):
                masks = self.expand(minuend[0], is_negated) if minuend else []
                removed_masks = set(self.expand(subtrahend, not is_negated))
                return [mask for mask in masks if mask not in removed_masks]
            case Call("^", (base, exponent)):
                return self._expand_power(node, self.expand(base, is_negated), exponent)
            case Call(":" | "*" | "/" | "%in%", (lhs, rhs)):
                operand_pair = self.expand(lhs, is_negated), self.expand(rhs, is_negated)
                return self._combine_terms(node, *operand_pair)
            case Call(operator) if node.is_operator and operator not in ("|", "||"):
                hint = "Write calculations inside I()."
                raise FormulaError(f"{operator!r} does not combine terms.", node.span, hint)
        return [self._get_bit(node)]

    def _get_bit(self, variable: Node) -> int:
        return self.variable_bits.setdefault(variable, 1 << len(self.variable_bits))

    def _combine_terms(self, node: Call, lhs: _Masks, rhs: _Masks) -> _Masks:
        crossed = starmap(or_, product(lhs, rhs))
        match node.function:
            case ":":
                return self._deduplicate_terms(node, crossed)
            case "*":
                return self._deduplicate_terms(node, lhs, rhs, crossed)
            case "/":
                outer = reduce(or_, lhs, 0)
                return self._deduplicate_terms(node, lhs, (outer | inner for inner in rhs))
        outer = reduce(or_, rhs, 0)
        return self._deduplicate_terms(node, (inner | outer for inner in lhs))

    def _expand_power(self, node: Call, base: _Masks, exponent: Node) -> _Masks:
        order = exponent.value if isinstance(exponent, Literal) else None
        if not isinstance(order, float) or not order.is_integer() or order < 1:
            message = f"The power of terms must be a positive whole number; got {exponent}."
            raise FormulaError(message, exponent.span)
        masks = base
        for _ in range(min(int(order), len(base)) - 1):
            masks = self._deduplicate_terms(node, starmap(or_, product(base, masks)))
        return masks

    def _deduplicate_terms(self, node: Node, *groups: Iterable[int]) -> _Masks:
        """Concatenate `groups` without duplicates. Raise if a limit on the terms is exceeded."""
        unique_masks: dict[int, None] = {}
        for mask in chain(*groups):
            unique_masks[mask] = None
            self.generated_count += 1
            if len(unique_masks) > MAX_TERMS or self.generated_count > self.max_generated_count:
                limit_text = (
                    f"{MAX_TERMS:,} terms, or {self.max_generated_count:,} including duplicates"
                )
                raise FormulaError(f"The formula expands to more than {limit_text}.", node.span)
        return list(unique_masks)
