"""The length of a Stan vector, as an expression of the program's data."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Size:
    """A sum of integer data variables and a constant. The size of a scalar is empty and falsy."""

    variables: tuple[str, ...] = ()
    constant: int = 0

    @classmethod
    def from_variables(cls, *variables: str) -> Self:
        return cls(variables)

    def __add__(self, other: Size | int) -> Size:
        other = Size(constant=other) if isinstance(other, int) else other
        return Size(self.variables + other.variables, self.constant + other.constant)

    def __bool__(self) -> bool:
        return bool(self.variables or self.constant)

    def __str__(self) -> str:
        return " + ".join([*self.variables, *([str(self.constant)] if self.constant else [])])


SCALAR = Size()
