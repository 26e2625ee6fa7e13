"""Run an R script by executing its Python translation."""

import warnings
from collections.abc import Callable, Mapping
from contextvars import copy_context
from typing import Any

import numpy as np

from formulastan.api import brm, brm_multiple
from formulastan.design.frames import as_frame
from formulastan.errors import (
    ArgumentError,
    DataError,
    FormulaError,
    FormulastanError,
    suggest_name,
)
from formulastan.formula.parser import parse
from formulastan.formula.syntax import Call, Name
from formulastan.port.documents import read_script
from formulastan.port.script import Port, TranslatedStatement, translate_nodes, translate_script
from formulastan.storage import FilePath
from formulastan.validation import is_number, validate_call

_EVALUATION_ERRORS = (
    *(ArithmeticError, AttributeError, IndexError, TypeError, ValueError),
    NotImplementedError,  # pyarrow raises it for arithmetic on strings.
)


@validate_call()
def run_r(script: str, env: Mapping[str, object] | None = None) -> dict[str, Any]:
    """Run a brms script that is written in R, without an R installation.

    The whole script is translated first. Statements that need no posterior draws are also checked
    in a dry run, so that most errors are raised before any sampling starts.

    Parameters
    ----------
    script : str
        The R source code.
    env : mapping of str to object, optional
        Variables that the script uses but does not define, such as data frames.

    Returns
    -------
    dict
        The final value of each variable that the script assigns, by its R name.

    Raises
    ------
    FormulastanError
        If a statement cannot be translated or fails. The error gives its line.

    Examples
    --------
    >>> variables = run_r("d <- filter(d, x > 1); n <- nrow(d)", {"d": {"x": [1, 2, 3]}})
    >>> variables["n"]
    2
    """
    if not isinstance(script, str) or not isinstance(env := {} if env is None else env, Mapping):
        raise FormulaError(
            "run_r(): `script` must be a string and `env` a mapping; "
            f"got {type(script).__name__} and {type(env).__name__}."
        )
    # A copy of the context discards any R options that the script sets.
    return copy_context().run(_run_translation, translate_script(script, env), env)


def _run_translation(port: Port, env: Mapping[str, Any]) -> dict[str, Any]:
    _reject_unported(port)
    _reject_undefined(port, set(env))
    variables = port.symbols.identifiers
    namespace = port.symbols.load_imports()
    namespace |= {variables[name]: _convert_input(env[name]) for name in env if name in variables}
    if any(statement.side_effects.runs_sampler for statement in port.statements[:-1]):
        copy_context().run(_dry_run, port, namespace)
    for statement in port.statements:
        _execute_statement(port, statement, namespace)
    assigned = (name for statement in port.statements for name in statement.side_effects.writes)
    return {
        name: namespace[variables[name]] for name in assigned if name not in port.symbols.generated
    }


def run_file(path: FilePath, env: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Run the R code in an .R, .Rmd or .qmd file, as `run_r` does."""
    return run_r(read_script(path), env)


def evaluate_expression(expression: str) -> Any:
    """Evaluate one R expression. Error locations refer to `expression`."""
    node = parse(expression)
    assignment = Call("<-", (Name("value"), node), span=node.span)
    return _run_translation(translate_nodes(expression, [assignment]), {})["value"]


def _convert_input(value: Any) -> Any:
    """Convert an input to the type that `r` expects, so that `*` never repeats a Python list."""
    if isinstance(value, list | tuple) and value and all(map(is_number, value)):
        return np.array(value)
    if isinstance(value, Mapping):
        return {key: _convert_input(element) for key, element in value.items()}
    return as_frame(value) if hasattr(value, "get_columns") else value


def _reject_unported(port: Port) -> None:
    """Raise the error of the first unported statement, with the later ones in its hint."""
    for statement in port.statements:
        if error := statement.error:
            later_errors = [f"Line {line}: {reason}" for line, reason in port.not_ported[1:]]
            error.hint = "\n".join(filter(None, [error.hint, *later_errors]))
            raise error


def _reject_undefined(port: Port, defined: set[str]) -> None:
    for statement in port.statements:
        for name, span in statement.side_effects.reads.items():
            if name not in defined:
                raise ArgumentError(
                    f"{name!r} is not a known name.", span, suggest_name(name, defined)
                )
        defined.update(statement.side_effects.writes)


def _dry_run(port: Port, namespace: dict[str, Any]) -> None:
    """Run the statements that need no draws, so that errors are raised before any sampling."""
    stubs: dict[Any, Callable[..., Any]] = {
        print: lambda *values, **options: None,
        **{function: _disable_sampling(function) for function in (brm, brm_multiple)},
    }
    imported = port.symbols.load_imports()
    dry_run_namespace = namespace | {
        name: stub
        for name, value in imported.items()
        for original, stub in stubs.items()
        if value is original
    }
    skipped: set[str] = set()
    with warnings.catch_warnings(action="ignore"):
        for statement in port.statements:
            side_effects = statement.side_effects
            if side_effects.needs_draws or skipped & side_effects.reads.keys():
                skipped.update(side_effects.writes)
            else:
                _execute_statement(port, statement, dry_run_namespace)
                skipped.difference_update(side_effects.writes)


def _disable_sampling(fit_function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **options: fit_function(*arguments, **options | {"empty": True})


def _execute_statement(
    port: Port, statement: TranslatedStatement, namespace: dict[str, Any]
) -> None:
    code = compile("\n".join(port.format_statement(statement)), "<R script>", "exec")
    try:
        with np.errstate(divide="ignore", invalid="ignore"):
            exec(code, namespace)
    except FormulastanError as error:
        if error.at and "\n" in port.script.strip():  # A span in a formula has no script line.
            error.message = f"Line {statement.span.line}: {error.message}"
        error.at = error.at or statement.span
        raise
    except KeyError as error:
        raise DataError(f"There is no column or element {error}.", statement.span) from error
    except _EVALUATION_ERRORS as error:
        raise FormulaError(f"Cannot compute this statement: {error}.", statement.span) from error
