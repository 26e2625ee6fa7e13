"""`ProgramIR`: the input and the output of every compiler pass."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from formulastan.compiler.ir.fragments import Reparameterization
from formulastan.compiler.ir.likelihood_sum import LikelihoodSum
from formulastan.compiler.ir.submodels import IndependentSubmodel, build_factors
from formulastan.compiler.options import CompileOptions
from formulastan.compiler.reparam.basic import Estimate
from formulastan.model import Model
from formulastan.priors.prior import Prior
from formulastan.terms.variables import StanParameter

type Pass = Callable[[ProgramIR], ProgramIR]


@dataclass(frozen=True, eq=False)
class SubmodelIR:
    """The part of the IR that becomes one Stan program."""

    source: IndependentSubmodel
    """The terms, and the likelihood on the rows of the data. Analyses read this form."""
    priors: Mapping[StanParameter, tuple[Prior, ...]]
    sums: tuple[LikelihoodSum, ...]
    """The likelihood as Stan evaluates it. Optimizations rewrite this form."""
    data_only_sums: tuple[LikelihoodSum, ...] = ()
    """Not evaluated. Their data are declared for the user's code."""
    reparameterizations: tuple[Reparameterization, ...] = ()
    whitening: tuple[Reparameterization, ...] = ()
    """Further reparameterizations, whose parameters are declared last."""
    estimates: Mapping[str, Estimate] = field(default_factory=dict)
    """From the Laplace approximation, by parameter name. Empty if there is none."""
    report: tuple[str, ...] = ()
    """The pass report: a line for each optimization, for `fit.tuning()`."""

    @classmethod
    def from_source(
        cls, model: Model, options: CompileOptions, source: IndependentSubmodel
    ) -> Self:
        """Lower each factor to a sum over its rows, with no optimization."""
        parameters = (
            parameter for term in source.terms for parameter in term.get_stan_parameters()
        )
        stanvars = model.model_frame.stanvars
        return cls(
            source,
            {parameter: model.get_priors(parameter) for parameter in parameters},
            tuple(LikelihoodSum(factor, stanvars, options.normalize) for factor in source.factors),
        )

    @property
    def all_reparameterizations(self) -> tuple[Reparameterization, ...]:
        return self.reparameterizations + self.whitening

    def add_report(self, lines: Iterable[str]) -> Self:
        return replace(self, report=(*self.report, *lines))

    def __str__(self) -> str:
        lines = [f"submodel {self.source.name}"]
        lines += (f"  term {type(term).__name__}" for term in self.source.terms)
        lines += (f"  {line}" for node in self.sums for line in str(node).splitlines())
        for node in self.all_reparameterizations:
            inputs = ", ".join(variable.name for variable in node.get_unconstrained_variables())
            lines.append(f"  {', '.join(node.definitions)} = {type(node).__name__}({inputs})")
        return "\n".join([*lines, *(f"  # {line}" for line in self.report)])


@dataclass(frozen=True, eq=False)
class ProgramIR:
    """A model's posterior, as a product of independent submodels."""

    model: Model
    options: CompileOptions
    submodels: tuple[SubmodelIR, ...]

    @classmethod
    def from_model(cls, model: Model, options: CompileOptions) -> Self:
        source = IndependentSubmodel(model.terms, tuple(build_factors(model)))
        return cls(model, options, (SubmodelIR.from_source(model, options, source),))

    def map_submodels(self, rewrite: Callable[[SubmodelIR], SubmodelIR]) -> Self:
        return replace(self, submodels=tuple(map(rewrite, self.submodels)))

    def rewrite_sums(
        self, rewrite: Callable[[LikelihoodSum], tuple[list[LikelihoodSum], list[str]]]
    ) -> Self:
        """Replace each likelihood sum. `rewrite` returns the replacements and report lines."""

        def rewrite_submodel(submodel: SubmodelIR) -> SubmodelIR:
            results = list(map(rewrite, submodel.sums))
            sums = tuple(node for nodes, _ in results for node in nodes)
            report = (line for _, lines in results for line in lines)
            return replace(submodel, sums=sums).add_report(report)

        return self.map_submodels(rewrite_submodel)

    def __str__(self) -> str:
        return "\n".join(map(str, self.submodels))
