"""Every public callable has a docstring that matches its signature, and the examples run."""

import doctest
import inspect
import re
import typing
from collections.abc import Mapping
from typing import Any

import pytest

import formulastan as fs
from formulastan import simulators
from formulastan.calibration import Calibration
from formulastan.criterion import Criterion
from formulastan.families.family import Family
from formulastan.plots.conditional_effects import ConditionalEffects
from formulastan.refits.options import BrmOptions
from formulastan.validation import get_signature

MAX_ANY_PROPORTION = 0.05
RESULT_TYPES = (fs.Fit, Criterion, ConditionalEffects, Calibration)


def list_public_members(owner):
    """Return the members of a class or module that users may call. `require_*` is internal."""
    return [
        member
        for name, member in inspect.getmembers(owner)
        if not name.startswith(("_", "require_"))
        and getattr(getattr(member, "fget", member), "__module__", "").startswith("formulastan")
    ]


def get_callable(member):
    """Return the function that runs when `member` is called. A family is a callable instance."""
    return type(member).__call__ if isinstance(member, Family) else member


PUBLIC_MEMBERS = list(
    dict.fromkeys(
        [
            *(member for owner in RESULT_TYPES for member in list_public_members(owner)),
            *(get_callable(getattr(fs, name)) for name in fs.__all__),
            *(
                member
                for member in list_public_members(simulators)
                if member.__module__ == simulators.__name__
            ),
        ]
    )
)
FUNCTIONS = [member for member in PUBLIC_MEMBERS if inspect.isfunction(member)]


def list_documented_names(docstring, section_name):
    heading = f"\n{section_name}\n{'-' * len(section_name)}\n"
    section = docstring.partition(heading)[2].partition("\n\n")[0]
    entries = re.findall(r"^\**(\w[\w, ]*?)(?: :|$)", section, re.MULTILINE)
    return [name for entry in entries for name in entry.split(", ")]


def get_parameter_types(function):
    """Return the type of each parameter, with an unpacked TypedDict replaced by its keys."""
    type_hints, parameter_types = typing.get_type_hints(function), {}
    for name in get_signature(function).parameters.keys() - {"self"}:
        annotation = type_hints.get(name, Any)
        if typing.get_origin(annotation) is typing.Unpack:
            parameter_types |= typing.get_type_hints(*typing.get_args(annotation))
        else:
            parameter_types[name] = annotation
    return parameter_types


def contains_any(annotation, visited_aliases=()):
    """Return whether `Any` occurs in `annotation`, or in an alias that we define and it uses."""
    if isinstance(annotation, typing.TypeAliasType):
        is_expanded = annotation.__module__.startswith(("formulastan", __name__))
        return (
            is_expanded
            and annotation not in visited_aliases
            and contains_any(annotation.__value__, (*visited_aliases, annotation))
        )
    arguments = annotation if isinstance(annotation, list) else typing.get_args(annotation)
    return annotation is Any or any(contains_any(item, visited_aliases) for item in arguments)


def test_classes_and_properties_have_a_docstring():
    other_members = [member for member in PUBLIC_MEMBERS if member not in FUNCTIONS]
    assert {fs.Fit, fs.Fit.data, fs.DataError} <= set(other_members)
    assert [member for member in other_members if not member.__doc__] == []


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_docstring_lists_the_parameters_in_order_and_the_result(function):
    docstring, signature = inspect.getdoc(function), get_signature(function)
    expected = [name for name in signature.parameters if name != "self"]
    assert list_documented_names(docstring, "Parameters") == expected
    assert ("Returns\n-------" in docstring) == (signature.return_annotation != "None")


def test_brm_options_match_the_keywords_of_brm():
    parameter_types = get_parameter_types(fs.brm)
    for name in ("formula", "data", "family", "prior"):
        del parameter_types[name]
    assert parameter_types == typing.get_type_hints(BrmOptions)


def test_any_is_detected_in_aliases_and_in_missing_annotations():
    type Alias = Mapping[str, Any] | None

    def function(unannotated, aliased: list[Alias], precise: int): ...

    parameter_types = get_parameter_types(function)
    imprecise = {name for name, annotation in parameter_types.items() if contains_any(annotation)}
    assert imprecise == {"unannotated", "aliased"}


def test_few_public_parameters_are_any():
    parameter_types = {
        f"{function.__qualname__}({name})": annotation
        for function in FUNCTIONS
        for name, annotation in get_parameter_types(function).items()
    }
    imprecise = [name for name, annotation in parameter_types.items() if contains_any(annotation)]
    assert len(imprecise) <= MAX_ANY_PROPORTION * len(parameter_types), imprecise


def test_examples_run():
    namespace, runner = {name: getattr(fs, name) for name in fs.__all__}, doctest.DocTestRunner()
    for member in [fs.Fit, *FUNCTIONS]:  # The first defines `fit`.
        docstring = inspect.getdoc(member)
        test = doctest.DocTestParser().get_doctest(docstring, namespace, member.__name__, None, 0)
        runner.run(test, clear_globs=False)
        namespace = test.globs
    assert runner.failures == 0
    assert runner.tries > 20
