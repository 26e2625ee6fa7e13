"""`read_data` on delimited text and workbooks."""

import bz2
import csv
import datetime
import gzip
import lzma
import pickle
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

from formulastan import ArgumentError, DataError, FormulastanWarning, read_data, standata

CLEAN = "y,n,g,ok\n1.5,1200,Zürich,TRUE\n-0.25,3,None,FALSE\nNA,4,null,TRUE\n"
EXPECTED = pd.DataFrame(
    {
        "y": [1.5, -0.25, np.nan],
        "n": [1200, 3, 4],
        "g": ["Zürich", "None", "null"],
        "ok": [True, False, True],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
WRITE_TABLE = (
    '"y" "n" "g" "ok"\n"1" 1.5 1200 "Zürich" TRUE\n"2" -0.25 3 "None" FALSE\n"4" NA 4 "null" TRUE\n'
)


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data(tmp_path / name, **options)

    return read_content


@pytest.fixture
def read_cells(read_content):
    def read_cells(cells, name="x", separator=";", **options):
        """Read a table with the columns y and `name`, where `name` holds `cells`."""
        rows = [f"{index * index}.5{separator}{cell}\n" for index, cell in enumerate(cells)]
        return read_content(f"y{separator}{name}\n{''.join(rows)}", **options)

    return read_cells


@pytest.fixture
def read_sheet(tmp_path):
    def read_sheet(cells, **options):
        """Read a workbook with the columns y and x, where x holds `cells`."""
        workbook = openpyxl.Workbook()
        for row in [["y", "x"], *((index * index + 0.5, cell) for index, cell in enumerate(cells))]:
            workbook.active.append(row)
        workbook.save(tmp_path / "a.xlsx")
        return read_data(tmp_path / "a.xlsx", **options)

    return read_sheet


VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "   "),
    "aligned with margins": " " + CLEAN.replace(",", "  ").replace("\n", " \n "),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200,0"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u00a0200"),
    "thousands commas": CLEAN.replace("1200", '"1,200.0"'),
    "sep line": "sep=;\n" + EUROPEAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n \n,,,\n"),
    "blank line below the header": CLEAN.replace("\n", "\n\n", 1),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces around quotes": CLEAN.replace("None", ' "None" '),
    "boolean case": CLEAN.replace("TRUE", "true", 1).replace("FALSE", "False"),
    "other missing marker": CLEAN.replace("NA", "#N/A"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "combining accent": CLEAN.replace("ü", "u\u0308"),
    "write.table": WRITE_TABLE,
    "write.table with commas": WRITE_TABLE.replace(" ", ","),
    "write.table with blanks": WRITE_TABLE.replace(" ", "\t").replace("NA", ""),
    "write.csv": '"",' + WRITE_TABLE.replace(" ", ","),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_variant_equals_clean_file(read_content, content):
    assert_frame_equal(read_content(content), EXPECTED)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('g\ty\n"Big" one\t2.5\nc\t3.5\n', ['"Big" one', "c"]),
        ('g\ty\n"open\t2.5\n5" nail\t3.5\n', ['"open', '5" nail']),
        ('g,y\n"a, b" ,1.5\n "c ""d""",2.5\n', ["a, b", 'c "d"']),
        ('g,y\n"a\n\nb",1.5\nc,2.5\n', ["a\n\nb", "c"]),
        ('"g" "y"\n"a \\"b\\" c" 1.5\n"d" 2.5\n', ['a "b" c', "d"]),
        ("g,y\n" + "w" * 140_000 + ",1.5\n\nb,2.5\n", ["w" * 140_000, "b"]),
    ],
    ids=["leading quote", "unpaired", "padded", "multi-line", "backslash", "long cell"],
)
def test_quotes_and_long_cells_are_preserved(read_content, content, expected):
    assert read_content(content)["g"].tolist() == expected


@pytest.mark.parametrize("seed", range(6))
def test_random_text_round_trips_through_both_tokenizers(read_content, seed):
    rng = np.random.default_rng(seed)
    alphabet = [*"ab,;\t\"'é\\ ", "\n" if seed % 2 else "c"]
    cells = [[f"a{''.join(rng.choice(alphabet, 4))}z" for _ in range(3)] for _ in range(20)]
    expected = pd.DataFrame(cells, columns=["a", "b", "c"])
    separator = ",;\t"[seed % 3]
    content = expected.to_csv(sep=separator, index=False, quoting=seed // 3 * csv.QUOTE_ALL)
    for suffix in ["", " \n"]:  # A ragged last line rules out the Arrow tokenizer.
        actual = read_content(content + suffix, text=list(expected), separator=separator)
        assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("Trial 3\n\n" + CLEAN, list(EXPECTED)),
        ("Trial,,,\n" + CLEAN, list(EXPECTED)),
        ("Saved,2024-01-02\nRows,3\n" + CLEAN, list(EXPECTED)),
        ("Growth study, spring\n\nx,y\n1,2.5\n2,3.5\n3,4.1\n", ["x", "y"]),
        ("Study,Growth\nOperator,Ann\n\nx,y\n1,2.5\n2,3.5\n3,4.1\n", ["x", "y"]),
        ("# Exported, then edited\nx,y\n1,2.5\n2,3.5\n3,4.1\n", ["x", "y"]),
        ("Heights\n\ny\n1.5\n2.5\n3.1\n", ["y"]),
        ('Title\n"g","y"\n"a",1.5\n"b",2.5\n"c",3.1\n', ["g", "y"]),
        ("GDP,Source: WB,\ncountry,2019,2020\na,1,2\nb,3,4\nc,5,7\n", ["country", "2019", "2020"]),
    ],
)
def test_title_is_skipped_with_a_warning(read_content, content, names):
    with pytest.warns(FormulastanWarning, match="lines above it were skipped"):
        frame = read_content(content)
    assert (list(frame), len(frame)) == (names, 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("id,1,2\na,5,4\nb,7,9\n", ["id", "1", "2"]),
        ("country,2020-01-01\na,5\nb,7\n", ["country", "2020-01-01"]),
        ("y,,x\n1,2,3\n4,5,7\n", ["y", "V2", "x"]),
        ("g,h\na,b\nc,d\n", ["g", "h"]),
        ("g,y\na,NA\nb,2\n", ["g", "y"]),
        ("g,start,end\na,2019,2020\nb,2018,2021\n", ["g", "start", "end"]),
    ],
)
def test_first_line_is_the_header(read_content, content, names):
    frame = read_content(content)
    assert (list(frame), len(frame)) == (names, 2)


@pytest.mark.parametrize(
    ("preamble", "line"),
    [("Growth study, spring\n", 2), ("Study,Growth\nYear,2024\n\n", 4), ("a,b\n1,2\n\n", 4)],
)
def test_ambiguous_header_names_both_lines(read_content, preamble, line):
    content = preamble + "x,y\n1,2.5\n2,3.5\n3,4.1\n"
    with pytest.raises(DataError, match=f"header is ambiguous: it may be line 1, .* line {line},"):
        read_content(content)
    assert read_content(content, skip=line - 1)["y"].tolist() == [2.5, 3.5, 4.1]


@pytest.mark.parametrize(("suffix", "module"), [("GZ", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(read_content, suffix, module):
    frame = read_content(module.compress(EUROPEAN.encode()), f"a.CSV.{suffix}")
    assert_frame_equal(frame, EXPECTED)


def test_zip_must_hold_one_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
    assert_frame_equal(read_data(path), EXPECTED)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(DataError, match="must hold one file"):
        read_data(path)


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (CLEAN.encode("utf-16"), "utf-16", {"encoding": "utf-16"}),
        (CLEAN.encode("cp1252"), "line 2 is not utf-8", {"encoding": "windows-1252"}),
        (CLEAN + "Total,1207,,\n", "line 5 looks like totals", {"skip_footer": 1}),
        (CLEAN + ",1207,,\n", "line 5 looks like totals", {"skip_footer": 1}),
        (CLEAN + "Source: a survey\n", "line 5 has 1", {"skip_footer": 1}),
    ],
)
def test_error_names_the_cause_and_the_option(read_content, content, message, options):
    with pytest.raises(DataError, match=message) as caught:
        read_content(content)
    assert all(f"`{name}`" in caught.value.hint for name in options)
    assert_frame_equal(read_content(content, **options), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("y,x\n", "no rows"),
        ("y,x\n1,2\n3,4\n5,1\n9,7\n", "line 5 looks like totals"),
        ("1,2\n3,4\n", "no header"),
        ("a,1.5\nb,2.5\nc,3.5\n", "no header"),
        ("y,x\n1,5,3\n2,7,4\n", "line 2 has 3"),
        ("y\n1,5\n2,7\n", "line 2 has 2"),
        ("y,x,note\n1,2,\n1,5,3,\n4,5,\n", "line 3 has 4"),
        ('y,g\n1,"a\nb"\n\n2,"c\n3,d\n', "line 5 has an unclosed quote"),
    ],
)
def test_malformed_table_is_rejected(read_content, content, message):
    with pytest.raises(DataError, match=message):
        read_content(content)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2", "see note"], "'see note' in line 4 is not a number"),
        (["<LOD", "<LOD", "0.3"], "'<LOD' in line 2"),
        (["0.5", "1,5", "2.5"], "'1,5' in line 3 has another decimal mark"),
        (["$1", "$2", "$3"], "'\\$1' in line 2"),
        (["1%", "2%", "3%"], "'1%' in line 2"),
        (["1 kg", "2 kg", "3 kg"], "'1 kg' in line 2"),
        (["1.234", "2.345", "12"], "either a decimal mark or a thousands separator"),
        (["1,234", "2,345", "12"], "either a decimal mark or a thousands separator"),
        (["north", "North", "north"], "both 'north' and 'North', in line 3"),
        (["a b", "a b", "a\u200b  b."], "both 'a b' and"),
    ],
)
def test_ambiguous_column_fails_only_in_a_model_that_reads_it(read_cells, cells, message):
    frame = read_cells(cells)
    assert standata("y ~ 1", frame)["N"] == 3
    with pytest.raises(DataError, match=message):
        standata("y ~ z", pickle.loads(pickle.dumps(frame)).rename(columns={"x": "z"}))
    assert read_cells(cells, text="x")["x"].tolist() == cells
    assert standata("y ~ (1 | x)", read_cells(cells, text="x"))["N"] == 3


@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize("cells", [["1.250", "2.375"], ["1,250", "2,375"], ["0,5", "1.200"]])
def test_other_columns_do_not_change_a_value(read_content, separator, cells):
    def read_with(other):
        frame = pd.DataFrame({"x": cells, "other": other})
        return read_content(frame.to_csv(sep=separator, index=False))["x"]

    # Between tabs, 1,2 is a number, which makes 1.250 an error. Another test covers that.
    code_lists = [] if separator == "\t" else [["1,2", "1,3"]]
    for other in (*code_lists, ["0.5", "1.5"], ["1.2", "1.10"]):
        assert_series_equal(read_with(other), read_with(["a", "b"]))


def test_multiple_choice_column_is_neither_a_number_nor_evidence(read_content):
    frame = read_content('rt,choices\n1.250,"1,2"\n2.375,"1,3"\n1.125,2\n')
    assert frame["rt"].tolist() == [1.25, 2.375, 1.125]
    with pytest.raises(DataError, match=r"'1,2' in line 2 may be .* a list of codes"):
        standata("rt ~ choices", frame)


def test_point_is_ambiguous_beside_decimal_commas(read_content):
    content = "y\tn\n0,5\t1.200\n2,25\t3.450\n"
    with pytest.raises(DataError, match=r"'1\.200' in line 2 may have either"):
        standata("y ~ n", read_content(content))
    assert read_content(content, decimal=",")["n"].tolist() == [1200, 3450]


def test_quoted_numbers_that_would_merge_are_ambiguous(read_cells):
    cells = ['"1.1"', '"1.10"', '"1.2"']
    with pytest.raises(DataError, match=r"both '1\.1' and '1\.10', in line 3"):
        standata("y ~ x", read_cells(cells))
    assert read_cells(cells, text="x")["x"].tolist() == ["1.1", "1.10", "1.2"]
    assert read_cells(cells, numeric="x")["x"].tolist() == [1.1, 1.1, 1.2]
    assert read_cells(cells[1:])["x"].tolist() == [1.1, 1.2]


def test_options_resolve_ambiguities(read_content):
    assert read_content("x;n\n1.234;1\n", decimal=",")["x"].tolist() == [1234]
    assert read_content("x;n\n1.234;1\n", decimal=".")["x"].tolist() == [1.234]
    frame = read_content("x,region\n-99,NA\n2,EU\n", missing="-99", not_missing="NA")
    assert frame["x"].isna().tolist() == [True, False]
    assert frame["region"].tolist() == ["NA", "EU"]
    assert read_content("g,y\nNA,1\n?,2\na,3\n", missing="?")["g"].count() == 1
    assert list(read_content("2020,2021\n1,2\n", skip=0)) == ["2020", "2021"]
    assert len(read_content("g,y\na,1\nb,2\nmean,3\n", skip_footer=0)) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": "OK"}, "Did you mean 'ok'"),
        ({"text": "y", "numeric": "y"}, "both list 'y'"),
        ({"sheet": "a"}, "`sheet` does not apply"),
        ({"separator": "ab"}, "`separator` must be one character"),
        ({"encoding": "klingon"}, "`encoding` must name"),
    ],
)
def test_invalid_option_is_rejected(read_content, options, message):
    with pytest.raises(ArgumentError, match=message):
        read_content(CLEAN, **options)


def test_text_is_not_converted(read_content, read_cells):
    assert standata("y ~ x", read_cells(["0.5mg", "1.5mg", "0.5mg", "1.5mg"]))["N"] == 4
    frame = read_content(
        "sex,id,band,version\nF,9007199254740993,18-25,1.2.10\nF,9007199254740992,26-35,1.3.11\n"
    )
    assert frame.iloc[0].tolist() == ["F", "9007199254740993", "18-25", "1.2.10"]
    assert read_content('"","y"\n"Mazda",1\n"Fiat",2\n').index.tolist() == ["Mazda", "Fiat"]
    assert read_content('"x" "y"\n"Mazda" 1 2\n"Fiat" 3 5\n').index.tolist() == ["Mazda", "Fiat"]


def test_duplicate_names_fail_only_in_a_model_that_reads_them(read_content):
    frame = read_content("y,x,x\n1,2,3\n4,5,7\n")
    assert standata("y ~ 1", frame)["N"] == 2
    with pytest.raises(DataError, match="2 columns named 'x'"):
        standata("y ~ x", frame)


@pytest.mark.parametrize(
    ("separator", "decimal"), [(",", "."), (";", ","), ("\t", ","), (";", ".")]
)
def test_random_numbers_round_trip_exactly(read_content, separator, decimal):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(80, 3)) * 10.0 ** rng.integers(-20, 20, (80, 3))
    expected = pd.DataFrame(values, columns=["a", "b", "c"])
    actual = read_content(expected.to_csv(sep=separator, decimal=decimal))
    assert_frame_equal(actual, expected, check_exact=True)


def test_stray_cell_far_below_the_header_is_found(read_cells):
    with pytest.raises(DataError, match="'see note' in line 302 is not a number"):
        standata("y ~ x", read_cells([*range(300), "see note", 7]))


def test_workbook_sheets(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [list(EXPECTED), [], *EXPECTED.astype(object).fillna("NA").to_numpy().tolist()]:
        workbook.active.append([None, *row])
    workbook.create_sheet("empty")
    workbook.save(path := tmp_path / "a.XLSX")
    assert_frame_equal(read_data(path), EXPECTED)

    other = workbook.create_sheet("other")
    for row in [["day", "y"], [datetime.date(2024, 1, 2), 1.234]]:
        other.append(row)
    workbook.save(path)
    with pytest.raises(DataError, match="sheets 'Sheet', 'other'"):
        read_data(path)
    assert read_data(path, sheet="other").iloc[0].tolist() == ["2024-01-02", 1.234]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "cells", [["1.1", "1.10", "1.2"], ["007", "008", "12"], ["01", 2, 3], ["1.1", "1.10", "2a"]]
)
def test_workbook_codes_stay_text(read_sheet, cells):
    frame = read_sheet(cells)
    assert frame["x"].tolist() == list(map(str, cells))
    assert standata("y ~ 0 + x", frame)["X"].shape == (3, 3)


def test_workbook_numbers_stored_as_text_are_reported(read_sheet):
    with pytest.warns(FormulastanWarning, match="'x' holds numbers that are stored as text"):
        assert read_sheet(["1", "2", "30"])["x"].tolist() == ["1", "2", "30"]
    with pytest.raises(DataError, match=r"stored as text: '1\.5' in line 2"):
        standata("y ~ x", read_sheet(["1.5", "2.25"]))
    assert read_sheet(["1.5", "2.25"], numeric="x")["x"].tolist() == [1.5, 2.25]
    assert read_sheet([1.5, "2.25", 3])["x"].tolist() == [1.5, 2.25, 3]


def test_workbook_error_cell_is_missing(read_sheet):
    assert read_sheet([2, "#DIV/0!"])["x"].isna().tolist() == [False, True]


def test_cell_merged_over_rows_applies_to_each(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [[], [None, "g", "y"], [None, "a", 1], [None, None, 2], [None, "b", 3]]:
        workbook.active.append(row)
    workbook.active.merge_cells("B3:B4")
    workbook.save(path := tmp_path / "a.xlsx")
    assert read_data(path)["g"].tolist() == ["a", "a", "b"]


@pytest.mark.parametrize(
    "cells",
    [
        ["31/01/2024", "01/02/2024", "31/1/2024"],
        ["1/31/24", "2/1/24", "2024-01-31"],
        ["31.01.24", "01.02.24", "31.1.24"],
        ["01.31.2024", "02.01.2024", "2024.01.31"],
        ["31-01-24", "01-02-24", "2024/1/31"],
        ["1/31/2024 0:00", "2/1/2024 12:00:00 AM", "2024-01-31T00:00:00.000Z"],
        ["31JAN2024", "01FEB2024:00:00:00", "31-Jan-24"],
        ["Wed, 31 Jan 2024", "February 1st, 2024", "Jan. 31 2024"],
        ["2024-01-31", "45323", "2024-01-31 00:00:00"],
        ["2024-01-31", "2024-02-01", "20240131"],
    ],
)
def test_date_spellings_are_normalized(read_cells, cells):
    assert read_cells(cells)["x"].tolist() == ["2024-01-31", "2024-02-01", "2024-01-31"]
    assert read_cells(cells, dates="text", text="x")["x"].tolist() == cells


def test_times_and_words_among_dates_are_kept(read_cells):
    cells = ["1/31/2024 2:05 PM", "2024-01-31T14:05", "unknown", "2/1/2024"]
    expected = ["2024-01-31 14:05:00", "2024-01-31 14:05:00", "unknown", "2024-02-01"]
    assert read_cells(cells)["x"].tolist() == expected
    assert read_cells(cells, dates="text")["x"].tolist() == cells


@pytest.mark.parametrize(
    ("name", "cells", "message", "options", "expected"),
    [
        ("x", ["01/01/2024", "01/02/2024"], "line 3 may be 2024-02-01 or 2024-01-02",
         {"dates": "month-first"}, ["2024-01-01", "2024-01-02"]),
        ("x", ["24/01/15", "24/02/20"], "may be 2015-01-24 or 2024-01-15",
         {"dates": "year-first"}, ["2024-01-15", "2024-02-20"]),
        ("x", ["13/01/2024", "01/14/2024"], "line 3 has its day and month in another order",
         {"dates": "text"}, ["13/01/2024", "01/14/2024"]),
        ("x", ["1/31/68", "3/20/72"], "line 2 has an ambiguous century",
         {"min_year": 1930}, ["1968-01-31", "1972-03-20"]),
        ("dob", ["31-Jan-05", "20-Mar-72"], "may be in 1905 or 2005",
         {"min_year": 1930}, ["2005-01-31", "1972-03-20"]),
        ("visit_date", ["45322", "45323"], "45322 in line 2 would be 2024-01-31",
         {"dates": "serial"}, ["2024-01-31", "2024-02-01"]),
        ("StartDate", ["20240131", "20240201"], "20240131 in line 2 would be 2024-01-31",
         {"numeric": "StartDate"}, [20240131, 20240201]),
    ],
)  # fmt: skip
def test_ambiguous_dates_are_never_guessed(read_cells, name, cells, message, options, expected):
    with pytest.raises(DataError, match=message):
        standata(f"y ~ {name}", read_cells(cells, name))
    assert read_cells(cells, name, **options)[name].tolist() == expected


def test_date_that_contradicts_the_requested_order_is_ambiguous(read_cells):
    with pytest.raises(DataError, match="'01/14/2024' in line 3 has its day and month in another"):
        standata("y ~ x", read_cells(["01/02/2024", "01/14/2024"], dates="day-first"))


def test_serial_numbers_need_a_date_name(read_cells):
    frame = read_cells([45322, 45000], "sales to date", dates="serial")
    assert frame["sales to date"].tolist() == [45322, 45000]


def test_decimal_commas_in_tab_separated_file_make_a_period_ambiguous(tmp_path):
    (path := tmp_path / "a.txt").write_text("income\tgrade\n1.200\t1,3\n3.400\t2,7\n950\t1,7\n")
    with pytest.raises(DataError, match="thousands separator"):
        standata("income ~ grade", read_data(path))
    assert read_data(path, decimal=",")["income"].tolist() == [1200, 3400, 950]
