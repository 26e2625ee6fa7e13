"""Resolve the `family` argument to one family per response."""

from collections.abc import Sequence
from typing import Any

from formulastan.errors import ArgumentError
from formulastan.families.family import Family
from formulastan.families.links import LINKS
from formulastan.families.registry import brmsfamily
from formulastan.formula.brms_formula import Formula, MultivariateFormula


def resolve_families(
    formula: Formula | MultivariateFormula, family: Any, hurdle: Any = None
) -> tuple[Family, ...]:
    """Return each response's family. A formula's own family takes precedence over `family`."""
    pairs = zip(formula.members, broadcast_families(family, len(formula.members)), strict=True)
    families = [brmsfamily(member.family or argument or "gaussian") for member, argument in pairs]
    return set_hurdle(families, hurdle)


def set_hurdle(families: Sequence[Family], hurdle: Any) -> tuple[Family, ...]:
    """Pass `hurdle` to the families that accept it. Raise if it is given and none does."""
    if hurdle is None:
        return tuple(families)
    targets = [family for family in families if "hurdle" in family.option_names] or families
    return tuple(family(hurdle=hurdle) if family in targets else family for family in families)


def broadcast_families(family: Any, response_count: int) -> Sequence[Any]:
    """Broadcast `family`, which is one family or a list of them, to `response_count` entries."""
    if not isinstance(family, list | tuple) or (len(family) == 2 and str(family[1]) in LINKS):
        return [family] * response_count
    if (
        response_count == 1 and len(family) == 2 and isinstance(family[1], str)
    ):  # A misspelled link.
        return [family]
    if len(family) != response_count:
        message = f"family lists {len(family)} families, where the model needs {response_count}."
        raise ArgumentError(message)
    return family
