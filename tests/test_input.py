"""Input handling: equivalent data frames give the same model, and errors name their cause."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import formulastan as fs
from formulastan import bf, brm, set_prior
from tests.models import DATA

FORMULA = "y ~ x + f + flag + n:few + (x | some)"
SMALL_DATA = DATA[["y", "x", "f", "flag", "n", "few", "some"]].assign(
    n=DATA.n * 12, few=DATA.few * 30
)


@pytest.mark.parametrize(
    "data",
    [
        SMALL_DATA.convert_dtypes(),
        SMALL_DATA.convert_dtypes(dtype_backend="pyarrow"),
        SMALL_DATA.astype({"n": "int8", "few": "int8", "some": "uint8"}),
        SMALL_DATA.astype(object),
        SMALL_DATA.astype({"some": float, "f": "category"}),
        pa.table(SMALL_DATA.astype({"f": "category"})).to_pandas(types_mapper=pd.ArrowDtype),
        SMALL_DATA.set_axis([0] * len(SMALL_DATA)),
        SMALL_DATA.assign(unused=pd.Timestamp("2024-01-01"), empty=None),
        SMALL_DATA.to_dict("list"),
        pl.from_pandas(SMALL_DATA),
        pl.from_pandas(SMALL_DATA).cast({"f": pl.Categorical}),
    ],
    ids="""
        nullable arrow int8 object floats dictionary index extras dict polars categories
    """.split(),
)
def test_equivalent_frame_types_give_same_standata(data):
    expected, actual = fs.standata(FORMULA, SMALL_DATA), fs.standata(FORMULA, data)
    assert actual.keys() == expected.keys()
    assert all(np.array_equal(actual[name], expected[name]) for name in expected)


@pytest.mark.parametrize("convert", [pd.DataFrame, pd.DataFrame.convert_dtypes, pl.from_pandas])
def test_missing_rows_are_counted_by_column(convert):
    data = SMALL_DATA.assign(
        x=SMALL_DATA.x.mask(SMALL_DATA.index < 3),
        f=SMALL_DATA.f.mask(SMALL_DATA.index.isin([2, 9])),
    )
    with pytest.warns(fs.FormulastanWarning, match=r"4 of 280 rows .* 'x' \(3\), 'f' \(2\)"):
        assert fs.standata(FORMULA, convert(data))["N"] == 276


def test_column_names_and_levels_do_not_appear_in_stan_code():
    special_levels = ['a"; target += 1; //', "*/ model {", "new\nline", "<b>é球</b>"]
    data = DATA.rename(columns={"x": "target */ x", "some": "data"}).assign(
        f=np.resize(special_levels, 280)
    )
    formula = "y ~ `target */ x` + f + s(`target */ x`, k = 4) + (1 | data) + (1 | f)"
    fit = brm(formula, data, prior=set_prior("normal(0, 1)"), chains=1, iter=20, refresh=0, seed=1)
    expected_code = fs.stancode(
        "y ~ x + f + s(x, k = 4) + (1 | some) + (1 | f)", DATA, prior=set_prior("normal(0, 1)")
    )
    assert fit.stancode() == expected_code
    assert "r_f[<b>é球</b>,Intercept]" in fit.as_draws_df()


def set_value_at_row_7(column, value):
    return DATA.assign(**{column: DATA[column].astype(object).mask(DATA.index == 7, value)})


@pytest.mark.parametrize(
    ("formula", "data", "family", "message"),
    [
        ("y ~ x", set_value_at_row_7("x", np.inf), None, "'x' is infinite: row 7"),
        (
            "y ~ x",
            set_value_at_row_7("x", "n/a"),
            None,
            "'x' mixes text and other values: row 7 has 'n/a'",
        ),
        (
            "y ~ log(z)",
            set_value_at_row_7("z", 0),
            None,
            r"log\(z\) is infinite or undefined: row 7",
        ),
        (
            "count ~ x",
            set_value_at_row_7("count", -1),
            "poisson",
            "'count' must hold whole .* row 7",
        ),
        (
            "count ~ x",
            set_value_at_row_7("count", 0.5),
            "poisson",
            "'count' must hold whole .* row 7",
        ),
        (
            "yes ~ x",
            set_value_at_row_7("yes", 2),
            "bernoulli",
            "'yes' must take exactly two values: row 7",
        ),
        (
            "k | trials(n) ~ x",
            set_value_at_row_7("k", 99),
            "binomial",
            "'k' is above its trials.* row 7",
        ),
        (
            "rank ~ x",
            set_value_at_row_7("rank", 0),
            "cumulative",
            "'rank' must hold whole .* row 7",
        ),
        (
            "y | weights(w) ~ x",
            set_value_at_row_7("w", -1),
            None,
            "'w' must not be negative: row 7",
        ),
        ("f ~ x", DATA, "cumulative", "'f' has no order: row 0"),
        ("f ~ x", DATA, None, "'f' must hold numbers.* row 0"),
        ("y ~ f", DATA.assign(f="a"), None, "'f' has one level: every row has 'a', from row 0"),
        ("y ~ (1 | f)", DATA.assign(f="a"), None, "'f' has one level"),
        ("y ~ x", DATA[:0], None, "no rows"),
        ("y ~ x", DATA.assign(x=np.nan), None, "Every row has a missing value"),
        ("y ~ x", DATA.assign(x=pd.Timestamp(2024, 1, 1, 9)), None, "'x' holds times of day"),
        ("y ~ x", DATA.rename(columns={"z": "x"}), None, "2 columns named 'x'"),
        ("y ~ x", [1, 2], None, "not list"),
        ("y ~ s(few)", DATA, None, r"s\(few\): .*distinct"),
    ],
)
def test_invalid_data_error_names_column_and_row(formula, data, family, message):
    with pytest.raises(fs.DataError, match=message):
        brm(formula, data, family)


def test_unknown_column_error_has_caret_and_suggestion():
    with pytest.raises(fs.FormulastanError) as raised:
        brm(bf("y ~ x", "sigma ~ x + (x || somme)"), DATA)
    assert str(raised.value).splitlines() == [
        "The data has no column 'somme'.",
        "    sigma ~ x + (x || somme)",
        "                      ^^^^^",
        "Did you mean 'some'?",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"formula": "y ~ x +"}, "ends too early"),
        ({"formula": "y ~ (x"}, "never closed"),
        ({"formula": "y + x"}, "one '~'"),
        ({"formula": "y ~ lgo(z)"}, "Did you mean 'log'"),
        ({"formula": "y ~ __import__('os')"}, "Unexpected '_'"),
        ({"formula": "y ~ x:s(z)"}, "cannot be part of an interaction"),
        ({"formula": "y ~ (1 | few) + (x | few)"}, "'Intercept' already varies over 'few'"),
        ({"formula": bf("y ~ (1 | p | few)", "sigma ~ (1 | p | some)")}, "differ in group"),
        ({"formula": bf("y ~ x", sgima="~ x")}, "Did you mean 'sigma'"),
        ({"formula": bf("y ~ x", sigma=-1)}, "sigma must lie"),
        ({"formula": "k ~ x", "family": "binomial"}, "needs the number of trials"),
        ({"formula": "rank ~ 0 + x", "family": "cumulative"}, "cannot omit its intercept"),
        ({"family": "gausian"}, "Did you mean 'gaussian'"),
        ({"chain": 2}, "Did you mean 'chains'"),
        ({"control": {"adapt_detla": 0.9}}, "Did you mean 'adapt_delta'"),
        ({"control": {"adapt_delta": 1.5}}, "adapt_delta must be"),
        ({"iter": 100, "warmup": 100}, "includes warmup"),
        ({"contrasts": {"ff": "sum"}}, "Did you mean 'f'"),
        ({"contrasts": {"f": [[1], [2]]}}, "a row for each of its levels"),
        ({"init": {"bb": [0]}}, "Did you mean 'b'"),
        ({"prior": set_prior("normal(0, 1)", coef="fbb")}, "Did you mean 'fb'"),
        ({"prior": set_prior("normal(0, 1)", class_="sigam")}, "Did you mean 'sigma'"),
        ({"prior": set_prior("nromal(0, 1)")}, "Did you mean 'normal'"),
        ({"prior": set_prior("normal(0, -1)")}, "out of range"),
        ({"prior": set_prior("normal(0)")}, r"written normal\(mu, sigma\)"),
        ({"prior": set_prior("normal(0, 1); target += 1")}, "Unexpected ';'"),
        ({"prior": set_prior("uniform(-2, -1)", class_="sigma")}, "no probability"),
        ({"prior": [set_prior("normal(0, 1)")] * 2}, "two priors"),
        ({"sample_prior": "only"}, "is flat"),
        ({"formula": "y ~ " + "(" * 5000 + "x" + ")" * 5000}, "nested more than 100"),
        (
            {"formula": f"y ~ ({' + '.join(f'x{k}' for k in range(30))})^20"},
            "more than 5,000 terms",
        ),
        ({"formula": "y ~ factor(x):factor(z)"}, "The limit is 5,000"),
        ({"formula": "y ~ s(x, k = 1e9)"}, "2,000"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(fs.FormulastanError, match=message):
        brm(**{"formula": "y ~ x + f", "data": DATA, **arguments})


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"formula": "y ~ te(x, z)"}, "te"),
        ({"formula": "y ~ s(x, id = 1)"}, "id"),
        ({"formula": "y ~ s(x, bs = 'ds')"}, "ds"),
        ({"prior": set_prior("lasso(1)")}, "lasso"),
        ({"algorithm": "pathfinder"}, "pathfinder"),
        ({"opencl": 1}, "opencl"),
    ],
)
def test_unsupported_brms_feature_is_named_in_error(arguments, name):
    with pytest.raises(fs.UnsupportedError, match=name):
        brm(**{"formula": "y ~ x", "data": DATA, **arguments})


def test_long_sum_does_not_exceed_nesting_limit():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 1201))).add_prefix("x")
    assert fs.standata("x0 ~ " + " + ".join(data.columns[1:]), data)["K"] == 1200
