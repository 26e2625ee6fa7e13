"""The stored types stay compatible with saved files. docs/saving.md says how to change them."""

import json
import warnings
import zipfile
from dataclasses import replace

import pytest

import formulastan as fs
from formulastan.storage import migrations
from tests.golden_files import assert_matches_golden
from tests.models import DATA
from tests.saved_fit_fixture import (
    GOLDEN_SCHEMA,
    compute_results,
    describe_schema,
    format_schema,
    get_fixture_path,
)


def find_incompatibilities(old, new):
    """Yield each change of schema that would stop a file from loading."""
    for key, old_fields in old.items():
        if key not in new:
            yield f"{key} was removed"
            continue
        yield from (f"{key}.{name} was removed" for name in old_fields if name not in new[key])
        for name, description in new[key].items():
            if name not in old_fields and " = " not in description:
                yield f"{key}.{name} was added without a default"


def test_schema_matches_golden_file(request):
    assert_matches_golden(format_schema(), GOLDEN_SCHEMA.name, request)


def test_schema_is_compatible_with_current_format():
    """`--update-golden` does not fix this: an incompatible change needs a migration."""
    stored_schema = json.loads(get_fixture_path("_schema.json").read_text())
    assert not list(find_incompatibilities(stored_schema, describe_schema()))


def test_incompatible_changes_are_detected():
    old = {"A": {"x": "int", "y": "int"}, "B": {}}
    new = {"A": {"x": "int", "optional": "int = 0", "required": "int"}, "C": {"x": "int"}}
    assert list(find_incompatibilities(old, new)) == [
        "A.y was removed",
        "A.required was added without a default",
        "B was removed",
    ]


@pytest.mark.parametrize(
    "version", range(migrations.FIRST_STATE_VERSION, migrations.get_current_version() + 1)
)
def test_fixture_gives_recorded_results(version):
    with warnings.catch_warnings(action="error"):
        actual = compute_results(fs.load(get_fixture_path(".zip", version)))
    expected = json.loads(get_fixture_path(".json", version).read_text())
    assert actual.pop("priors") == expected.pop("priors")
    assert actual == {resp: pytest.approx(values, rel=1e-9) for resp, values in expected.items()}


@pytest.fixture
def load_edited(tmp_path):
    """Save a fit, pass the JSON of its `Posterior` and its document to `edit`, and load it."""

    def load(edit):
        fit = fs.brm("y ~ x", DATA[:20], empty=True, seed=7)
        fit.save(path := tmp_path / "fit")
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        document = json.loads(members["fit.json"])
        edit(document["objects"][document["root"][0]["ref"]], document)
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in (members | {"fit.json": json.dumps(document)}).items():
                archive.writestr(name, content)
        return fs.load(path)

    return load


def test_missing_field_takes_its_default(load_edited):
    def remove_fields(posterior, document):
        del posterior["fields"]["criteria"], posterior["fields"]["programs"]

    fit = load_edited(remove_fields)
    assert (fit.criteria, fit.programs) == ({}, ())


def test_migrations_run_from_the_version_of_the_file(load_edited, monkeypatch):
    def rename_field(objects):
        for entry in objects:
            if isinstance(entry, dict) and entry.get("type") == "Posterior":
                entry["fields"]["model"] = entry["fields"].pop("old_name")

    def downgrade(posterior, document):
        posterior["fields"]["old_name"] = posterior["fields"].pop("model")
        document["version"] -= 1

    steps = [*migrations.STATE_MIGRATIONS, lambda _: pytest.fail("not needed"), rename_field]
    monkeypatch.setattr(migrations, "STATE_MIGRATIONS", steps)
    assert repr(load_edited(downgrade).formula) == "y ~ x"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda posterior, _: posterior.update(type="FileCache"), "the type 'FileCache'"),
        (lambda posterior, _: posterior.update(type="os.system"), "the type 'os.system'"),
        (lambda posterior, _: posterior["fields"].update(extra=1), "the field Posterior.extra"),
        (lambda _, document: document.update(version=99), "format 99"),
    ],
)
def test_unknown_schema_asks_for_an_upgrade(edit, message, load_edited):
    with pytest.raises(fs.StorageError, match=f"(?s){message}.*Upgrade"):
        load_edited(edit)


def test_unknown_constructor_is_rejected(load_edited):
    with pytest.raises(fs.StorageError, match="KeyError: 'eval'"):
        load_edited(lambda posterior, _: posterior["fields"].update(criteria={"eval": ["1"]}))


@pytest.mark.parametrize("value", [len, fs.save_pars()], ids=["function", "instance"])
def test_unsupported_value_is_never_dropped_silently(value, tmp_path):
    fit = replace(fs.brm("y ~ x", DATA[:20], empty=True), criteria={"key": value})
    with pytest.raises(TypeError, match="stored"):
        fit.save(tmp_path / "fit")
    assert not list(tmp_path.iterdir())
