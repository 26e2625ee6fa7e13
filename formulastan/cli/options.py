"""Options that several commands share, keyed by the library parameter that each one sets."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import click

type OptionValues = Mapping[str, Any]
"""What click parsed for each option: None or () if it was not given."""

FILE_PATH = click.Path(dir_okay=False, path_type=Path)


class OptionSpec(NamedTuple):
    """The declaration of one option. The type `bool` makes it a flag."""

    value_type: type
    metavar: str | None
    help: str
    is_repeatable: bool = False


MODEL_OPTIONS = {
    "family": OptionSpec(str, "FAMILY", "Such as 'bernoulli(probit)'. Or one per response.", True),
    "prior": OptionSpec(str, "PRIOR", "Such as 'normal(0, 1), class = b'. Repeatable.", True),
    "formula": OptionSpec(str, "FORMULA", "Another, such as 'sigma ~ x'. Repeatable.", True),
    "nl": OptionSpec(bool, None, "FORMULA is non-linear in its parameters."),
    "sample_prior": OptionSpec(str, "no|yes|only", "Also, or only, draw from the priors."),
    "threads": OptionSpec(int, "N", "Threads per chain."),
}
SAMPLER_OPTIONS = {
    "chains": OptionSpec(int, "N", "Number of chains. The default is 4."),
    "iter": OptionSpec(int, "N", "Iterations per chain, including warmup."),
    "warmup": OptionSpec(int, "N", "Warmup iterations. The default depends on the model."),
    "thin": OptionSpec(int, "N", "Keep every Nth draw."),
    "cores": OptionSpec(int, "N", "Chains to run in parallel."),
    "seed": OptionSpec(int, "N", "Random seed, for reproducible draws."),
    "init": OptionSpec(str, "random|0", "Initial values of the chains."),
    "algorithm": OptionSpec(str, "NAME", "sampling, or an approximation such as pathfinder."),
    "backend": OptionSpec(str, "NAME", "stanli, the default, or cmdstanpy."),
}
CONTROL_OPTIONS = {
    "adapt_delta": OptionSpec(float, "RATE", "Target acceptance rate. Raise it if chains diverge."),
    "max_treedepth": OptionSpec(int, "N", "Maximum tree depth of NUTS."),
}
READ_OPTIONS = {
    "text": OptionSpec(str, "COLUMN", "A column to read as text. Repeatable.", True),
    "numeric": OptionSpec(str, "COLUMN", "A column to read as numbers. Repeatable.", True),
    "missing": OptionSpec(str, "TEXT", "A missing-value marker besides NA. Repeatable.", True),
    "not_missing": OptionSpec(str, "TEXT", "A marker, such as NA, to keep. Repeatable.", True),
    "decimal": OptionSpec(str, ".|,", "The decimal mark, if it is ambiguous."),
    "dates": OptionSpec(str, "ORDER", "day-first, month-first, year-first, serial or text."),
    "min_year": OptionSpec(int, "YEAR", "The earliest year that a two-digit year may denote."),
    "separator": OptionSpec(str, "CHARACTER", "The cell separator. By default it is detected."),
    "encoding": OptionSpec(str, "NAME", "Such as windows-1252 or utf-16. The default is utf-8."),
    "sheet": OptionSpec(str, "NAME", "A workbook's sheet, or an RData file's data frame."),
    "skip": OptionSpec(int, "N", "Number of lines above the header."),
    "skip_footer": OptionSpec(int, "N", "Number of rows below the data, such as totals."),
}


def format_flag(parameter: str) -> str:
    """Return the flag for a library parameter: `--skip-footer` for `skip_footer`."""
    return "--" + parameter.replace("_", "-")


def add_options[C: Callable[..., None]](specs: Mapping[str, OptionSpec]) -> Callable[[C], C]:
    """Return a decorator that adds the options in `specs` to a command, in order."""

    def decorate_command(command: C) -> C:
        for parameter, spec in reversed(list(specs.items())):
            command = click.option(
                format_flag(parameter),
                type=spec.value_type,
                is_flag=spec.value_type is bool,
                default=None,
                metavar=spec.metavar,
                help=spec.help,
                multiple=spec.is_repeatable,
            )(command)
        return command

    return decorate_command


def select_given_options(values: OptionValues, specs: Mapping[str, OptionSpec]) -> dict[str, Any]:
    """Return the options in `specs` that the user set, so that the library's defaults apply."""
    return {name: values[name] for name in specs if values.get(name) not in (None, ())}
