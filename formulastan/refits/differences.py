"""Comparison of model specs and sampler options, for `file=` and `combine_models`."""

from collections.abc import Iterator
from dataclasses import asdict, replace

from formulastan.backends import get_backend
from formulastan.families.custom import CustomFamily
from formulastan.families.family import Family
from formulastan.model import Model
from formulastan.posterior import Posterior
from formulastan.priors.specification import Priors
from formulastan.storage.fingerprint import compute_fingerprint


def find_spec_differences(first: Model, second: Model) -> Iterator[str]:
    """Yield the name of each part in which the specs of two models differ."""
    if _describe_formula(first) != _describe_formula(second):
        yield "formula"
    if first.legacy_semantics != second.legacy_semantics:
        yield "formula or default priors, which an earlier release interpreted differently"
    yield from _find_unequal_values(_describe_spec(first), _describe_spec(second))


def find_option_differences(first: Posterior, second: Posterior) -> Iterator[str]:
    """Yield the name of each compiler or sampler option that differs and affects the draws."""
    return _find_unequal_values(_describe_options(first), _describe_options(second))


def _find_unequal_values(first: dict[str, object], second: dict[str, object]) -> Iterator[str]:
    return (
        name
        for name in first
        if compute_fingerprint(first[name]) != compute_fingerprint(second[name])
    )


def _describe_formula(model: Model) -> object:
    return [replace(member, family=None) for member in model.formula.members], bool(model.rescor)


def _describe_spec(model: Model) -> dict[str, object]:
    spec = model.spec
    assert isinstance(spec.priors, Priors)
    return {
        "family": [
            [_describe_family(submodel.family), submodel.response_spec.response.hurdle_category]
            for submodel in model.submodels
        ],
        "priors": sorted(map(repr, spec.priors.specs)),
        "contrasts": sorted(map(list, {**spec.data_contrasts, **spec.contrasts}.items())),
        "drop_unused_levels": spec.drop_unused_levels,
        "knots": sorted(map(list, spec.knots.items())),
        "data2": sorted(map(list, spec.data2.items())),
        "stanvars": [vars(stanvar) for stanvar in spec.stanvars.members],
    }


def _describe_family(family: Family) -> list[object]:
    """Return the family's arguments as plain values. Python callbacks do not affect the draws."""
    arguments = {key: value for key, value in family.arguments if key != "hurdle"}
    definition = family.constructor_arguments if isinstance(family, CustomFamily) else ()
    return [
        family.name,
        sorted(map(list, (arguments | family.link_arguments).items())),
        [_describe_family(component) for component in family.components],
        family.main_dpar.is_ordered,
        {key: None if callable(value) else value for key, value in definition},
    ]


def _describe_options(fit: Posterior) -> dict[str, object]:
    options = asdict(fit.options) | asdict(fit.settings)
    options["backend"] = get_backend(fit.settings.backend).name  # One backend has several names.
    options["sample_prior"] = [options.pop("prior_only"), options.pop("prior_draws")]
    options["init"] = [options.pop("init_radius"), *options.pop("inits")]
    options["iter"], options["threads"] = options.pop("samples"), options.pop("threading")
    del options["cores"], options["refresh"], options["normalize"]
    return options
