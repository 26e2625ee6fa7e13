"""The nodes that a program is rendered from, and the order of their definitions."""

import heapq
from collections.abc import Collection, Mapping, Sequence
from graphlib import TopologicalSorter

from formulastan.arrays import Array, StanData
from formulastan.terms.term import Term
from formulastan.terms.unconstrained_variable import UnconstrainedVariable

type VariableValues = Mapping[str, Array]
"""One draw: the value of each Stan variable, by name, in the shape that Stan declares."""


class Fragment:
    """A part of a program. Its template has a macro for each Stan block that it adds to."""

    @property
    def template(self) -> str:
        raise NotImplementedError

    @property
    def definitions(self) -> Collection[str]:
        """The variables that it defines and other fragments may read."""
        return ()

    @property
    def dependencies(self) -> Collection[str]:
        """The variables that its transformed parameters read."""
        return ()

    def get_stan_data(self) -> StanData:
        """Return the values that its template declares in the data block."""
        return {}

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        """Return the variables that its template declares in the parameters block, in order."""
        return []


class Reparameterization(Fragment):
    """A bijection from the variables that Stan samples to the model's variables.

    The template holds the forward map and its log Jacobian, and `invert` holds the inverse.
    """

    def invert(self, values: VariableValues) -> dict[str, Array]:
        """Compute the inputs of the forward map from its `definitions` and `dependencies`."""
        raise NotImplementedError


def sort_by_dependencies[Node: Fragment | Term](nodes: Sequence[Node]) -> list[Node]:
    """Sort topologically. Among the nodes that are ready, the earliest in `nodes` comes first."""
    defined_by = {name: index for index, node in enumerate(nodes) for name in node.definitions}
    sorter = TopologicalSorter(
        {
            index: {defined_by[name] for name in node.dependencies if name in defined_by}
            for index, node in enumerate(nodes)
        }
    )
    sorter.prepare()
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(index := heapq.heappop(ready))
        ordered.append(nodes[index])
    return ordered
