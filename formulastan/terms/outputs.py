"""The Stan variables whose draws are stored, with their brms labels."""

from dataclasses import dataclass
from enum import IntEnum

from formulastan.design.grouping import GroupingFactor


class ParameterClass(IntEnum):
    """The classes of output variable, in the order of their columns in the draws."""

    INTERCEPT = 1
    COEFFICIENT = 2
    AUTOCORRELATION = 3
    GROUP_SCALE = 4
    CORRELATION = 5
    GROUP_DF = 6
    SMOOTH_SCALE = 7
    GAUSSIAN_PROCESS = 8
    SIMPLEX = 9
    DISTRIBUTIONAL = 10
    MEASUREMENT_ERROR = 11
    RESIDUAL_CORRELATION = 12
    USER = 13
    USER_BY_LEVEL = 14
    LATENT = 15


@dataclass(frozen=True)
class OutputVariable:
    """A Stan variable whose draws are stored, with a brms label for each element."""

    variable: str
    labels: tuple[str, ...]
    parameter_class: ParameterClass
    summary_labels: tuple[str, ...] = ()
    """The row labels in the summary. Empty if the summary omits it."""
    group: GroupingFactor | None = None
    basis_fingerprint: str = ""
    """A fingerprint of the basis, if the elements are basis coefficients."""
    coefficients: tuple[str, ...] = ()
    """The group-level coefficients that it describes, named as at the population level."""
    level_group: GroupingFactor | None = None
    """The grouping factor, if it holds one coefficient's effect for each level."""


def count_group_levels(outputs: list[OutputVariable]) -> dict[str, int]:
    """Return the number of levels of each grouping factor in `outputs`, sorted by name."""
    return dict(
        sorted({output.group.name: len(output.group) for output in outputs if output.group}.items())
    )
