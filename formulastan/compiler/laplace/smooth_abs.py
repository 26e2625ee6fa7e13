"""Smooth `abs` in a log density, since finite differences of it would find no curvature."""

from dataclasses import replace

from formulastan.compiler.ir.submodels import FactorData
from formulastan.families.algebra import build_expression
from formulastan.families.likelihoods.log_density_expression import LogDensityExpression
from formulastan.formula.syntax import Call, Node, is_call


def smooth_likelihood(factor: FactorData) -> FactorData:
    """Return `factor` with a differentiable approximation of each `abs` in its log density."""
    node = factor.likelihood.get_vectorized_expression(factor.links, factor.arrays)
    if node is None or (smoothed := _smooth_abs(node)) == node:
        return factor
    return replace(factor, likelihood=LogDensityExpression(smoothed))


def _smooth_abs(node: Node) -> Node:
    """Replace abs(x) by a hyperbola. In a density, x is always a standardized residual."""
    if is_call(node, "abs"):
        return build_expression("sqrt(square(x) + 0.25)", x=node.arguments[0])
    if isinstance(node, Call):
        return node.with_children([_smooth_abs(child) for child in node.children])
    return node
