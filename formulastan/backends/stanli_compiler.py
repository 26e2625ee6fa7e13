"""Compile Stan source for stanli, with the workarounds that users' code needs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock

lazy import stanli

from formulastan.backends.mir import decode_mir, encode_mir
from formulastan.backends.stan_source import guard_copies, has_user_code, wrap_while_loops
from formulastan.backends.stanli_defects import Rule, apply_rules
from formulastan.errors import EngineError, FormulastanError, UnsupportedError

_ENVIRONMENT_LOCK = Lock()
_HINT = "Use backend='cmdstanpy'."
# stanli's messages describe the optimized program, in which an inlined `return` is a `break`.
_CONSTRUCT_BY_MESSAGE = frozendict(
    {
        "outside a loop": "`return`, `break` or `continue` under a condition on a parameter",
        "return without a function scope": "`return` under a condition on a parameter, "
        "in an overloaded or recursive function",
    }
)


@dataclass(frozen=True)
class CompiledProgram:
    mir: str
    rules: tuple[Rule, ...] = ()
    """The workaround rules that matched the program."""
    has_user_code: bool = False

    @contextmanager
    def disable_faulty_passes(self) -> Iterator[None]:
        """Set the rules' environment variables, which stanli reads while it builds a model."""
        rules = [rule for rule in self.rules if rule.environment]
        overrides = {name: value for rule in rules for name, value in rule.environment.items()}
        if any(
            overrides[name] != rule.environment[name] for rule in rules for name in rule.environment
        ):
            raise _build_unsupported_error(rules, "their workarounds exclude each other.")
        with _ENVIRONMENT_LOCK:
            previous = {name: os.environ[name] for name in overrides if name in os.environ}
            os.environ.update(overrides)
            try:
                yield
            except RuntimeError as error:
                if not self.has_user_code:
                    raise
                raise _build_load_error(rules, str(error)) from None
            finally:
                for name in overrides:
                    del os.environ[name]
                os.environ.update(previous)


def _build_unsupported_error(rules: list[Rule], reason: str) -> UnsupportedError:
    constructs = "; ".join(rule.construct for rule in rules)
    return UnsupportedError(
        f"The backend 'stanli' cannot compile this program safely ({constructs}): {reason}",
        hint=_HINT,
    )


def _build_load_error(rules: list[Rule], message: str) -> FormulastanError:
    """Build the error for a program with user code that stanli fails to load with `message`."""
    if "compile" not in message:
        hint = "If your Stan code and its data are valid, use backend='cmdstanpy'."
        return EngineError(
            f"The backend 'stanli' could not load this program: {message}", hint=hint
        )
    for fragment, construct in _CONSTRUCT_BY_MESSAGE.items():
        if fragment in message:
            return UnsupportedError(
                f"The backend 'stanli' cannot compile this program's {construct}.", hint=_HINT
            )
    if rules:
        return _build_unsupported_error(rules, message)
    return UnsupportedError(
        f"The backend 'stanli' cannot compile this program: {message}", hint=_HINT
    )


@lru_cache(maxsize=16)
def compile_program(code: str) -> CompiledProgram:
    """Compile `code` to MIR. Only user code needs the rules: tests check the generated code."""
    if not has_user_code(code):
        return CompiledProgram(stanli.stan_to_mir(code))
    program = decode_mir(stanli.stan_to_mir(guard_copies(wrap_while_loops(code))))
    rules = apply_rules(program)
    return CompiledProgram(encode_mir(program), tuple(rules), has_user_code=True)
