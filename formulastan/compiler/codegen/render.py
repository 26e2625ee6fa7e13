"""Render fragments and terms as Stan source."""

from collections.abc import Sequence
from functools import cache

import jinja2

from formulastan.compiler.codegen.summands import render_sum
from formulastan.compiler.ir.fragments import Fragment, sort_by_dependencies
from formulastan.families.links import parse_expression, substitute_inverse_links
from formulastan.formula.jinja_environment import get_jinja_environment
from formulastan.terms.term import Term

_STAN_BLOCKS = (
    "functions",
    "data",
    "transformed data",
    "parameters",
    "transformed parameters",
    "model",
    "generated quantities",
)


def render_program(fragments: Sequence[Fragment | Term], title: str) -> str:
    """Render each Stan block from the macros of that name, in the order of `fragments`.

    In the transformed parameters, a fragment comes after those that define its dependencies.
    """
    blocks = {}
    for block in _STAN_BLOCKS:
        ordered = (
            sort_by_dependencies(fragments) if block == "transformed parameters" else fragments
        )
        macro = block.replace(" ", "_")
        blocks[block] = "".join(_render_macro(fragment, macro) for fragment in ordered).rstrip()
    return _load_template("program.stan.jinja").render(title=title, blocks=blocks)


def _render_macro(fragment: Fragment | Term, macro: str) -> str:
    module = _load_template(fragment.template).module if fragment.template else None
    return getattr(module, macro)(fragment) if hasattr(module, macro) else ""


@cache
def _load_template(name: str) -> jinja2.Template:
    environment = get_jinja_environment(
        expression=parse_expression, on_link_scale=substitute_inverse_links, render_sum=render_sum
    )
    return environment.get_template(name)
