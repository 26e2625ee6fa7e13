"""docs/api.md is generated from signatures and docstrings. `--update-golden` rewrites it."""

import inspect
import re
from pathlib import Path

import formulastan as fs
from formulastan import simulators
from formulastan.comparison.options import CriterionOptions, RefitOptions
from formulastan.estimands.marginal_means import MarginalMeanOptions
from formulastan.estimands.request import EstimandOptions
from formulastan.plots.options import CheckOptions, McmcPlotOptions
from formulastan.prediction.options import EvaluationOptions, PredictionOptions
from formulastan.refits.options import BrmOptions, SbcOptions, UpdateOptions
from formulastan.validation import get_signature

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
OPTION_GROUPS = [
    BrmOptions,
    UpdateOptions,
    SbcOptions,
    PredictionOptions,
    EvaluationOptions,
    EstimandOptions,
    MarginalMeanOptions,
    RefitOptions,
    CriterionOptions,
    CheckOptions,
    McmcPlotOptions,
]
TEMPLATE = """\
# API

`help(name)` says more of each, and [the manual](../README.md#manual) explains them.

## Functions

All come from `formulastan`.

{functions}

## Families

Each is called with its links and options, and [Families](families.md) describes them.

{families}.

## Fit

What `brm` returns. It never changes: a method that adds to it returns another.

{methods}

It also has the [`programs`](fitting.md#the-stan-program) that were sampled, and its `criteria`.

## Estimates

What predictions, comparisons, slopes and marginal means return:
`labels`, `draws`, `table`, and these.

{estimates}

`emmeans` and `emtrends` return the subclass `MarginalMeans`, which adds these.

{marginal_means}

## Keyword options

[Fitting](fitting.md#arguments-of-brm), [predictions](after-the-fit.md#predictions),
[plots](plots.md) and [comparisons](comparison.md) explain these keys.

{options}

## Errors and warnings

{errors}

## Simulated data

These come from `formulastan.simulators`.

{simulators}
"""


def format_parameters(function):
    unannotated = [
        parameter.replace(annotation=parameter.empty)
        for parameter in get_signature(function).parameters.values()
        if parameter.name != "self"
    ]
    text = str(inspect.Signature(unannotated))[1:-1].replace("'", '"')
    if match := re.search(r"Unpack\[(\w+)\]", str(get_signature(function))):
        return f"{text}: {match[1]}"
    return text


def format_entry(name, member):
    assert member.__doc__, f"{name} needs a docstring."
    summary = " ".join(inspect.cleandoc(member.__doc__).split("\n\n")[0].split())
    if not inspect.isfunction(member):
        return f"- `{name}`: {summary}"
    if member.__name__ != name:
        return f"- `{name}`: Another name for `{member.__name__}`."
    return f"- `{name}({format_parameters(member)})`: {summary}"


def format_entries(members):
    return "\n".join(format_entry(name, members[name]) for name in sorted(members, key=str.lower))


def get_public_members(owner, predicate):
    """Return the public members that satisfy `predicate`. `require_*` methods are internal."""
    members = inspect.getmembers(owner, predicate)
    return {name: member for name, member in members if not name.startswith(("_", "require_"))}


def test_api_page_lists_every_public_name(request):
    functions = get_public_members(fs, inspect.isfunction)
    families = get_public_members(fs, lambda member: callable(member) and hasattr(member, "dpars"))
    errors = get_public_members(
        fs, lambda member: inspect.isclass(member) and issubclass(member, Exception)
    )
    assert {*functions, *families, *errors, "Fit", "Estimates", "MarginalMeans"} == set(fs.__all__)

    page = TEMPLATE.format(
        functions=format_entries(functions),
        families=", ".join(f"`{name}`" for name in sorted(families, key=str.lower)),
        methods=format_entries(
            get_public_members(
                fs.Fit, lambda member: callable(member) or isinstance(member, property)
            )
        ),
        estimates=format_entries(get_public_members(fs.Estimates, inspect.isfunction)),
        marginal_means=format_entries(
            get_public_members(
                fs.MarginalMeans,
                lambda member: (
                    inspect.isfunction(member) and not hasattr(fs.Estimates, member.__name__)
                ),
            )
        ),
        options="\n".join(
            f"- `{group.__name__}`: {', '.join(f'`{key}`' for key in group.__annotations__)}."
            for group in OPTION_GROUPS
        ),
        errors=format_entries(errors),
        simulators=format_entries(
            get_public_members(
                simulators,
                lambda member: inspect.getmodule(member) is simulators and callable(member),
            )
        ),
    )
    if request.config.getoption("--update-golden"):
        PAGE.write_text(page, encoding="utf-8", newline="\n")
    else:
        assert PAGE.read_text(encoding="utf-8") == page
