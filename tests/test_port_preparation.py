"""Data preparation in ported scripts, compared with R's results for the same statements."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from formulastan import FormulastanError, run_r

R_RESULTS = json.loads((Path(__file__).parent / "fixtures" / "preparation.json").read_text())


@pytest.mark.parametrize("code", R_RESULTS["tables"])
def test_prepared_table_matches_r(code):
    table, expected = run_r(f"{R_RESULTS['setup']}\n{code}")["d"], R_RESULTS["tables"][code]
    assert list(table) == list(expected)
    for name, column in expected.items():
        values = [None if pd.isna(value) else value for value in table[name].tolist()]
        assert values == pytest.approx(column["values"]), name
        assert [isinstance(value, bool) for value in values] == [
            isinstance(value, bool) for value in column["values"]
        ]
        is_factor = table[name].dtype == "category"
        assert (list(table[name].cat.categories) if is_factor else None) == column["levels"]
        assert (is_factor and table[name].cat.ordered) == column["ordered"]


@pytest.mark.parametrize("case", R_RESULTS["designs"], ids=lambda case: case["code"][38:60])
def test_design_matrix_with_contrasts_matches_r(case):
    code = case["code"].replace("s <- make_standata(n ~ f, e)", "fit <- brm(n ~ f, e, empty = T)")
    fit = run_r(f"{R_RESULTS['setup']}\n{code}")["fit"]
    names = [f"b_{name}" for name in case["names"]]
    unit_draws = pd.DataFrame(np.eye(3), columns=names).assign(sigma=1.0)
    assert pytest.approx(np.array(case["X"])) == fit.with_draws(unit_draws).posterior_epred().T


def test_rows_align_by_position_and_input_is_not_mutated():
    a = pd.DataFrame({"x": [1.0, 2.0, 3.0]}, index=[2, 1, 0])
    b = pd.DataFrame({"x": [10.0, 20.0, 30.0]})
    result = run_r("a$sum <- a$x + b$x; a$copy <- b$x", {"a": a, "b": b})["a"]
    assert result["sum"].tolist() == [11, 22, 33]
    assert result["copy"].tolist() == [10, 20, 30]
    assert list(a) == ["x"]


def test_read_csv_column_names_match_r(tmp_path):
    (tmp_path / "d.csv").write_text("body mass,2nd,g\n1,2,b\n3,4,a\n")
    script = "a <- read.csv(path, stringsAsFactors = TRUE); b <- readr::read_csv(path)"
    tables = run_r(script, {"path": str(tmp_path / "d.csv")})
    assert list(tables["a"]) == ["body.mass", "X2nd", "g"]
    assert list(tables["a"].g.cat.categories) == ["a", "b"]
    assert list(tables["b"]) == ["body mass", "2nd", "g"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("d$z <- 1:4", "4 values were given where 6 are needed"),
        ("d$f[1] <- 'new'", "'new' is not a known level"),
        ("d <- filter(d, nothing > 1)", "no column or element 'nothing'"),
        ("d <- cbind(d, d)", "two columns 'x'"),
        ("d <- cbind(d, rev(d$x))", "Only tables"),
        ("d <- pivot_longer(d, x, names_to = 'g')", "two columns 'g'"),
        ("d <- pivot_longer(d, starts_with('q'))", "No column is selected"),
        ("d[1, 1, 1]", "has two dimensions"),
        ("d$z <- d$f > 'lo'", "only with == and !="),
    ],
)
def test_invalid_operation_raises_with_line_number(code, message):
    with pytest.raises(FormulastanError, match=f"(?s){message}.*line 8"):
        run_r(f"{R_RESULTS['setup']}\n{code}")
