"""The types that a saved fit may contain, and the keys under which they are stored.

A type's key is its class name and a field's key is its name, so moving a module changes nothing.
docs/saving.md explains which changes to these classes need a migration.
"""

import dataclasses
import enum
import importlib
import pkgutil
import typing
from collections.abc import Callable, Iterator, Mapping
from functools import cache

from formulastan.families.additions import ADDITIONS
from formulastan.families.response_spec import ResponseSpec
from formulastan.families.responses import ColumnReader
from formulastan.posterior import Posterior
from formulastan.smooths.basis import SmoothBasis
from formulastan.storage.migrations.draws_only import DrawsOnlyModel

_ROOT_TYPES = (Posterior, DrawsOnlyModel)
_MODEL_PACKAGES = ("formula", "smooths", "design", "priors", "families", "terms", "model")


def _get_readers(outcome: ResponseSpec) -> dict[str, ColumnReader]:
    return {
        key: column.read
        for name, call in outcome.additions.items()
        for key, column in ADDITIONS[name].columns(call).items()
    }


TRANSIENT_FIELDS: Mapping[type, Mapping[str, Callable[..., object]]] = {
    ResponseSpec: {"readers": _get_readers},
    SmoothBasis: {"training_cache": lambda basis: None},
}
"""Fields that hold functions or caches. Each is recomputed from the instance's stored fields."""


def get_stored_fields(stored_type: type) -> tuple[str, ...]:
    """Return the names of the saved fields of a dataclass or named tuple."""
    if not dataclasses.is_dataclass(stored_type):
        return tuple(getattr(stored_type, "_fields", ()))
    transient = TRANSIENT_FIELDS.get(stored_type, ())
    names = (field.name for field in dataclasses.fields(stored_type))
    return tuple(name for name in names if name not in transient)


def get_default_factories(stored_type: type) -> dict[str, Callable[[], object]]:
    """Return a factory for the default of each field that has one."""
    defaults, factories = dict(getattr(stored_type, "_field_defaults", {})), {}
    for field in dataclasses.fields(stored_type) if dataclasses.is_dataclass(stored_type) else ():
        if field.default_factory is not dataclasses.MISSING:
            factories[field.name] = field.default_factory
        elif field.default is not dataclasses.MISSING:
            defaults[field.name] = field.default
    return factories | {name: _make_constant(value) for name, value in defaults.items()}


def _make_constant(value: object) -> Callable[[], object]:
    return lambda: value


@cache
def get_stored_types() -> dict[str, type]:
    """Return the allow-list: the types that field annotations make reachable from a fit."""
    candidates = {*_find_model_types()}
    stored: dict[str, type] = {}
    pending: list[type] = [*_ROOT_TYPES]
    visited = set(pending)
    while pending:
        current = pending.pop()
        referenced_types = _find_subtypes(current, candidates)
        if _is_record_type(current):
            if stored.setdefault(key := current.__name__, current) is not current:
                raise TypeError(f"{current} and {stored[key]} have the same storage key {key!r}.")
            hints = typing.get_type_hints(current)
            for name in get_stored_fields(current):
                referenced_types += _find_annotated_types(hints[name])
        pending += {*referenced_types} - visited
        visited.update(referenced_types)
    return stored


def _is_record_type(candidate: type) -> bool:
    is_named_tuple = hasattr(candidate, "_fields")
    return dataclasses.is_dataclass(candidate) or is_named_tuple or issubclass(candidate, enum.Enum)


def _find_subtypes(base: type, candidates: set[type]) -> list[type]:
    """Return the candidates that inherit directly from `base`, or implement it as a protocol."""
    if not typing.is_protocol(base):
        return [*candidates.intersection(type.__subclasses__(base))]
    members = typing.get_protocol_members(base)
    return [
        candidate
        for candidate in candidates
        if all(hasattr(candidate, name) or name in get_stored_fields(candidate) for name in members)
    ]


def _find_model_types() -> Iterator[type]:
    for name in _MODEL_PACKAGES:
        package = importlib.import_module(f"formulastan.{name}")
        submodules = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        for module in (package, *(importlib.import_module(info.name) for info in submodules)):
            for value in list(vars(module).values()):
                if isinstance(value, type) and value.__module__ == module.__name__:
                    yield value


def _find_annotated_types(annotation: object) -> Iterator[type]:
    """Yield this package's classes in an annotation, except in the signature of a callable."""
    origin = typing.get_origin(annotation) or annotation
    if origin is Callable:
        return
    if isinstance(origin, typing.TypeAliasType):
        yield from _find_annotated_types(origin.__value__)
    elif isinstance(origin, type) and origin.__module__.startswith("formulastan."):
        yield origin
    for argument in typing.get_args(annotation):
        yield from _find_annotated_types(argument)
