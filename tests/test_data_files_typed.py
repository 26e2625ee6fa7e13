"""`read_data` on formats that store their own types."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

from formulastan import ArgumentError, DataError, read_data, standata

FIXTURES = Path(__file__).parent / "fixtures"
pytestmark = pytest.mark.filterwarnings("error")


def list_values(column):
    """Return the values of `column`, with None for missing ones."""
    return column.astype(object).where(column.notna(), None).tolist()


@pytest.fixture(params=["dta", "sav"])
def read_labelled(request, tmp_path):
    def read_labelled(codes, labels, **options):
        """Read a Stata or SPSS file with the columns y and x, where x holds labelled `codes`."""
        frame = pd.DataFrame({"y": np.arange(len(codes)) + 0.5, "x": codes})
        path = tmp_path / f"a.{request.param}"
        write_file = getattr(pyreadstat, f"write_{request.param}")
        write_file(frame, path, variable_value_labels={"x": labels})
        return read_data(path, **options)

    return read_labelled


@pytest.mark.parametrize("suffix", "xlsx parquet feather rds RData dta sav sas7bdat xpt".split())
def test_corrupt_or_absent_file_is_rejected(tmp_path, suffix):
    with pytest.raises(DataError, match="No such file"):
        read_data(path := tmp_path / f"a.{suffix}")
    path.write_text("x,y\n1,2\n")
    with pytest.raises(DataError, match="damaged"):
        read_data(path)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_arrow_formats_keep_types_and_check_levels(tmp_path, suffix):
    factor = pd.Categorical(["b", "a", "b"], ["b", "a"])
    expected = pd.DataFrame({"y": [1.5, 2, 4], "f": factor, "g": ["1", "2", None]})
    getattr(expected, f"to_{suffix}")(path := tmp_path / f"a.{suffix}")
    assert_frame_equal(read_data(path), expected)
    with pytest.raises(ArgumentError, match="`skip` does not apply"):
        read_data(path, skip=0)
    getattr(expected.assign(g=["a", "a ", "a"]), f"to_{suffix}")(path)
    with pytest.raises(DataError, match="both 'a' and 'a ', in row 2"):
        standata("y ~ g", read_data(path))


@pytest.mark.parametrize(
    ("suffix", "writer"), [("dta", "dta"), ("sav", "sav"), ("por", "por"), ("xpt", "xport")]
)
def test_statistical_formats_keep_dates_and_missing_values(tmp_path, suffix, writer):
    days = [datetime.date(1970, 1, 11), None, datetime.date(1970, 1, 3)]
    frame = pd.DataFrame({"Y": [1.5, np.nan, 3], "G": ["007", "", "b"], "DAY": days})
    getattr(pyreadstat, f"write_{writer}")(frame, path := tmp_path / f"a.{suffix}")
    actual = read_data(path)
    assert list_values(actual["Y"]) == [1.5, None, 3]
    assert list_values(actual["G"]) == ["007", None, "b"]
    assert standata("Y ~ 0 + DAY", actual.dropna())["X"].ravel().tolist() == [10, 2]


@pytest.mark.parametrize(("suffix", "writer"), [("parquet", "parquet"), ("feather", "ipc")])
def test_polars_enum_is_an_unordered_factor(tmp_path, suffix, writer):
    frame = pl.DataFrame({"g": pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"]))})
    getattr(frame, f"write_{writer}")(path := tmp_path / f"a.{suffix}")
    factor = read_data(path)["g"].cat
    assert (factor.categories.tolist(), factor.ordered) == (["b", "a"], False)


def test_sas_data_set():
    frame = read_data(FIXTURES / "table.sas7bdat")
    assert [list_values(frame[name]) for name in frame] == [[1.5, None], ["a", None]]


def test_value_labels_become_levels_in_code_order(read_labelled):
    labels = {1: "low", 2: "mid", 3: "high", 9: "refused"}
    column = read_labelled([3, 1, np.nan, 9], labels, missing="refused")["x"]
    assert column.dtype == pd.CategoricalDtype(["low", "mid", "high"])
    assert column.cat.categories.tolist() == ["low", "mid", "high"]
    assert list_values(column) == ["high", "low", None, None]
    assert read_labelled([3, 1], labels, numeric="x")["x"].tolist() == [3, 1]


def test_codes_that_share_a_label_stay_distinct(read_labelled):
    frame = read_labelled([1, 2, 3], {1: "other", 2: "other", 3: "c"})
    assert frame["x"].tolist() == ["other (1)", "other (2)", "c"]


def test_partly_labelled_column_is_ambiguous(read_labelled):
    codes, labels = [34, 99, 51], {99: "refused"}
    with pytest.raises(DataError, match="99 in row 2 means 'refused', and 34 has no label"):
        standata("y ~ x", read_labelled(codes, labels))
    for marker in ("refused", "99"):
        assert list_values(read_labelled(codes, labels, missing=marker)["x"]) == [34, None, 51]
    assert read_labelled(codes, labels, numeric="x")["x"].tolist() == codes
    assert read_labelled(codes, labels, text="x")["x"].tolist() == ["34", "refused", "51"]
    assert read_labelled([34, 51], labels)["x"].tolist() == [34, 51]


def test_scale_with_labelled_ends_is_numeric(read_labelled):
    assert read_labelled([1, 2, 4, 5], {1: "never", 5: "always"})["x"].tolist() == [1, 2, 4, 5]


def test_spss_user_missing_values_and_ordinal_measure(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"age": [30, 99, 97, 41], "q": [1, 2, 9, 1], "g": ["a", "?", "b", "a"]}),
        path := tmp_path / "a.sav",
        variable_value_labels={"age": {99: "refused"}, "q": {1: "no", 2: "yes", 9: "unsure"}},
        missing_ranges={"age": [{"lo": 97, "hi": 99}], "q": [9], "g": ["?"]},
        variable_measure={"q": "ordinal"},
    )
    frame = read_data(path)
    assert list_values(frame["age"]) == [30, None, None, 41]
    assert list_values(frame["g"]) == ["a", None, "b", "a"]
    assert list_values(frame["q"]) == ["no", "yes", None, "no"]
    assert frame["q"].dtype == pd.CategoricalDtype(["no", "yes"], ordered=True)


def test_stata_tagged_missing_values(tmp_path):
    pyreadstat.write_dta(
        pd.DataFrame({"q": [1, "a", 2]}),
        path := tmp_path / "a.dta",
        variable_value_labels={"q": {1: "no", 2: "yes", "a": "refused"}},
        missing_user_values={"q": ["a"]},
    )
    column = read_data(path)["q"]
    assert list_values(column) == ["no", None, "yes"]
    assert column.cat.categories.tolist() == ["no", "yes"]


def test_rds_keeps_factors_and_missing_values():
    frame = read_data(FIXTURES / "tibble.rds")
    assert frame["dose"].dtype == pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
    assert frame["arm"].cat.categories.tolist() == ["b", "a"]
    assert frame.iloc[0].tolist()[:-1] == [1.5, 1, True, "Zürich", "low", "b"]
    assert frame.isna().sum().tolist() == [1, 1, 1, 1, 1, 0, 0]
    assert standata("day ~ arm", frame)["Y"].tolist() == [1, 2, 3]


def test_rds_matrix_and_classed_columns():
    frame = read_data(FIXTURES / "columns.rds")
    assert {name: list_values(frame[name]) for name in frame} == {
        "town": ["Zürich", "a", "b"],
        "gap": ["a", "NA", "b"],
        "z": [-1, 0, 1],
        "m.a": [1, 2, 3],
        "m.b": [4, None, 6],
        "u.1": [0.5, 1, 1.5],
        "u.2": [2, 2.5, 3],
        "long": [1, 3_000_000_000, None],
        "coded": [1, 2, 1],
    }


def test_rds_dates_and_deferred_strings():
    frame = read_data(FIXTURES / "attributes.rds")
    assert list_values(frame["day"]) == [pd.Timestamp("2020-01-01"), None, pd.Timestamp("1960-03")]
    assert str(frame["time"][0]) == "2020-01-01 12:30:00+01:00"
    assert list_values(frame["site"]) == ["1", "2", None]
    assert list_values(frame["ratio"]) == ["0.3", None, "2"]
    assert list_values(frame["spss"]) == [1, None, None]
    # R's as.numeric() of these columns.
    assert standata("day ~ 1", frame.iloc[[0, 2]])["Y"].tolist() == [18262, -3593]
    assert standata("time ~ 1", frame.iloc[:2])["Y"].tolist() == [1577878200, 1593554400]


def test_rds_contrasts_are_applied():
    frame = read_data(FIXTURES / "attributes.rds")
    design_matrix = standata("y ~ 0 + Intercept + custom", frame)["X"]
    assert design_matrix[:, -2:].tolist() == [[0, -2], [-1, 1], [1, 1]]


def test_rds_contrasts_survive_combining_frames():
    frame, other = (read_data(FIXTURES / "attributes.rds") for _ in range(2))
    expected = {
        "named": {"1": {"a": -1, "b": 1, "c": 0}, "2": {"a": -1, "b": -1, "c": 2}},
        "custom": {"first": {"c": 1, "b": -1, "a": 0}, "second": {"c": 1, "b": 1, "a": -2}},
    }
    for combined in (frame, pd.concat([frame, other]), frame.merge(other, on="y")):
        assert combined.attrs == {"contrasts": expected}
    assert read_data(FIXTURES / "contrasts.rds").attrs["contrasts"] == {
        "f": {"1": {"a": 1, "b": -1}}
    }


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("list.rds", "not a data frame"),
        ("posixlt.rds", "'time' is a named list or a POSIXlt"),
        ("twice.rds", "several columns are named 'x'"),
        ("two_frames.RData", "data frames 'first', 'second'"),
    ],
)
def test_r_file_without_one_valid_frame_is_rejected(name, message):
    with pytest.raises(DataError, match=message):
        read_data(FIXTURES / name)


def test_rdata_frame_is_selected_among_other_objects():
    assert read_data(FIXTURES / "one_frame.RData")["x"].tolist() == [1, 2]
    assert read_data(FIXTURES / "two_frames.RData", sheet="second")["y"].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("codes", "labels"),
    [(range(-1, 8), {-1: "sin respuesta", 7: "daily"}), (range(1, 10), {1: "never", 9: "Refused"})],
)
def test_nonresponse_code_is_not_the_end_of_a_scale(read_labelled, codes, labels):
    with pytest.raises(DataError, match="partly labelled"):
        standata("y ~ x", read_labelled(list(codes), labels))
