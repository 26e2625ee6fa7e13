"""A horseshoe or R2D2 prior: the scales of one formula's coefficients, with their joint prior."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from formulastan.arrays import Array, StanData
from formulastan.design.model_frame import ModelFrame
from formulastan.errors import PriorError, UnsupportedError, error_context
from formulastan.intervals import REAL
from formulastan.priors.scope import Hyperparameter
from formulastan.priors.shrinkage import HorseshoePrior, R2D2Prior, Shrinkage
from formulastan.priors.specification import PriorKey
from formulastan.priors.table import PriorTable
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.protocols import HyperparameterSource
from formulastan.terms.term import SingleParameterTerm, Term
from formulastan.terms.unconstrained_variable import UnconstrainedVariable
from formulastan.terms.variables import StanParameter

# The prefixes of the members' draw labels, in the order of R2D2's concentrations.
_STEM_ORDER = ("b", "bQ", "bsp", "bs", "sds", "sdgp", "sd")
_SUPPORTED_CLASSES = ("b", "sds", "sdgp", "sd")
_UNSUPPORTED_CLASSES = ("ar", "ma", "sderr", "sdcar")


@dataclass(frozen=True)
class ShrinkageMember:
    """A parameter under a shrinkage prior: coefficients with a scale each, or scales themselves."""

    parameter: StanParameter
    labels: tuple[str, ...]

    @property
    def stem(self) -> str:
        return self.labels[0].partition("_")[0]

    @property
    def is_scale(self) -> bool:
        return self.parameter.slots[0].key.class_ != "b"

    @property
    def variable(self) -> str:
        return self.parameter.name if self.is_scale else f"sd{self.parameter.name}"


@dataclass(frozen=True, eq=False)
class ShrinkageScales(HyperparameterSource, SingleParameterTerm):
    """The scales of all the `members` that share one shrinkage prior."""

    model_parameter: ModelParameter
    members: tuple[ShrinkageMember, ...]
    autoscale_variable: str
    """The Stan variable that the scales are relative to, or "" for none."""

    @property
    def definitions(self) -> list[str]:
        return [member.variable for member in self.members]

    @property
    def dependencies(self) -> list[str]:
        return [self.autoscale_variable] if self.autoscale_variable else []

    @property
    def scale_count(self) -> int:
        return sum(member.parameter.length for member in self.members)

    def get_stan_data(self) -> StanData:
        return {f"n_shrunk{self.model_parameter.suffix}": self.scale_count}

    def get_outputs(self) -> list[OutputVariable]:
        return [
            OutputVariable(
                member.variable,
                tuple(map(_format_scale_label, member.labels)),
                ParameterClass.LATENT,
            )
            for member in self.members
            if not member.is_scale
        ]

    def _build_output(self, name: str) -> OutputVariable:
        return OutputVariable(
            name + self.model_parameter.suffix,
            (self.model_parameter.format_label(name),),
            ParameterClass.LATENT,
        )

    def _build_hyperparameter(self, name: str, typical_value: float) -> Hyperparameter:
        output = self._build_output(name)
        return Hyperparameter(output.labels[0], output.variable, typical_value)


@dataclass(frozen=True, eq=False)
class HorseshoeScales(ShrinkageScales):
    """The scales of a regularized horseshoe prior."""

    template = "terms/horseshoe.stan.jinja"
    prior: HorseshoePrior
    row_count: int

    @property
    def global_scale(self) -> float:
        ratio = self.prior.par_ratio
        return self.prior.scale_global if ratio is None else ratio / math.sqrt(self.row_count)

    def get_stan_data(self) -> StanData:
        return super().get_stan_data() | {
            f"hs_scale_global{self.model_parameter.suffix}": self.global_scale
        }

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        sizes = {"hs_global": (), "hs_slab": (), "hs_local": (self.scale_count,)}
        variables = (
            UnconstrainedVariable.from_shape(name + self.model_parameter.suffix, *size)
            for name, size in sizes.items()
        )
        return [variable.add_transform(np.exp) for variable in variables]

    def get_outputs(self) -> list[OutputVariable]:
        return [
            self._build_output("hs_global"),
            self._build_output("hs_slab"),
            *super().get_outputs(),
        ]

    def get_hyperparameters(self) -> list[Hyperparameter]:
        return [
            self._build_hyperparameter("hs_global", self.global_scale),
            self._build_hyperparameter("hs_slab", 1.0),
        ]

    def draw_prior(
        self, known_draws: Mapping[str, Any], rng: np.random.Generator, draw_count: int
    ) -> dict[str, Array]:
        df, suffix = self.prior.df_slab, self.model_parameter.suffix
        draws = {f"hs_slab{suffix}": df / rng.chisquare(df, draw_count)}
        if (
            autoscale := known_draws.get(self.autoscale_variable) if self.autoscale_variable else 1
        ) is not None:
            standard_draws = np.abs(rng.standard_t(self.prior.df_global, draw_count))
            draws[f"hs_global{suffix}"] = autoscale * self.global_scale * standard_draws
        return draws


@dataclass(frozen=True, eq=False)
class R2D2Scales(ShrinkageScales):
    """The scales of an R2D2 prior."""

    template = "terms/r2d2.stan.jinja"
    prior: R2D2Prior

    @property
    def beta_shapes(self) -> tuple[float, float]:
        """The shape parameters of the beta prior on R²."""
        return self.prior.mean_R2 * self.prior.prec_R2, (
            1 - self.prior.mean_R2
        ) * self.prior.prec_R2

    def get_stan_data(self) -> StanData:
        concentrations = np.resize(self.prior.cons_D2, self.scale_count)
        return super().get_stan_data() | {
            f"R2D2_cons_D2{self.model_parameter.suffix}": concentrations
        }

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        r_squared = UnconstrainedVariable.from_shape(f"R2D2_R2{self.model_parameter.suffix}")
        log_gammas = UnconstrainedVariable.from_shape(
            f"R2D2_logs{self.model_parameter.suffix}", self.scale_count
        )
        return [r_squared.add_transform(special.expit), log_gammas]

    def get_outputs(self) -> list[OutputVariable]:
        return [
            self._build_output("R2D2_R2"),
            self._build_output("R2D2_tau2"),
            *super().get_outputs(),
        ]

    def get_hyperparameters(self) -> list[Hyperparameter]:
        return [self._build_hyperparameter("R2D2_R2", self.prior.mean_R2)]

    def draw_prior(
        self, known_draws: Mapping[str, Any], rng: np.random.Generator, draw_count: int
    ) -> dict[str, Array]:
        return {f"R2D2_R2{self.model_parameter.suffix}": rng.beta(*self.beta_shapes, draw_count)}


def build_shrinkage_terms(
    terms: Sequence[Term],
    table: PriorTable,
    autoscale_variables: Mapping[ModelParameter, str],
    model_frame: ModelFrame,
) -> Iterator[Term]:
    """Build a term for each parameter in `autoscale_variables` that has a shrinkage prior."""
    priors: dict[PriorKey, Shrinkage] = {}
    for key, spec in table.user_specs.items():
        slot = next(slot for slot in table.slots if key in slot.key.inheritance_chain)
        prior = table.resolve_prior(replace(slot, key=key)).shrinkage
        if prior and spec.text and not _is_class_prior_copy(key, table):
            with error_context(None, f"The prior for {key}: "):
                _check_prior_key(key, table)
            priors[key] = prior
    # The parameters of cs() share their prior keys with `mu`, which comes later and replaces them.
    for parameter in {
        parameter.build_slot("b", "", REAL).key: parameter for parameter in autoscale_variables
    }.values():
        class_keys = [parameter.build_slot(class_, "", REAL).key for class_ in _SUPPORTED_CLASSES]
        if not (class_priors := {key: priors[key] for key in class_keys if key in priors}):
            continue
        with error_context(None, f"The prior for {next(iter(class_priors))}: "):
            prior, members = (
                _select_main_prior([*class_priors.values()]),
                _find_members(terms, [*class_priors]),
            )
            autoscale = autoscale_variables[parameter] if prior.autoscale else ""
            if isinstance(prior, HorseshoePrior):
                yield HorseshoeScales(
                    parameter,
                    members,
                    autoscale,
                    prior,
                    len(model_frame.get_subset(parameter.resp).frame),
                )
                continue
            term = R2D2Scales(parameter, members, autoscale, prior)
            if len(prior.cons_D2) not in (1, term.scale_count):
                concentration_count = len(prior.cons_D2)
                raise PriorError(
                    f"cons_D2 needs one concentration, or {term.scale_count}; "
                    f"got {concentration_count}."
                )
            yield term


def _is_class_prior_copy(key: PriorKey, table: PriorTable) -> bool:
    """Return whether `key` repeats its class's prior, as when `prior_summary` is passed back."""
    class_spec = table.user_specs.get(key.inheritance_chain[-1])
    return bool(
        class_spec and key.inheritance_chain[1:] and class_spec.text == table.user_specs[key].text
    )


def _check_prior_key(key: PriorKey, table: PriorTable) -> None:
    """Raise an error unless `key` is a whole supported class, with no bounds or overrides."""
    if key.class_ in _UNSUPPORTED_CLASSES:
        raise UnsupportedError(f"A shrinkage prior is not supported on the class {key.class_!r}.")
    if key.class_ not in _SUPPORTED_CLASSES or key != key.inheritance_chain[-1]:
        raise PriorError("A shrinkage prior is for a whole class: b, sd, sds or sdgp.")
    natural_lower = None if key.class_ == "b" else 0
    for other_key, spec in table.user_specs.items():
        is_bounded = spec.lower not in (None, natural_lower) or spec.upper is not None
        if key in other_key.inheritance_chain and is_bounded:
            raise PriorError("A shrinkage prior takes no bounds.")
        if (
            key in other_key.inheritance_chain[1:]
            and spec.text
            and not _is_class_prior_copy(other_key, table)
        ):
            raise PriorError(
                f"It applies to the whole class, so {other_key} cannot have its own prior."
            )


def _select_main_prior(priors: list[Shrinkage]) -> Shrinkage:
    """Select the prior whose arguments apply to all the classes that share it."""
    if len({*map(type, priors)}) > 1:
        raise PriorError("One formula cannot have both horseshoe() and R2D2().")
    main_priors = [prior for prior in priors if prior.main or len(priors) == 1]
    if len(main_priors) != 1:
        raise PriorError("Of the classes that share a shrinkage prior, one must say main = TRUE.")
    return main_priors[0]


def _find_members(terms: Sequence[Term], keys: list[PriorKey]) -> tuple[ShrinkageMember, ...]:
    """Find the parameters of `terms` whose class is one of `keys`, in `_STEM_ORDER`."""
    members = []
    for term in terms:
        labels = {output.variable: output.labels for output in term.get_outputs()}
        for parameter in term.get_stan_parameters():
            classes = {slot.key.inheritance_chain[-1] for slot in parameter.slots}
            if classes & {*keys} and len(classes) > 1:
                raise PriorError(
                    "A shrinkage prior cannot be on effects that an ID joins to another formula's."
                )
            if classes & {*keys}:
                members.append(ShrinkageMember(parameter, labels[parameter.name]))
    for member in members:
        if member.stem not in _STEM_ORDER:
            raise UnsupportedError(f"A shrinkage prior is not supported on {member.labels[0]}.")
    group_key_counts = Counter(
        slot.key for member in members for slot in member.parameter.slots if slot.key.group
    )
    if max(group_key_counts.values(), default=1) > 1:
        raise PriorError("A shrinkage prior cannot be on the scales of a group term with `by`.")
    return tuple(sorted(members, key=lambda member: _STEM_ORDER.index(member.stem)))


def _format_scale_label(label: str) -> str:
    return "sd" + label.replace("bQ_", "b_", label.startswith("bQ_"))
