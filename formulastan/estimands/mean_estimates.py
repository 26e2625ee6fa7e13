"""The result of `emmeans` and `emtrends`: estimates with contrasts and a back-transformation."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from formulastan.design.levels import format_level
from formulastan.estimands.contrasts import HypothesisLike
from formulastan.estimands.estimates import Estimates, Transform
from formulastan.estimands.labels import format_rows
from formulastan.estimands.mean_contrasts import ContrastMethod, build_contrasts
from formulastan.families.links import LINKS
from formulastan.prediction.names import select_names
from formulastan.type_aliases import Names
from formulastan.validation import validate_call

_RATIO_NAMES = {"log": "ratio", "logit": "odds.ratio"}


@dataclass(frozen=True, eq=False)
class ResponseScale:
    """The link of each row of some estimates, and their attributes after its inversion."""

    links: tuple[str, ...]
    labels: pd.DataFrame
    title: str
    estimate_name: str
    null_value: float | None = None
    default_rope: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class MarginalMeans(Estimates):
    """Estimated marginal means, trends or their contrasts, with the attributes of `Estimates`.

    Attributes
    ----------
    by : tuple of str
        Label columns within which `contrast` compares.
    estimate_name : str
        Name of the estimate's column in R's emmeans, such as "emmean" or "odds.ratio".
    response_scale : ResponseScale, optional
        The back-transformation, if the draws are on a link scale.
    link_scale : MarginalMeans, optional
        The same estimates on the link scale, if the draws are back-transformed.
    """

    by: tuple[str, ...] = ()
    estimate_name: str = "emmean"
    response_scale: ResponseScale | None = None
    link_scale: MarginalMeans | None = None

    @validate_call("interaction simple combine adjust")
    def contrast(
        self,
        method: ContrastMethod = "eff",
        by: Names | None = None,
        ref: int | str | None = None,
    ) -> MarginalMeans:
        """Compute contrasts within each draw and each `by` group.

        Contrasts are computed on the link scale. Those of back-transformed means are reported as
        ratios for a log link, as odds ratios for a logit link, and otherwise on the link scale.

        Parameters
        ----------
        method : str or dict, default "eff"
            "pairwise", "revpairwise", "trt.vs.ctrl", "trt.vs.ctrlk", "consec", "eff", "del.eff" or
            "poly"; or coefficients by name, as in {"a vs. rest": [1, -0.5, -0.5]}.
        by : str or sequence of str, optional
            Columns within which to compare. Defaults to the current ones; [] compares all rows.
        ref : str or int, optional
            Control of "trt.vs.ctrl": its label, or its index counting from 1. Defaults to 1.

        Returns
        -------
        MarginalMeans
            A row for each contrast, named in the column `contrast`, and each group.
        """
        source, labels = self.link_scale or self, self.labels
        by_names = (
            list(self.by) if by is None else parse_columns(by, [*labels], "column of the means")
        )
        row_names = np.array(_name_rows(labels.drop(columns=by_names)), dtype=object)
        groups = (
            labels.groupby(by_names, sort=False, observed=True, dropna=False).ngroup().to_numpy()
            if by_names
            else np.zeros(len(labels), dtype=int)
        )
        scale = source.response_scale
        links = np.array(scale.links if scale else ["identity"] * len(labels))
        draws, first_rows, names, ratio_names, ratio_links = [], [], [], [], []
        for rows in (np.flatnonzero(groups == group) for group in pd.unique(groups)):
            contrasts = build_contrasts(method, row_names[rows].tolist(), ref)
            values, coefficients = source.draws[:, rows], contrasts.coefficients
            # A mean without observations is NaN, and affects only the contrasts that include it.
            is_missing = np.isnan(values).any(axis=0)
            combined = np.where(is_missing, 0, values) @ coefficients
            draws.append(np.where(coefficients[is_missing].any(axis=0), np.nan, combined))
            link, *other_links = {*links[rows].tolist()}
            is_ratio = link in _RATIO_NAMES and not other_links
            is_ratio &= np.allclose(coefficients.sum(axis=0), 0)
            first_rows += [rows[0]] * len(contrasts.names)
            names += contrasts.names
            ratio_names += contrasts.ratio_names if is_ratio else contrasts.names
            ratio_links += [link if is_ratio else "identity"] * len(contrasts.names)
        by_labels = labels[by_names].iloc[first_rows].reset_index(drop=True)
        result = replace(
            source,
            labels=_prepend_names(names, by_labels),
            draws=np.hstack(draws),
            conf_level=self.conf_level,
            title=f"Contrast of {source.title}",
            null_value=0.0,
            by=tuple(by_names),
            estimate_name="estimate",
            response_scale=scale
            and _build_ratio_scale(
                ratio_links, _prepend_names(ratio_names, by_labels), scale.title
            ),
        )
        return result.back_transform() if self.link_scale else result

    def back_transform(self) -> Self:
        """Apply the inverse link to each draw, as `type="response"` does.

        Returns
        -------
        MarginalMeans
            Means on the response scale, or contrasts as ratios where the link is log or logit.
        """
        if (scale := self.response_scale) is None:
            return self
        draws, links = self.draws.copy(), np.array(scale.links)
        for link in {*scale.links}:
            draws[:, links == link] = LINKS[link].invert(draws[:, links == link])
        return replace(
            self,
            labels=scale.labels,
            draws=draws,
            title=scale.title,
            null_value=scale.null_value,
            default_rope=scale.default_rope,
            estimate_name=scale.estimate_name,
            response_scale=None,
            link_scale=self,
        )

    def with_hypothesis(self, hypothesis: HypothesisLike) -> Self:
        """Apply `Estimates.with_hypothesis` to the draws on their current scale."""
        result = super().with_hypothesis(hypothesis)
        by = tuple(name for name in self.by if name in result.labels)
        return replace(
            result, by=by, estimate_name="estimate", response_scale=None, link_scale=None
        )

    def with_transform(self, transform: Transform) -> Self:
        """Apply `Estimates.with_transform`. Later contrasts are differences on the new scale."""
        return replace(super().with_transform(transform), response_scale=None, link_scale=None)


def parse_columns(names: Names | None, known: list[str], description: str) -> list[str]:
    """Validate `names` against `known`. None and an empty sequence select nothing."""
    is_empty = names is None or (isinstance(names, list | tuple) and not names)
    return [] if is_empty else select_names(names, known, description)


def _name_rows(labels: pd.DataFrame) -> list[str]:
    """Join the labels of each row. A number is prefixed with its column name, as in "dose10"."""
    columns = {}
    for name in labels:
        texts = labels[name].map(format_level).astype(object)
        if pd.to_numeric(texts, errors="coerce").notna().all():
            texts = [f"{name}{text}" for text in format_rows(labels[[name]])]
        columns[name] = texts
    return format_rows(pd.DataFrame(columns, labels.index))


def _prepend_names(names: list[str], by_labels: pd.DataFrame) -> pd.DataFrame:
    """Return `names` as the column "contrast", or "contrast1" if that is in `by_labels`."""
    column, number = "contrast", 0
    while column in by_labels:
        column = f"contrast{(number := number + 1)}"
    return pd.concat([pd.DataFrame({column: names}), by_labels], axis=1)


def _build_ratio_scale(links: list[str], labels: pd.DataFrame, title: str) -> ResponseScale | None:
    """Return the exponentiation of the contrasts on the log and logit scales, if there are any."""
    if (distinct := {*links}) == {"identity"}:
        return None
    name = _RATIO_NAMES[links[0]] if len(distinct) == 1 else "estimate"
    description = {"ratio": "Ratio", "odds.ratio": "Odds ratio"}.get(name, "Ratio or difference")
    return ResponseScale(
        tuple("identity" if link == "identity" else "log" for link in links),
        labels,
        f"{description} of {title}",
        name,
        None if "identity" in distinct else 1.0,
    )
