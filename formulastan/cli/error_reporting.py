"""Report errors and warnings on the terminal, and set the exit code."""

import io
import re
import sys
import warnings

import click

from formulastan.cli.options import READ_OPTIONS, format_flag
from formulastan.errors import FormulastanError

_SIGINT_EXIT_CODE = 130


class ErrorReportingGroup(click.Group):
    """A command group that prints user errors as messages, without tracebacks."""

    def invoke(self, ctx: click.Context) -> object:
        """Run the subcommand, and convert its exceptions to messages and exit codes."""
        if isinstance(sys.stdout, io.TextIOWrapper):  # If redirected, it has the locale's encoding.
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _print_warning
                return super().invoke(ctx)
        except FormulastanError as error:
            error.message = _replace_parameter_names(error.message)
            error.hint = error.hint and _replace_parameter_names(error.hint)
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:  # click handles it.
            raise
        except OSError as error:
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(_SIGINT_EXIT_CODE)


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"Warning: {_replace_parameter_names(str(message))}", err=True)


def _replace_parameter_names(message: str) -> str:
    """Replace each parameter of `read_data` in `message` by its command-line flag."""
    return re.sub(f"`({'|'.join(READ_OPTIONS)})`", lambda match: format_flag(match[1]), message)
