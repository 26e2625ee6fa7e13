"""The commands. docs/command-line.md describes them."""

import sys
from pathlib import Path
from typing import Any

import click

import formulastan
from formulastan.cli.error_reporting import ErrorReportingGroup
from formulastan.cli.options import (
    CONTROL_OPTIONS,
    FILE_PATH,
    MODEL_OPTIONS,
    READ_OPTIONS,
    SAMPLER_OPTIONS,
    add_options,
    select_given_options,
)
lazy from formulastan.cli.arguments import build_brm_arguments, read_new_data
lazy from formulastan.cli.csv_output import format_csv
lazy from formulastan.cli.output_path import OutputPath
lazy from formulastan.port import port_file, run_file
lazy from formulastan.prediction.statistics import get_interval_probs

_PROBABILITY = click.FloatRange(0, 1, min_open=True, max_open=True)
_prob_option = click.option(
    "--prob", type=_PROBABILITY, default=0.95, help="Probability of each interval."
)
_robust_option = click.option(
    "--robust", is_flag=True, help="Use medians and MADs, not means and SDs."
)


@click.group(cls=ErrorReportingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="formulastan")
def main() -> None:
    """Bayesian regression from brms's formulas, with no R and no compiler.

    \b
      formulastan fit 'y ~ x + (1 | g)' data.csv -o model.fit
      formulastan predict model.fit new.csv > predictions.csv
    """


@main.command("fit")
@click.argument("model", metavar="FORMULA")
@click.argument("data", type=FILE_PATH)
@click.option(
    "-o",
    "--output",
    type=FILE_PATH,
    help="By default, DATA's name with .fit, in the working directory.",
)
@click.option("--overwrite", is_flag=True, help="Replace the saved fit of that name.")
@add_options(MODEL_OPTIONS | SAMPLER_OPTIONS | CONTROL_OPTIONS | READ_OPTIONS)
def fit_model(model: str, data: Path, output: Path | None, overwrite: bool, **values: Any) -> None:
    """Fit a model, print its summary and save it.

    DATA is a CSV, TSV, Excel, Parquet, Feather, R, Stata, SPSS or SAS file.

    \b
      formulastan fit 'count ~ age + (1 | patient)' visits.csv \\
        --family poisson --prior 'normal(0, 1), class = b'
    """
    output_path = OutputPath.from_options(output, data, overwrite)
    refresh = None if sys.stderr.isatty() else 0  # A progress bar would clutter a log.
    fit = formulastan.brm(**build_brm_arguments(model, data, values), refresh=refresh)
    try:  # Save first, so that a closed pipe cannot lose the draws.
        output_path.save(fit)
    finally:
        click.echo(fit.summary())


@main.command("stancode")
@click.argument("model", metavar="FORMULA")
@click.argument("data", type=FILE_PATH, required=False)
@add_options(MODEL_OPTIONS | READ_OPTIONS)
def print_stan_code(model: str, data: Path | None, **values: Any) -> None:
    """Print a model's Stan program, without sampling.

    A saved fit may be passed instead of FORMULA and DATA.
    """
    if data:
        code = formulastan.stancode(**build_brm_arguments(model, data, values))
    elif "~" in model and not Path(model).is_file():
        raise click.UsageError("Missing argument 'DATA'.")
    elif any(value not in (None, ()) for value in values.values()):
        raise click.UsageError("A saved fit takes no options.")
    else:
        code = formulastan.load(model).stancode()
    click.echo(code, nl=False)


@main.command("summary")
@click.argument("fit_path", metavar="FIT", type=FILE_PATH)
@_prob_option
@_robust_option
@click.option("--priors", is_flag=True, help="List the priors too.")
def print_summary(fit_path: Path, prob: float, robust: bool, priors: bool) -> None:
    """Print the summary of a saved fit."""
    click.echo(formulastan.load(fit_path).summary(prob=prob, robust=robust, priors=priors))


@main.command("predict")
@click.argument("fit_path", metavar="FIT", type=FILE_PATH)
@click.argument("data", type=FILE_PATH, required=False)
@click.option("--mean", is_flag=True, help="The expected response, not a new observation.")
@click.option("--resp", metavar="NAME", help="One of several responses.")
@click.option("--re-formula", metavar="FORMULA", help="The group effects to use: '~0' for none.")
@click.option("--allow-new-levels", is_flag=True, help="Accept levels absent from the fitted data.")
@_prob_option
@_robust_option
@add_options({"seed": SAMPLER_OPTIONS["seed"]} | READ_OPTIONS)
def print_predictions(
    fit_path: Path, data: Path | None, mean: bool, prob: float, **values: Any
) -> None:
    """Print a saved fit's predictions as CSV.

    There is a line for each row of DATA or, without it, for each row that was fitted.
    """
    fit = formulastan.load(fit_path)
    new_data = read_new_data(data, values, fit) if data else None
    options = {name: value for name, value in values.items() if name not in READ_OPTIONS}
    table = (fit.fitted if mean else fit.predict)(
        new_data, probs=get_interval_probs(prob), **options
    )
    click.echo(format_csv(table), nl=False)


@main.command("port")
@click.argument("script", type=FILE_PATH)
def port_script(script: Path) -> None:
    """Print an .R, .Rmd or .qmd file as Python.

    A statement that cannot be ported is kept, under a NOT PORTED comment.
    """
    ported = port_file(script)
    click.echo(ported.code, nl=False)
    for line, reason in ported.not_ported:
        click.echo(f"Line {line}: {reason}", err=True)
    if unported_count := len(ported.not_ported):
        statements = "statement was" if unported_count == 1 else "statements were"
        click.echo(f"{unported_count} {statements} not ported.", err=True)


@main.command("run")
@click.argument("script", type=FILE_PATH)
@click.option("--data", multiple=True, metavar="NAME=FILE", help="A data frame. Repeatable.")
@add_options(READ_OPTIONS)
def run_script(script: Path, data: tuple[str, ...], **values: Any) -> None:
    """Run an .R, .Rmd or .qmd file, without R.

    A script that cannot run in full is rejected before any sampling.

    \b
      formulastan run model.R --data visits=visits.csv
    """
    files = {name: file for name, _, file in (pair.partition("=") for pair in data)}
    if len(files) < len(data) or not all([*files, *files.values()]):
        raise click.BadParameter("expected NAME=FILE, with unique names.", param_hint="--data")
    options = select_given_options(values, READ_OPTIONS)
    options.setdefault("dates", "text")  # The script expects dates as written in the file.
    run_file(script, {name: formulastan.read_data(file, **options) for name, file in files.items()})
