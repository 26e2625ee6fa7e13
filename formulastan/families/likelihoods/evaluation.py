"""Evaluate an expression in NumPy with common subexpression elimination.

The Laplace approximation evaluates each log density hundreds of times.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from formulastan.families.distributions import FUNCTIONS
from formulastan.families.likelihood import EvaluationContext
from formulastan.families.links import Link, substitute_inverse_links
from formulastan.formula.evaluate import FunctionTable
from formulastan.formula.syntax import Call, Name, Node

Step = tuple[Node, tuple[int, ...], list[int]]
"""A leaf or a call, the indices of its arguments' steps, and the results to free after it."""


def evaluate_with_cse(
    node: Node, context: EvaluationContext, functions: FunctionTable = FUNCTIONS
) -> Any:
    results: dict[int, Any] = {}
    steps = _build_steps(node, tuple(context.links.items()))
    with np.errstate(all="ignore"):
        for index, (operation, arguments, freed_indices) in enumerate(steps):
            if isinstance(operation, Call):
                results[index] = functions[operation.function](
                    *(results[argument_index] for argument_index in arguments)
                )
            else:
                results[index] = (
                    context.arrays[operation.text]
                    if isinstance(operation, Name)
                    else operation.value
                )
            for argument_index in freed_indices:
                del results[argument_index]
    return results[len(steps) - 1]


@lru_cache(maxsize=256)
def _build_steps(node: Node, links: tuple[tuple[str, Link], ...]) -> list[Step]:
    """Linearize `node` into distinct steps in evaluation order."""
    indices: dict[tuple[Node, tuple[int, ...]], int] = {}

    def register(subexpression: Node) -> int:
        if isinstance(subexpression, Call):
            arguments = tuple(map(register, subexpression.arguments))
            return indices.setdefault((Call(subexpression.function), arguments), len(indices))
        return indices.setdefault((subexpression, ()), len(indices))

    register(substitute_inverse_links(node, dict(links)))
    steps: list[Step] = [(operation, arguments, []) for operation, arguments in indices]
    last_readers = {argument_index: step for step in steps for argument_index in step[1]}
    for argument_index, (_, _, freed_indices) in last_readers.items():
        freed_indices.append(argument_index)
    return steps
