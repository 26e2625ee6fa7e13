"""Saved fits round-trip exactly, and invalid files or failed writes cause no data loss."""

import datetime
import io
import os
import pickle
import random
import subprocess
import sys
import uuid
import warnings
import zipfile
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import formulastan as fs
from formulastan import bf, brm, load, set_prior
from formulastan.criterion import Criterion
from formulastan.design.expressions import Expression
from formulastan.design.model_frame import ModelFrame
from formulastan.formula.parser import parse
from formulastan.formula.syntax import unparse
from formulastan.intervals import Interval
from formulastan.priors.table import PriorTable
from formulastan.refits.differences import find_spec_differences
from formulastan.smooths.basis import SmoothBasis
from formulastan.storage import save_fit
from formulastan.storage.archive import open_archive, write_archive
from formulastan.storage.fingerprint import compute_fingerprint
from formulastan.storage.serialization import deserialize, serialize
from tests.category_models import CATEGORY_CASES
from tests.draws import attach_random_draws
from tests.models import CASES, DATA, KINSHIP
from tests.random_models import RandomModel

FAST_OPTIONS = {"iter": 40, "chains": 2, "refresh": 0}
pytestmark = pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")


@pytest.fixture(scope="module")
def fit():
    data = DATA.assign(code=DATA.code + 1, f=pd.Categorical(DATA.f, ["c", "a", "b", "d"]))[:90]
    data = data.assign(x=data.x.mask(data.index == 3)).set_axis([f"r{k // 2}" for k in range(90)])
    return brm(
        bf("code ~ s(x, z, k = 6) + f + scale(x):flag + (1 | few)", hu="~ s(z, k = 4)"),
        data,
        fs.hurdle_cumulative("probit"),
        set_prior("normal(0, 2)") + set_prior("normal(0, 1)", class_="sd", ub=3),
        contrasts={"f": np.array([[1, 0], [0, 1], [-1, -1.5]])},
        control={"max_treedepth": 5},
        threads=fs.threading(2, static=True),
        seed=1,
        **FAST_OPTIONS,
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a fit"


def save_and_load(fit, path):
    fit.save(path)
    return load(path)


def test_round_trip_preserves_data_draws_criteria_and_settings(fit, path, monkeypatch):
    pointwise = pd.DataFrame({"elpd": np.arange(89.0)}, index=fit.data.index)
    details = {"folds": [1, 2], "k": np.inf, "$": "text"}
    fit = replace(fit, criteria={"loo": Criterion("loo", pointwise, details)})
    monkeypatch.delattr(
        SmoothBasis, "build"
    )  # Rebuilding could give another basis on another machine.
    loaded = save_and_load(fit, path)
    pd.testing.assert_frame_equal(
        loaded.model.model_frame.unfiltered_frame, fit.model.model_frame.unfiltered_frame
    )
    pd.testing.assert_frame_equal(loaded.as_draws_df(), fit.as_draws_df(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.criteria["loo"].pointwise, pointwise)
    assert loaded.criteria["loo"].details == details
    assert (loaded.settings, loaded.options) == (fit.settings, fit.options)
    assert repr(loaded.summary(priors=True)) == repr(fit.summary(priors=True))
    np.testing.assert_equal([*map(vars, loaded.programs)], [*map(vars, fit.programs)])
    assert np.array_equal(loaded.with_draws(fit.as_draws_df()).log_lik(), fit.log_lik())


def test_subprocess_predicts_identically_without_importing_backend(fit, path):
    fit.save(path)
    script = (
        "import sys, numpy, formulastan\n"
        "fit = formulastan.load(sys.argv[1])\n"
        "numpy.save(sys.stdout.buffer, fit.posterior_epred(fit.data.assign(z=1.5)))\n"
        "assert not {'stanli', 'cmdstanpy'} & set(sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True)
    expected = fit.posterior_epred(fit.data.assign(z=1.5))
    assert np.array_equal(np.load(io.BytesIO(process.stdout)), expected) and not process.stderr


def assert_round_trip(fit, path, monkeypatch):
    """Check the program, the priors and the predictions, and that loading builds nothing."""
    fit = attach_random_draws(fit, 2, high=0.3)
    fit.save(path)
    with monkeypatch.context() as patch, warnings.catch_warnings(action="error"):
        patch.setattr(ModelFrame, "__init__", lambda *_, **__: pytest.fail("A model was built."))
        patch.delattr(Expression, "build")
        loaded = load(path)
    assert loaded.stancode() == fit.stancode()
    assert loaded.prior_summary().equals(fit.prior_summary())
    np.testing.assert_equal(loaded.standata(), fit.standata())
    assert not list(find_spec_differences(loaded.model, fit.model))
    for resp in fit.model.responses:
        np.testing.assert_equal(collect_predictions(loaded, resp), collect_predictions(fit, resp))


@np.errstate(all="ignore")
def collect_predictions(fit, resp):
    new_data = fit.data.dropna()[::-1].reset_index(drop=True)
    results = []
    for method, data in product((fit.log_lik, fit.posterior_linpred), (None, new_data)):
        with suppress(fs.FormulastanError):  # For example, a mixture has no single predictor.
            results.append(method(newdata=data, resp=resp, seed=1))
    assert results
    return results


@pytest.mark.parametrize("name", [*CASES, *CATEGORY_CASES])
def test_round_trip(name, path, monkeypatch):
    assert_round_trip((CASES | CATEGORY_CASES)[name].brm(empty=True), path, monkeypatch)


@pytest.mark.parametrize("seed", [*range(7), *range(8, 16), 22])  # Seed 7 is not a valid model.
def test_round_trip_of_random_model(seed, path, monkeypatch):
    assert_round_trip(RandomModel(seed).brm(empty=True), path, monkeypatch)


def test_dot_keeps_its_columns(path, monkeypatch):
    formula = bf("y ~ z", sigma="~ (. - w)^2")
    assert_round_trip(brm(formula, DATA[["x", "w", "z", "y"]], empty=True), path, monkeypatch)


def test_changed_default_prior_does_not_change_a_saved_fit(path, monkeypatch):
    fit = brm("y ~ (x | few)", DATA, empty=True)
    code, data = fit.stancode(), fit.standata()
    fit.save(path)
    monkeypatch.setattr("formulastan.priors.defaults.CORRELATION", "lkj_corr_cholesky(9)")
    monkeypatch.setattr("formulastan.priors.defaults.INTERCEPT", "normal(0, 9)")
    assert "normal_lpdf(Intercept | 0, 9)" in brm("y ~ (x | few)", DATA, empty=True).stancode()
    assert load(path).stancode() == code
    np.testing.assert_equal(load(path).standata(), data)


def test_changed_meaning_of_a_prior_is_detected(path, monkeypatch):
    brm("y ~ x", DATA, prior=set_prior("normal(0, 2)"), empty=True).save(path)
    monkeypatch.setattr(PriorTable, "resolve_bounds", lambda *_: Interval(0))
    with pytest.warns(fs.FormulastanWarning, match="The prior for Intercept is not what it was"):
        loaded = load(path)
    with pytest.raises(fs.StorageError, match="cannot rebuild the model"):
        loaded.stancode()


def test_file_has_only_the_data_in_use(path):
    data2 = {"A": KINSHIP, "unused": ["confidential"], "x": ["confidential"]}
    data = DATA.assign(note="confidential")
    brm("y ~ x + (1 | gr(some, cov = A))", data, data2=data2, empty=True).save(path)
    with zipfile.ZipFile(path) as archive:
        assert not any(b"confidential" in archive.read(name) for name in archive.namelist())
    assert [*load(path).model.spec.data2] == ["A"]


@pytest.mark.parametrize("index", [range(5000), [0] * 5000], ids=["unique", "repeated"])
def test_rows_are_stored_once(index):
    frame = pd.DataFrame({"x": np.arange(5000.0)}).replace(3.0, np.nan).set_axis(pd.Index(index))
    document, members = serialize([frame.dropna(), frame, frame.copy()])
    assert sum(member.nbytes >= frame.x.nbytes - 8 for member in members.values()) == 1 + (
        not isinstance(index, range)  # The repeated index is a table too.
    )
    for actual, expected in zip(
        deserialize(document, members), [frame.dropna(), frame, frame], strict=True
    ):
        pd.testing.assert_frame_equal(actual, expected)


def test_round_trip_preserves_row_subset(fit, path):
    subset_fit = replace(fit, model=fit.model.select_rows(np.arange(89) % 3 > 0))
    assert np.array_equal(save_and_load(subset_fit, path).log_lik(), subset_fit.log_lik())


def test_formula_text_parses_back_exactly():
    atoms = r"""x `a b` `TRUE` `a\`\\` TRUE NULL Inf 0.1234567890123456789 1e-300 1e22 3L .x
        'it"s' "\\n" "two\nlines#" """.replace("a b", "a-b").split()
    templates = "{}+{} {}-{} -{} ({}) {}^{} {}:{} {}%in%{} f({},`k-1`={}) !{} {}|{} {}*{}".split()
    rng = random.Random(1)

    def generate_expression(depth):
        template = rng.choice(templates) if depth else rng.choice(atoms)
        return template.format(
            *(f"{generate_expression(depth - 1)}" for _ in range(template.count("{}")))
        )

    trees = []
    for _ in range(300):
        try:
            trees.append(parse(generate_expression(3)))
        except fs.FormulaError:  # Such as `x + !y`.
            continue
    assert len(trees) > 100 and [parse(unparse(tree)) for tree in trees] == trees


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2, 8, 2, name="row"),
        pd.Index([2**63 + 1, 1, 1], dtype="uint64"),
        pd.Index([2**62 + 1, None, 1], dtype="Int64"),
        pd.Index([True, None, False], dtype="boolean"),
        pd.Index(["é\0", None, "nan"]),
        pd.Index(["a", None, "b"], dtype=object),
        pd.Index([1, "1", (2.5, np.inf)], name=("a", 1)),
        pd.Index([datetime.date(2020, 1, 2), Decimal("1.10"), uuid.UUID(int=7)]),
        pd.DatetimeIndex(["2020-03-08", None, "2020-03-09"], tz="America/New_York"),
        pd.to_timedelta([1, 2, 4], "s"),
        pd.period_range("2020-01", periods=3, freq="M"),
        pd.CategoricalIndex(pd.cut([1, 5, np.nan], [0, 2, 4, 6])),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 3]], names=["g", None]),
        pd.Index([0.5, np.nan, -np.inf], dtype="float32"),
        pd.Index([1 + 2j, 0, np.nan]),
        pd.Index([1.5, None, 2], dtype="Float64"),
        pd.Index(["a", None, "b"], dtype="string"),
        pd.Index([2**62 + 1, None, 1], dtype="int64[pyarrow]"),
        pd.Index([2**70, b"\0", pd.NA], dtype=object),
        pd.DatetimeIndex(["1500-01-01", None, "2020-03-09"], dtype="datetime64[s]"),
        pd.DatetimeIndex(["2020-03-08", None, "2020-03-09"], dtype="datetime64[s, UTC+05:30]"),
        pd.PeriodIndex(["2020Q1", None, "2021Q1"], freq="Q"),
        pd.interval_range(pd.Timestamp("2020-01-01", tz="Europe/Paris"), periods=3),
        pd.CategoricalIndex([3, None, 1], categories=[3, 2, 1], ordered=True),
        pd.CategoricalIndex([True, True, False]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_frames_keep_their_dtypes_and_index(index, path):
    column = pd.Series(index.to_flat_index(), dtype=index.dtype)
    frame = pd.concat([column] * 3, axis="columns").set_axis(index).set_axis(index, axis="columns")
    copy = write_and_read(frame, path)
    pd.testing.assert_frame_equal(copy, frame, check_index_type=True, check_exact=True)
    assert compute_fingerprint(copy) == compute_fingerprint(frame)


def write_and_read(value, path):
    write_archive(*serialize(value), path)
    with open_archive(path) as (document, members):
        return deserialize(document, members)


def test_unusual_frames_and_values(path):
    zone = datetime.timezone(datetime.timedelta(hours=2), "a private name")
    times = pd.Series(pd.to_datetime(["2020-03-08"]).tz_localize(zone))
    assert write_and_read(times, path).tolist() == times.tolist()
    sparse = pd.Series([0.0, 1.5], dtype="Sparse[float]", name="x")
    pd.testing.assert_series_equal(write_and_read(sparse, path), sparse)
    for frame in (DATA[:0], DATA[[]], pd.DataFrame(np.eye(100))):
        pd.testing.assert_frame_equal(write_and_read(frame, path), frame)
    values = [{(1, 2): frozenset("ab")}, np.float32(0.1), np.datetime64("2020-01-01"), -np.inf]
    assert repr(write_and_read(values, path)[1:]) == repr(values[1:])
    assert write_and_read(values, path) == values
    with pytest.warns(fs.FormulastanWarning, match="Labels of the type .*Path are saved as text"):
        assert write_and_read(pd.Index([Path("a")]), path).tolist() == ["a"]


def rewrite_archive(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, change(name, content))


def test_loading_corrupt_or_unrelated_file_raises(fit, path):
    fit.save(path)
    valid_bytes = path.read_bytes()
    corrupted = bytearray(valid_bytes)
    corrupted[valid_bytes.index(fit.programs[0].statistics["energy__"][0, :1].tobytes())] ^= 1
    np.savez(other_archive := io.BytesIO(), x=[1])
    truncated = [
        valid_bytes[:size] for size in (0, 10, len(valid_bytes) // 2, len(valid_bytes) - 1)
    ]
    for content in (
        *truncated,
        corrupted,
        b"y,x\n1,2\n",
        pickle.dumps(1),
        other_archive.getvalue(),
    ):
        path.write_bytes(content)
        with pytest.raises(fs.StorageError, match="not a saved fit"):
            load(path)
    with pytest.raises(fs.StorageError, match="No such file"):
        load(path.with_name("absent"))


def test_loading_pickled_array_raises(fit, path):
    fit.save(path)
    np.save(pickled := io.BytesIO(), np.array([{}]), allow_pickle=True)
    rewrite_archive(
        path, lambda name, content: pickled.getvalue() if name.endswith(".npy") else content
    )
    with pytest.raises(fs.StorageError, match="allow_pickle=False"):
        load(path)


def simulate_full_disk(monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)


def test_a_failed_save_leaves_the_old_file(fit, path, monkeypatch):
    fit.save(path)
    before = path.read_bytes()
    simulate_full_disk(monkeypatch)
    with pytest.raises(fs.StorageError, match="No space"):
        fit.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_save_never_overwrites_another_kind_of_file(fit, path):
    np.savez(other_archive := io.BytesIO(), x=[1])
    for content in (b"y,x\n1,2\n", other_archive.getvalue()):
        path.write_bytes(content)
        with pytest.raises(fs.StorageError, match="not a saved fit"):
            fit.save(path)
        assert path.read_bytes() == content


def test_keep_existing_copies_each_replaced_fit(fit, tmp_path):
    path = tmp_path / "model.fit"
    assert save_fit(replace(fit, draws=None, programs=()), path, keep_existing=True) is None
    backups = [save_fit(fit, path, keep_existing=True) for _ in range(2)]
    assert [backup.name for backup in backups] == ["model-2.fit", "model-3.fit"]
    assert [load(file).draws is None for file in (*backups, path)] == [True, False, False]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX links and modes")
def test_save_preserves_symlink_and_file_mode(fit, path):
    path.touch(0o600)
    (link := path.with_name("link")).symlink_to(path)
    fit.save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600 and load(path).draws


def fit_with_file(path, **changes):
    arguments = {"formula": "y ~ x", "data": DATA[:40], **FAST_OPTIONS, **changes}
    return brm(**arguments, file=path)


def forbid_sampling(monkeypatch):
    monkeypatch.setattr(
        "formulastan.refits.execution.sample_fits", lambda *_: pytest.fail("sampled")
    )


def test_file_is_reused_when_nothing_could_change_the_draws(path, monkeypatch):
    data = DATA[:40].set_axis(pd.Index(range(40), dtype="int64[pyarrow]"))
    first = fit_with_file(path, data=data, seed=3)
    forbid_sampling(monkeypatch)
    for equivalent_options in (
        {},
        {"seed": 3},
        {"cores": 1, "refresh": 7},
        {"backend": "cmdstanr"},
    ):
        reused = fit_with_file(path, data=data.assign(z=0), formula="y~x", **equivalent_options)
        assert reused.as_draws_df().equals(first.as_draws_df()) and reused.settings.seed == 3


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"formula": "y ~ I(x * 1.0000000000000002)"}, "formula"),
        ({"family": fs.gaussian("softplus")}, "family"),
        ({"prior": set_prior("normal(0, 1)")}, "priors"),
        ({"data": DATA[:40].assign(x=np.nextafter(DATA.x, 9))}, "data"),
        ({"drop_unused_levels": False}, "drop_unused_levels"),
        ({"seed": 4}, "settings"),
        ({"iter": 42}, "settings"),
        ({"control": {"adapt_delta": 0.9}}, "settings"),
        ({"sample_prior": "yes"}, "settings"),
    ],
)
def test_file_is_replaced_when_something_has_changed(change, difference, path):
    base = {"formula": "y ~ I(x * 1)", "seed": 3}
    fit_with_file(path, **base)
    before = path.read_bytes()
    with pytest.raises(fs.StorageError, match=f"differs in its {difference}"):
        fit_with_file(path, file_refit="never", **base | change)
    assert path.read_bytes() == before
    with pytest.warns(fs.FormulastanWarning, match=f"differs in its {difference}"):
        second = fit_with_file(path, **base | change)
    assert path.read_bytes() != before and load(path).as_draws_df().equals(second.as_draws_df())


def test_file_refit_always_and_external_draws_trigger_sampling(path):
    first = fit_with_file(path)
    assert not fit_with_file(path, file_refit="always").as_draws_df().equals(first.as_draws_df())
    first.with_draws(first.as_draws_df()).save(path)
    assert fit_with_file(path).programs


@pytest.mark.parametrize("file_refit", ["on_change", "always"])
def test_invalid_file_raises_before_sampling_and_is_unchanged(file_refit, path, monkeypatch):
    forbid_sampling(monkeypatch)
    path.write_text("my notes")
    for invalid_path in (path, path.parent, path.with_name("absent") / "fit"):
        with pytest.raises(fs.StorageError):
            fit_with_file(invalid_path, file_refit=file_refit)
    assert path.read_text() == "my notes"


def test_failed_write_keeps_old_file_and_returns_new_fit(path, monkeypatch):
    old = fit_with_file(path, seed=1)
    simulate_full_disk(monkeypatch)
    with pytest.warns(fs.FormulastanWarning, match="not saved.*No space"):
        assert fit_with_file(path, seed=2).draws
    assert load(path).as_draws_df().equals(old.as_draws_df())
