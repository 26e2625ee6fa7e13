"""Select variables by name, and parse labels such as `r_g[a,x]` as elements of arrays."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd

from formulastan.design.grouping import GroupingFactor
from formulastan.design.levels import format_level
from formulastan.errors import ArgumentError
from formulastan.model import Model
from formulastan.prediction.draws import Draws
from formulastan.terms.outputs import OutputVariable
from formulastan.validation import validate_bool, validate_choice

ArrayElements = dict[str, tuple[Any, ...]]
"""The indices of each element of an array, by label. A scalar has one label and no indices."""

_INDEXED_LABEL_PATTERN = re.compile(r"(.+?)\[(.*)\]", re.DOTALL)


def parse_names(value: str | Iterable[str], kind: str) -> list[str]:
    """Validate one string or several, and return a list. `kind` describes them in the error."""
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not names or not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"Name each {kind} with a string, not {value!r}.")
    return names


def select_names(
    requested: str | Iterable[str] | None, known: Collection[str], kind: str
) -> list[str]:
    """Validate the `requested` names against `known`. None selects all."""
    if requested is None:
        return list(known)
    return [
        validate_choice(name, known, kind) for name in dict.fromkeys(parse_names(requested, kind))
    ]


def select_variables(
    requested: str | Iterable[str] | None, known: Collection[str], regex: bool = False
) -> list[str]:
    """Select labels from `known`. An array's name selects all its elements, and None all labels."""
    if requested is None:
        return list(known)
    selected = []
    for name in parse_names(requested, "variable"):
        if validate_bool("regex", regex):
            selected += match_names(name, known)
        else:
            elements = [variable for variable in known if split_label(variable)[0] == name]
            selected += elements or [validate_choice(name, known, "variable")]
    return list(dict.fromkeys(selected))


def match_names(pattern: str, known: Collection[str], fullmatch: bool = False) -> list[str]:
    """Return the names in `known` that match the regular expression `pattern`, or raise."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ArgumentError(f"{pattern!r} is not a regular expression: {error}.") from None
    if matches := list(filter(compiled.fullmatch if fullmatch else compiled.search, known)):
        return matches
    raise ArgumentError(f"No variable matches {pattern!r}.", hint="variables() lists them.")


def split_label(name: str) -> tuple[str, list[str]]:
    """Split a label into its array name and indices: `r_g[a, x]` gives ("r_g", ["a", "x"])."""
    match = _INDEXED_LABEL_PATTERN.fullmatch(name)
    return (match[1], [index.strip() for index in match[2].split(",")]) if match else (name, [])


def get_summary_outputs(model: Model) -> dict[str, OutputVariable]:
    """Return the output variable of each label that the summary shows."""
    return {
        label: output
        for output in model.outputs
        if output.summary_labels
        for label in output.labels
    }


def get_summary_labels(model: Model, draws: Draws | None) -> list[str]:
    """Return the labels that the summary shows and `draws` contain."""
    return [label for label in get_summary_outputs(model) if draws and label in draws.values]


def group_by_array(model: Model, names: Iterable[str]) -> dict[str, ArrayElements]:
    """Group the labels in `names` by array, with the indices of each element."""
    levels = {
        name: level
        for output in model.outputs
        if output.level_group
        for name, level in zip(
            output.labels, get_original_levels(model, output.level_group), strict=True
        )
    }
    elements: dict[str, ArrayElements] = {}
    for name in names:
        array, indices = split_label(name)
        element_index = tuple(int(index) if index.isdecimal() else index for index in indices)
        if name in levels:  # A level may contain commas, so it is not parsed from the label.
            element_index = (levels[name], indices[-1])
        elements.setdefault(array, {})[name] = element_index
    return elements


def get_original_levels(model: Model, group: GroupingFactor) -> pd.Index:
    """Return the levels of `group` with the data's dtype, so that tables join to the data."""
    values_by_label = {}
    if len(group.columns) == 1:
        values = pd.Categorical(model.model_frame.unfiltered_frame[group.name]).categories.tolist()
        values_by_label = {format_level(value): value for value in values}
    return pd.Index([values_by_label.get(level, level) for level in group.levels], name=group.name)
