"""The compiler's pass list, its printed IR, its report and the order of definitions."""

import logging
from dataclasses import dataclass
from graphlib import CycleError

import pytest

from formulastan import brm, threading
from formulastan.compiler.ir.fragments import Fragment, sort_by_dependencies
from formulastan.compiler.pipeline import OPTIMIZED_PASSES, REFERENCE_PASSES, compile_optimized
from formulastan.terms.sizes import SCALAR, Size
from tests.models import simulate_data


@dataclass(frozen=True)
class Definition(Fragment):
    definitions: str = ""
    dependencies: str = ""


def test_definitions_follow_their_dependencies_and_otherwise_keep_their_order():
    nodes = [Definition("a", "c"), Definition("b", "x"), Definition("c", "b"), Definition("d")]
    assert [node.definitions for node in sort_by_dependencies(nodes)] == list("bcad")
    with pytest.raises(CycleError):
        sort_by_dependencies([Definition("a", "b"), Definition("b", "a")])


def test_reference_passes_are_a_subsequence_of_the_optimized_passes():
    assert tuple(step for step in OPTIMIZED_PASSES if step in REFERENCE_PASSES) == REFERENCE_PASSES


def test_the_ir_is_logged_after_each_pass_and_passes_report_their_changes(caplog):
    fit = brm("y ~ x + z", simulate_data(200), empty=True, threads=threading(2))
    with caplog.at_level(logging.DEBUG, "formulastan.compiler.pipeline"):
        (program,) = compile_optimized(fit.model, fit.options)
    dumps = dict(message.split(":\n", 1) for message in caplog.messages)
    assert list(dumps) == [f"After {step.__name__}" for step in OPTIMIZED_PASSES]
    assert "rows=200" in dumps["After split_independent_submodels"]
    assert "rows=4" in dumps["After reduce_to_sufficient_statistics"]
    assert "ConstantBlock(z_1)" in dumps["After whiten_coefficients"]
    assert {
        "sufficient statistics: 200 rows reduced to 4",
        "sharding: 4 rows in 2 shards",
        "constant linear whitening: 'Intercept', 'b_x', 'b_z'",
    } <= set(program.pass_report)


def test_sizes_add_and_render_as_stan():
    assert str(Size.from_variables("K") + 1 + Size.from_variables("J") + 2) == "K + J + 3"
    assert Size(constant=1) and not SCALAR
