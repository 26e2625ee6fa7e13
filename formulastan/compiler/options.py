"""The options of the compiler."""

from dataclasses import dataclass

from formulastan.compiler.threads import Threading


@dataclass(frozen=True)
class CompileOptions:
    """The inputs, besides the model, that determine a program and its draws."""

    threading: Threading | None = None
    normalize: bool = True
    prior_only: bool = False
    prior_draws: bool = False
    reformulate: bool = True
