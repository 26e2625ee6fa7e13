"""The prior table: the keys that accept a prior, and inheritance between them."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import pandas as pd

from formulastan.errors import PriorError, error_context, suggest_name
from formulastan.formula.parser import parse
from formulastan.formula.syntax import Literal, format_r_number, substitute
from formulastan.intervals import Interval
from formulastan.priors.prior import MULTIVARIATE_PRIORS, Prior
from formulastan.priors.scope import PriorScope
from formulastan.priors.specification import PriorKey, Priors, PriorSpec, parse_prior_row


@dataclass(frozen=True)
class PriorSlot:
    """A parameter that accepts a prior, with its default and support."""

    key: PriorKey
    default: str
    support: Interval
    is_settable: bool = True
    """False if the table only displays a prior that was declared with `param`."""
    dpar_alias: str = ""
    """The family's name for `mu`, which a prior may use as its `dpar`."""
    has_specific_default: bool = False
    """True if the default is specific to this key. Its class then has no default."""
    bound_labels: tuple[str, ...] = ("", "")
    """The labels that the table displays for data-dependent bounds of the support."""


@dataclass(frozen=True)
class PriorTable:
    """A model's prior slots, with the user's specifications matched to them."""

    slots: tuple[PriorSlot, ...]
    scope: PriorScope
    user_specs: Mapping[PriorKey, PriorSpec]

    @classmethod
    def from_priors(
        cls,
        slots: Iterable[PriorSlot],
        scope: PriorScope,
        priors: Priors | pd.DataFrame,
        inherited: Priors,
    ) -> Self:
        """Assign priors to rows. Each of `priors` must name a row, and no row may have two.

        Each of `inherited` applies only if its row exists and `priors` does not list that row.
        """
        table = cls(tuple(slots), scope, {})
        slots_by_key = table._build_rows()
        rows = {_strip_whitespace(row): row for row in slots_by_key}
        aliases = ((row, slot.dpar_alias) for row, slot in slots_by_key.items() if slot.dpar_alias)
        rows |= {replace(_strip_whitespace(row), dpar=alias): row for row, alias in aliases}
        if isinstance(priors, pd.DataFrame):
            specs = tuple(table._find_edits(priors))
            listed = {parse_prior_row(row | _NO_BOUNDS).key for row in priors.to_dict("records")}
        else:
            specs, listed = priors.specs, set()
        user_specs: dict[PriorKey, PriorSpec] = {}
        for spec in specs:
            row = rows.get(_strip_whitespace(spec.key))
            if row is None:
                hint = _suggest_key(spec.key, list(rows.values()))
                raise PriorError(f"The model has no parameter for {spec.key}.", hint=hint)
            if row in user_specs:
                raise PriorError(f"There are two priors for {row}.")
            if not slots_by_key[row].is_settable:
                raise PriorError(f"The prior for {row} is set by its param(). Change it there.")
            user_specs[row] = spec
        for spec in inherited.specs:
            row = rows.get(_strip_whitespace(spec.key))
            if row and row not in listed and slots_by_key[row].is_settable:
                user_specs.setdefault(row, spec)
        table = replace(table, user_specs=user_specs)
        for row in user_specs:  # Validate even a prior that all of its coefficients override.
            table.resolve_prior(replace(slots_by_key[row], key=row))
        return table

    def resolve_prior(self, slot: PriorSlot) -> Prior:
        text = self._resolve_text(slot.key, slot)
        with error_context(None, f"The prior for {slot.key}: "):
            for name, description in MULTIVARIATE_PRIORS.items():
                if slot.default.startswith(name) != text.startswith(name):
                    short_name = name.partition("_")[0]
                    raise PriorError(
                        f"{short_name}() is the prior for {description}, and for nothing else."
                    )
            return _parse_prior(text, self.scope, self.resolve_bounds(slot.key, slot))

    def to_frame(self) -> pd.DataFrame:
        """Return the table in brms's format. The source "(vectorized)" marks inherited priors."""
        records, slots_by_key = [], self._build_rows()
        for row, slot in slots_by_key.items():
            bounds = self.resolve_bounds(row, slot)
            class_key = row.inheritance_chain[-1]
            has_specific_default = (
                slot.has_specific_default or slot.default != slots_by_key[class_key].default
            )
            ancestors = [
                self.user_specs[parent]
                for parent in row.inheritance_chain[1:]
                if parent in self.user_specs
            ]
            is_set_above = any(prior.text or not slot.has_specific_default for prior in ancestors)
            inherits = row != class_key and (is_set_above or not has_specific_default)
            is_user_set = row in self.user_specs or not slot.is_settable
            source = "user" if is_user_set else "(vectorized)" if inherits else "default"
            text = self._format_text(self._resolve_text(row, slot))
            bound_texts = map(
                _format_bound,
                astuple(bounds),
                astuple(slot.support),
                slot.bound_labels,
                strict=False,
            )
            names = (row.class_, row.coef, row.group, row.resp, row.dpar, row.nlpar)
            records.append([text, *names, *bound_texts, source])
        columns = "prior class coef group resp dpar nlpar lb ub source".split()
        return pd.DataFrame(records, columns=columns)

    def get_user_priors(self) -> Priors:
        """Return the priors that were set, each under its row's canonical target."""
        return Priors(tuple(replace(prior, key=row) for row, prior in self.user_specs.items()))

    def to_default_frame(self) -> pd.DataFrame:
        return replace(self, user_specs={}).to_frame()

    def _build_rows(self) -> dict[PriorKey, PriorSlot]:
        rows: dict[PriorKey, PriorSlot] = {}
        for slot in self.slots:
            for row in slot.key.inheritance_chain:
                # A class whose members have different defaults has no default.
                differs = rows.get(row, slot).default != slot.default
                differs |= slot.has_specific_default and row != slot.key
                rows[row] = replace(slot, default="") if differs else slot
        order = sorted(
            rows,
            key=lambda key: (
                key.class_.lower(),
                key.resp,
                key.group,
                key.dpar,
                key.nlpar,
                bool(key.coef),
            ),
        )
        return {row: rows[row] for row in order}

    def _resolve_text(self, row: PriorKey, slot: PriorSlot) -> str:
        for ancestor in row.inheritance_chain:
            spec = self.user_specs.get(ancestor)
            may_be_flat = ancestor == row.inheritance_chain[-1] and not slot.has_specific_default
            if spec and (spec.text or may_be_flat):
                return spec.text
        return self._stored_defaults.get(row, slot.default)

    @cached_property
    def _stored_defaults(self) -> dict[PriorKey, str]:
        """The defaults when the model was built. A loaded model's terms may now have others."""
        return {slot.key: slot.default for slot in self.slots}

    def resolve_bounds(self, row: PriorKey, slot: PriorSlot) -> Interval:
        specs = [
            self.user_specs[ancestor]
            for ancestor in row.inheritance_chain
            if ancestor in self.user_specs
        ]
        lower = next((spec.lower for spec in specs if spec.lower is not None), -math.inf)
        upper = next((spec.upper for spec in specs if spec.upper is not None), math.inf)
        return Interval(lower, upper) & slot.support

    def _format_text(self, text: str) -> str:
        if not any(name in text for name in self.scope.constants):
            return text or "(flat)"
        symbolic_names = [name for name in self.scope.constants if name.startswith("min_Y")]
        replacements = {
            name: Literal(value)
            for name, value in self.scope.constants.items()
            if name not in symbolic_names
        }
        return str(substitute(parse(text), replacements))

    def _find_edits(self, edited: pd.DataFrame) -> Iterator[PriorSpec]:
        """Yield the rows of `edited`, such as a changed `default_prior`, that are not defaults."""
        defaults = self.to_frame()
        if missing := [column for column in defaults if column not in edited]:
            raise PriorError(f"A table of priors needs the column {missing[0]!r}.")
        bound_labels = {label for slot in self.slots for label in slot.bound_labels}

        def parse_row(row: dict[Any, Any]) -> PriorSpec:
            return parse_prior_row(
                row | {column: "" for column in ("lb", "ub") if row[column] in bound_labels}
            )

        unchanged = set(map(parse_row, defaults.to_dict("records")))
        specs = map(parse_row, edited.to_dict("records"))
        return (spec for spec in specs if spec not in unchanged)


_NO_BOUNDS: dict[Any, None] = {"lb": None, "ub": None}
_parse_prior = lru_cache(Prior.from_text)


def _format_bound(bound: float, support_bound: float, label: str) -> str:
    if label and bound == support_bound:
        return label
    return format_r_number(bound) if math.isfinite(bound) else ""


def _strip_whitespace(key: PriorKey) -> PriorKey:
    return replace(key, coef="".join(key.coef.split()))


def _suggest_key(requested: PriorKey, rows: list[PriorKey]) -> str:
    """Return a hint about the first field in which `requested` differs from all `rows`."""
    for field in ("class_", "resp", "dpar", "nlpar", "group", "coef"):
        value = getattr(requested, field)
        if not (matching := [row for row in rows if getattr(row, field) == value]):
            choices = sorted({getattr(row, field) for row in rows} - {""})
            break
        rows = matching
    if not value or (field == "coef" and not choices and not requested.group):
        return "default_prior() lists the rows. Is a group, dpar, nlpar or resp missing?"
    return f"There is no {field.rstrip('_')} {value!r} there. {suggest_name(value, choices) or ''}"
