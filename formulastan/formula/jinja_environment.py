"""The Jinja environment for the templates, which contain all Stan code."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pickle import UnpicklingError
from typing import Any

import jinja2
from jinja2.bccache import Bucket

from formulastan.cache import create_startup_cache
from formulastan.formula.stan_printer import format_stan_number, to_stan
from formulastan.formula.syntax import Name


class _OptionalBytecodeCache(jinja2.FileSystemBytecodeCache):
    """A bytecode cache that is skipped where it cannot be read or written."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


@cache
def get_jinja_environment(**functions: Callable[..., Any]) -> jinja2.Environment:
    """Return the cached environment that has `functions` as additional template globals."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("formulastan.templates", "."),
        bytecode_cache=_OptionalBytecodeCache(
            str(create_startup_cache()), f"jinja-{jinja2.__version__}-%s"
        ),
        undefined=jinja2.StrictUndefined,
        extensions=["jinja2.ext.do"],
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        stan=to_stan,
        number=format_stan_number,
        add_prefix=lambda text, prefix: f"{prefix}{text}",
        count_values=lambda items: Counter(items).items(),
    )
    environment.globals.update(functions, Name=Name, zip=zip)
    return environment
