"""The default priors of the releases that wrote formats 1 to 3, where they differ from today's."""

from collections.abc import Iterator
from dataclasses import replace

from formulastan.model.build import ModelTerms
from formulastan.model.default_prior_parameters import compute_prior_parameters
from formulastan.priors.table import PriorTable
from formulastan.terms.offset import OffsetTerm

_INTERCEPT_SCALE = 2.5


def restore_legacy_priors(table: PriorTable, model_terms: ModelTerms) -> PriorTable:
    # The intercept of a centered non-linear parameter was not flat.
    slots = tuple(
        replace(slot, default=f"student_t(3, 0, {_INTERCEPT_SCALE})")
        if slot.key.class_ == "Intercept" and slot.key.nlpar
        else slot
        for slot in table.slots
    )
    # Of a prior for the whole class `lscale`, only the bounds applied.
    user_specs = {
        row: replace(prior, text="") if row.class_ == "lscale" and not row.coef else prior
        for row, prior in table.user_specs.items()
    }
    scope = replace(
        table.scope, constants=table.scope.constants | dict(_compute_parameters(model_terms))
    )
    return replace(table, slots=slots, user_specs=user_specs, scope=scope)


def describe_prior_changes(current: PriorTable, legacy: PriorTable) -> Iterator[str]:
    for current_slot, legacy_slot in zip(current.slots, legacy.slots, strict=True):
        if current_slot.is_settable and current.resolve_prior(current_slot) != legacy.resolve_prior(
            legacy_slot
        ):
            yield f"{legacy_slot.key} had another prior, which prior_summary() shows"


def _compute_parameters(model_terms: ModelTerms) -> Iterator[tuple[str, float]]:
    for submodel in model_terms.submodels:
        main = submodel.main_parameter
        # The scale for the intercept of sigma did not depend on the response.
        yield "log_response_scale" + main.resp_suffix, _INTERCEPT_SCALE
        if submodel.family.components:  # Every component used the offset of the first.
            frame = model_terms.frame_with_subsets.get_subset(submodel.resp).frame
            terms = (term for term in model_terms.terms if isinstance(term, OffsetTerm))
            offset = sum(
                term.compute_mean_offset(frame)
                for term in terms
                if term.model_parameters == (main,)
            )
            offsets = dict.fromkeys(submodel.model_parameters, offset)
            y = submodel.response_spec.select_response(frame)
            for name, value in compute_prior_parameters(y, submodel.family, offsets).items():
                if name.startswith("mu"):
                    yield name + main.resp_suffix, value
