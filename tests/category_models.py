"""Ordinal, categorical and compositional data, and models that cover their templates."""

import numpy as np
from scipy.special import softmax

from formulastan import acat, bf, categorical, cratio, cumulative, logistic_normal, set_prior
from tests import models
from tests.models import DATA, SLOPE_PRIOR


def add_category_columns(frame, seed=0):
    rng, x = np.random.default_rng(seed), frame.x.to_numpy()
    probabilities = softmax(np.column_stack([0 * x, 0.6 * x, -0.4 * x]), axis=1)
    proportions = np.array([rng.dirichlet(12 * row) for row in probabilities])
    counts = rng.multinomial(frame.n, proportions)
    return frame.assign(
        **dict(zip(["sand", "silt", "clay"], proportions.T, strict=True)),
        **dict(zip(["bus", "car", "bike"], counts.T, strict=True)),
        kind=np.array(["lo w", "mid-1", "<top>"])[rng.multinomial(1, probabilities).argmax(axis=1)],
        item=np.where((frame["rank"] < 4) & frame.flag, "short one", "long"),
    )


CATEGORY_DATA = add_category_columns(DATA)
SIMPLEX_RESPONSE, COUNT_RESPONSE = "cbind(sand, silt, clay)", "cbind(bus, car, bike) | trials(n)"


class CategoryCase(models.ModelCase):
    def brm(self, data=CATEGORY_DATA, **options):
        return super().brm(data, **options)


CATEGORY_CASES = {
    "specific": CategoryCase("rank | weights(w) ~ z + cs(x) + (cs(1) | few)", cratio("cloglog")),
    "grouped_thresholds": CategoryCase(
        "rank | thres(gr = item) ~ x + (1 | some)",
        cumulative(threshold="equidistant"),
        SLOPE_PRIOR + set_prior("normal(1, 1)", class_="delta"),
    ),
    "adjacent": CategoryCase(
        bf("rank | thres(4) ~ x", disc="~ 0 + z"),
        acat(threshold="sum_to_zero"),
        SLOPE_PRIOR + set_prior("normal(0, 1)", dpar="disc"),
    ),
    "categorical": CategoryCase(
        bf("kind ~ x + (1 | p | some)", mutop="~ z + (1 | p | some)"),
        categorical(refcat="mid-1"),
        None,
    ),
    "multinomial": CategoryCase(f"{COUNT_RESPONSE} + weights(w) ~ x", "multinomial", None),
    "dirichlet_multinomial": CategoryCase(f"{COUNT_RESPONSE} ~ x", "dirichlet_multinomial", None),
    "dirichlet": CategoryCase(bf(f"{SIMPLEX_RESPONSE} ~ x", phi="~ z"), "dirichlet", None),
    "logistic_normal": CategoryCase(
        bf(f"{SIMPLEX_RESPONSE} ~ x", sigmaclay="~ z"), logistic_normal(refcat="silt"), None
    ),
}
