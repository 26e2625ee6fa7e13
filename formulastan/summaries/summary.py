"""The tables that brms prints for a fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulastan.backends.config import SamplerConfig
from formulastan.display import Report, Section, format_warning
from formulastan.families.family import Family
from formulastan.inference.diagnostics import compute_convergence_table
from formulastan.inference.run_metadata import RunMetadata
from formulastan.model import Model
from formulastan.model.submodel import Submodel
from formulastan.posterior import Posterior
from formulastan.prediction.draws import Draws
from formulastan.prediction.names import get_summary_labels
from formulastan.prediction.statistics import SummaryStatistics, get_interval_probs
from formulastan.terms.outputs import ParameterClass, count_group_levels
from formulastan.validation import validate_bool, validate_number


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Report):
    """The result of `Fit.summary`, which prints as brms's does.

    A table of parameters has the columns Estimate, Est.Error, the limits of the interval, Rhat,
    Bulk_ESS and Tail_ESS. It is empty if the model has no such parameter.

    Attributes
    ----------
    header : dict of str to str
        The family, links, formula, data and draws, as printed.
    fixed : DataFrame
        Population-level coefficients.
    random : dict of str to DataFrame
        Standard deviations and correlations, by grouping factor.
    splines, gp : DataFrame
        Hyperparameters of smooths, and of Gaussian processes.
    cor_pars, rescor_pars : DataFrame
        Autocorrelation parameters, and residual correlations.
    mo, me : DataFrame
        Simplexes of monotonic effects, and hyperparameters of noisy predictors.
    spec_pars : DataFrame
        Distributional parameters that have no formula.
    params, params_by_level : DataFrame
        Scalar `param()` declarations, and the range of posterior means of those by level.
    ngrps : dict of str to int
        Number of levels, by grouping factor.
    notes : list of str
        The convergence warnings.
    prior : DataFrame or None
        The priors, with `priors=True`.
    """

    header: dict[str, str]
    fixed: pd.DataFrame
    random: dict[str, pd.DataFrame]
    splines: pd.DataFrame
    gp: pd.DataFrame
    cor_pars: pd.DataFrame
    mo: pd.DataFrame
    spec_pars: pd.DataFrame
    me: pd.DataFrame
    rescor_pars: pd.DataFrame
    params: pd.DataFrame
    params_by_level: pd.DataFrame
    ngrps: dict[str, int]
    notes: list[str]
    prior: pd.DataFrame | None

    def _iter_sections(self) -> Iterator[Section]:
        width = max(map(len, self.header))
        lines = (
            f"{name:>{width}}: " + text.replace("\n", "\n" + " " * (width + 2))
            for name, text in self.header.items()
        )
        yield Section("\n".join(lines))
        if self.prior is not None:
            yield Section("Priors:", self.prior, show_index=False)
        yield Section("Smoothing Spline Hyperparameters:", self.splines)
        yield Section("Gaussian Process Hyperparameters:", self.gp)
        yield Section("Correlation Structures:", self.cor_pars)
        for position, (group, table) in enumerate(self.random.items()):
            heading = "" if position else "Multilevel Hyperparameters:\n"
            yield Section(f"{heading}~{group} (Number of levels: {self.ngrps[group]})", table)
        yield Section("Regression Coefficients:", self.fixed)
        yield Section("Monotonic Simplex Parameters:", self.mo)
        yield Section("Further Distributional Parameters:", self.spec_pars)
        yield Section("True Values of Noisy Predictors:", self.me)
        yield Section("Residual Correlations:", self.rescor_pars)
        yield Section("Free Parameters:", self.params)
        heading = "Free Parameters by Level (posterior means):"
        yield Section(heading, self.params_by_level, number_format="{:#.3g}")
        yield from map(Section, self.notes)


def build_summary(posterior: Posterior, priors: bool, prob: float, robust: bool) -> Summary:
    """Return the result of `Fit.summary`."""
    model, draws, settings = posterior.model, posterior.draws, posterior.settings
    table = tabulate_estimates(
        model, draws, validate_number("prob", prob, 0, 1), validate_bool("robust", robust)
    )
    if len(table) and posterior.programs and settings.is_approximate:  # It is no Markov chain.
        table[["Rhat", "Bulk_ESS", "Tail_ESS"]] = np.nan
    notes = [format_warning(problem) for problem in posterior.problems(table)]
    description = describe_draws(draws, posterior.programs, settings, posterior.options.prior_only)
    return assemble_summary(
        model, draws, table, description, notes, validate_bool("priors", priors)
    )


def describe_tuning(posterior: Posterior) -> str:
    """Return the result of `Fit.tuning`."""
    programs, lines = posterior.programs, []
    if len(programs) > 1:
        lines.append(f"The posterior is sampled in {len(programs)} independent blocks.")
    for program in programs:
        adaptation = f"{program.warmup} iterations of warm-up, adapt_delta {program.adapt_delta}"
        lines += [f"{program.name} ({adaptation}):", *(f"  {line}" for line in program.pass_report)]
    return "\n".join(lines) or "This fit was not sampled here."


def tabulate_estimates(
    model: Model, draws: Draws | None, prob: float, robust: bool
) -> pd.DataFrame:
    """Return the estimates and diagnostics of each summary variable that has draws."""
    labels = get_summary_labels(model, draws)
    if not draws or not labels:
        return pd.DataFrame()
    statistics = SummaryStatistics(get_interval_probs(prob), robust)
    columns = ["Estimate", "Est.Error", f"l-{100 * prob:g}% CI", f"u-{100 * prob:g}% CI"]
    table = pd.DataFrame(statistics.compute(draws[labels]), labels, columns)
    return table.join(compute_convergence_table(draws, labels))


def describe_draws(
    draws: Draws | None, programs: Sequence[RunMetadata], settings: SamplerConfig, prior_only: bool
) -> str:
    """Return the "Draws" entry of the summary's header."""
    if draws is None:
        return "none"
    total = f"total post-warmup draws = {len(draws)}"
    if programs and settings.is_approximate:
        description = f"{len(draws)} from the {settings.algorithm} approximation; "
        description += f"seed = {settings.seed}"
    elif programs:
        warmup = max(program.warmup for program in programs)
        description = (
            f"{draws.chain_count} chains, each with iter = {warmup + settings.samples}; "
            f"warmup = {warmup}; thin = {settings.thin}; seed = {settings.seed};\n{total}"
        )
    else:
        description = total
    if prior_only:
        description += ", from the prior alone"
    if data_set_count := len(set(draws.data_sets)):
        description += (
            f";\n{data_set_count} data sets: Rhat is the largest within one, and ESS their sum"
        )
    return description


def assemble_summary(
    model: Model,
    draws: Draws | None,
    table: pd.DataFrame,
    draws_description: str,
    notes: list[str],
    priors: bool,
) -> Summary:
    """Split the table from `tabulate_estimates` by parameter class."""
    all_outputs = model.outputs

    def select_rows(*kinds: ParameterClass, group: str = "") -> pd.DataFrame:
        outputs = [output for output in all_outputs if output.parameter_class in kinds]
        outputs = [output for output in outputs if not output.group or output.group.name == group]
        names = {
            label: row
            for output in outputs
            for label, row in zip(output.labels, output.summary_labels, strict=True)
        }
        return table.loc[[label for label in names if label in table.index]].rename(index=names)

    sizes, submodels = count_group_levels(all_outputs), model.submodels
    families = ", ".join(_format_family(submodel.family) for submodel in submodels)
    header = {
        "Family": f"MV({families})" if len(submodels) > 1 else families,
        "Links": "\n".join(map(_format_links, submodels)),
        "Formula": repr(model.formula),
        "Response": "\n".join(filter(None, map(_describe_response, submodels))),
        "Data": f"{len(model.frame):,} observations",
        "Draws": draws_description,
    }
    return Summary(
        {name: text for name, text in header.items() if text},
        fixed=select_rows(ParameterClass.INTERCEPT, ParameterClass.COEFFICIENT),
        random={
            name: select_rows(
                ParameterClass.GROUP_SCALE,
                ParameterClass.CORRELATION,
                ParameterClass.GROUP_DF,
                group=name,
            )
            for name in sizes
        },
        splines=select_rows(ParameterClass.SMOOTH_SCALE),
        gp=select_rows(ParameterClass.GAUSSIAN_PROCESS),
        cor_pars=select_rows(ParameterClass.AUTOCORRELATION),
        mo=select_rows(ParameterClass.SIMPLEX),
        spec_pars=select_rows(ParameterClass.DISTRIBUTIONAL),
        me=select_rows(ParameterClass.MEASUREMENT_ERROR),
        rescor_pars=select_rows(ParameterClass.RESIDUAL_CORRELATION),
        params=select_rows(ParameterClass.USER),
        params_by_level=_summarize_level_means(model, draws),
        ngrps=sizes,
        notes=notes,
        prior=model.prior_table.to_frame() if priors else None,
    )


def _format_family(family: Family) -> str:
    components = ", ".join(component.name for component in family.components)
    return f"{family.name}({components})" if components else family.name


def _format_links(submodel: Submodel) -> str:
    linked = (dpar for dpar in submodel.family.dpars if dpar.name in submodel.links)
    return "; ".join(
        f"{dpar.display_name} = {submodel.model_parameters[dpar.name].dpar.links[0]}"
        for dpar in linked
    )


def _describe_response(submodel: Submodel) -> str:
    text = submodel.response_spec.response.describe()
    return f"{submodel.resp}: {text}" if text and submodel.resp else text


def _summarize_level_means(model: Model, draws: Draws | None) -> pd.DataFrame:
    """Summarize the posterior means over levels for each `param(per=)`."""
    rows = {}
    for output in model.outputs:
        if draws and output.parameter_class is ParameterClass.USER_BY_LEVEL:
            means = np.quantile(draws[output.labels].mean(axis=0), [0, 0.5, 1])
            rows[output.labels[0].partition("[")[0]] = [len(output.labels), *means]
    return pd.DataFrame.from_dict(rows, "index", columns=["Levels", "Min", "Median", "Max"])
