"""Estimands equal those that R's marginaleffects gives for brms fits with the same draws."""

import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import formulastan as fs

RECORDED = json.loads((Path(__file__).parent / "fixtures/marginal.json").read_text("utf-8"))
DATA = pd.DataFrame(RECORDED["data"])
CASES = [
    pytest.param(name, call, id=f"{name}-{index}-{call['name']}")
    for name, model in RECORDED["models"].items()
    for index, call in enumerate(model["calls"])
]


@functools.cache
def build_fit(name):
    model = RECORDED["models"][name]
    dpars = model["dpars"]
    formulas = [key + text for key, text in dpars.items()] if isinstance(dpars, dict) else dpars
    parts = [fs.bf(text, *formulas, nl=model["nl"]) for text in model["formulas"]]
    formula = fs.mvbf(*parts, rescor=False) if len(parts) > 1 else parts[0]
    return fs.brm(formula, DATA, family=model["family"], empty=True).with_draws(model["draws"])


@pytest.mark.parametrize(("name", "call"), CASES)
def test_table_equals_marginaleffects(name, call):
    fit, arguments, expected = build_fit(name), dict(call["arguments"]), call["table"]
    newdata = fs.datagrid(fit, **arguments.pop("grid")) if "grid" in arguments else DATA
    table = getattr(fs, call["name"])(fit, newdata=newdata, **arguments).table
    for column in ("estimate", "conf.low", "conf.high"):
        np.testing.assert_allclose(
            table[column.replace(".", "_")], expected[column], rtol=1e-6, atol=1e-8
        )
    if expected.get("term") == ["custom"]:  # Weights give one row, which R labels as a term.
        return
    if "contrast" in expected:
        expected["contrast"] = [text.replace("mean(+1)", "+1") for text in expected["contrast"]]
    for column in expected.keys() & {"hypothesis", "term", "contrast", "group", "l"}:
        assert table[column].tolist() == expected[column]
