"""Coefficient names in brms's format."""

import re
from collections.abc import Iterable

_CHARACTER_REPLACEMENTS = str.maketrans(
    {"+": "P", "-": "M", "*": "MU", "/": "D", "^": "E", "=": "EQ", "$": "USD"}
    | dict.fromkeys("()[],\"'?", "")
)


def format_coefficient_name(text: str) -> str:
    """Replace or drop special characters: `I(x^2/100)` becomes `IxE2D100`."""
    return re.sub(r"\s", "", text).translate(_CHARACTER_REPLACEMENTS)


def make_unique(names: Iterable[str]) -> tuple[str, ...]:
    """Append `.1`, `.2` and so on to duplicates, so that they name different parameters."""
    names = list(names)
    used_names, seen = set(names), set()
    for index, name in enumerate(names):
        if name in seen:
            suffixed = (f"{name}.{number}" for number in range(1, len(names) + 1))
            names[index] = next(candidate for candidate in suffixed if candidate not in used_names)
            used_names.add(names[index])
        seen.add(name)
    return tuple(names)
