"""Build the Stan statements that sum a log density over rows.

On stanli, vector arithmetic is faster than most of Stan's built-in densities, once row-invariant
factors are hoisted out of the sums and common subexpressions are eliminated.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from formulastan.families.algebra import is_cdf_call, iter_signed_terms
from formulastan.formula.evaluate import SCALAR_ONLY_FUNCTIONS
from formulastan.formula.syntax import Call, Name, Node, find_names, is_call

_SERIES_INDEX = Name("j")


@dataclass(frozen=True)
class LocalVector:
    """A local vector variable in Stan."""

    name: str
    node: Node
    is_looped: bool = False
    last_term: Node | None = None
    """The last value of `j`, if the variable is the sum of a series in `j`."""


@dataclass
class Summation:
    """The local variables and scalar terms whose sum is the log density of all rows."""

    columns: set[str]
    vectors: set[str]
    """The names of all vectors: the columns, the predicted parameters and the locals."""
    integer_columns: set[str]
    row_count: Name
    locals: list[LocalVector] = field(default_factory=list)
    terms: list[tuple[int, Node]] = field(default_factory=list)
    """The scalar terms of the sum, each with its sign."""

    def add(self, log_density: Node, normalize: bool) -> None:
        """Set `terms` from `log_density`. Data-only terms are kept only if `normalize`."""
        terms = [
            (sign, term)
            for sign, term in iter_signed_terms(log_density)
            if normalize or not self._is_data(term)
        ]
        use_counts: Counter[Node] = Counter()
        for _, term in terms:
            _count_uses(term, use_counts)
        shared = {node for node, count in use_counts.items() if count > 1 and self._is_costly(node)}
        self.terms = [(sign, self._sum_term(term, shared)) for sign, term in terms]

    def _sum_term(self, term: Node, shared: set[Node]) -> Node:
        """Return the sum of `term` over rows, with scalar factors hoisted out."""
        is_weighted = "weights" in self.columns
        if is_cdf_call(term) and self._is_vector(term) and not is_weighted and term not in shared:
            assert isinstance(term, Call)
            return term.with_children(
                [self._vectorize(argument, shared, True) for argument in term.arguments]
            )
        factors = [(Name("weights"), False)] * is_weighted + list(self._iter_factors(term, shared))
        factors = [(self._vectorize(node, shared), is_divisor) for node, is_divisor in factors]
        scalars = [factor for factor in factors if not self._is_vector(factor[0])]
        data_vectors = [
            factor for factor in factors if factor not in scalars and self._is_data(factor[0])
        ]
        parameter_vectors = [
            factor for factor in factors if factor not in scalars and factor not in data_vectors
        ]
        row_sum: Node = self.row_count
        if data_vectors and parameter_vectors:
            row_sum = Call(
                "dot_product",
                (_multiply_factors(data_vectors), _multiply_factors(parameter_vectors)),
            )
        elif (
            len(parameter_vectors) == 1
            and not parameter_vectors[0][1]
            and is_call(square := parameter_vectors[0][0], "square")
        ):
            row_sum = Call("dot_self", square.arguments)
        elif len(parameter_vectors) == 2 and not any(
            is_divisor for _, is_divisor in parameter_vectors
        ):
            row_sum = Call("dot_product", tuple(node for node, _ in parameter_vectors))
        elif data_vectors or parameter_vectors:
            row_sum = Call("sum", (_multiply_factors(data_vectors + parameter_vectors),))
        return _multiply_factors([*scalars, (row_sum, False)])

    def _iter_factors(
        self, node: Node, shared: set[Node], is_divisor: bool = False
    ) -> Iterator[tuple[Node, bool]]:
        """Yield the multiplicative factors of `node`, each with whether it is a divisor."""
        match node:
            case Call("square", (Call("/", (a, b)) as x,)) if (
                x not in shared and not self._is_vector(b)
            ):
                yield from (
                    (Call("square", (a,)), is_divisor),
                    (Call("square", (b,)), not is_divisor),
                )
            case Call("*" | "times" | "/" as operator, (a, b)) if node not in shared:
                yield from self._iter_factors(a, shared, is_divisor)
                yield from self._iter_factors(b, shared, is_divisor != (operator == "/"))
            case _:
                yield node, is_divisor

    def _vectorize(self, node: Node, shared: set[Node], keeps_integers: bool = False) -> Node:
        """Rewrite `node` as vector arithmetic, with locals for shared or looped subexpressions."""
        if not isinstance(node, Call):
            is_integer = isinstance(node, Name) and node.text in self.integer_columns
            return Call("to_vector", (node,)) if is_integer and not keeps_integers else node
        is_looped = (
            is_cdf_call(node) or is_call(node, *SCALAR_ONLY_FUNCTIONS)
        ) and self._is_vector(node)
        inner = node.with_children(
            [self._vectorize(argument, shared, is_looped) for argument in node.children]
        )
        if is_looped:  # The arguments are computed before the loop, as vectors.
            arguments = (
                self._assign_local(argument) if self._is_vector(argument) else argument
                for argument in inner.arguments
            )
            return self._assign_local(inner.with_children(list(arguments)), is_looped=True)
        if is_call(inner, "series"):
            return self._assign_local(inner.arguments[0], last_term=inner.arguments[1])
        return self._assign_local(inner) if node in shared else inner

    def _assign_local(self, node: Node, **local_fields: Any) -> Node:
        """Return the name of a local variable that holds `node`, reusing an equal one."""
        if isinstance(node, Name):
            return node
        for local in self.locals:
            if local == LocalVector(local.name, node, **local_fields):
                return Name(local.name)
        self.locals.append(LocalVector(name := f"term{len(self.locals) + 1}", node, **local_fields))
        self.vectors.add(name)
        return Name(name)

    def _is_vector(self, node: Node) -> bool:
        return any(name.text in self.vectors for name in find_names(node))

    def _is_data(self, node: Node) -> bool:
        return all(name.text in self.columns for name in find_names(node))

    def _is_costly(self, node: Node) -> bool:
        return (
            self._is_vector(node)
            and not self._is_data(node)
            and _SERIES_INDEX not in find_names(node)
        )


def _count_uses(node: Node, use_counts: Counter[Node]) -> None:
    if isinstance(node, Call):
        use_counts[node] += 1
        if use_counts[node] == 1:
            for child in node.children:
                _count_uses(child, use_counts)


def _multiply_factors(factors: list[tuple[Node, bool]]) -> Node:
    (first, is_divisor), *remaining = sorted(factors, key=lambda factor: factor[1])
    initial = Call("inv", (first,)) if is_divisor else first
    return reduce(
        lambda product, factor: Call("/" if factor[1] else "*", (product, factor[0])),
        remaining,
        initial,
    )
