"""Families for ordered and unordered categories, and for compositions."""

from dataclasses import replace

from formulastan.families.by_category import CategoricalFamily, CategoryParameter
from formulastan.families.dpars import make_positive_dpar
from formulastan.families.family import Dpar, Family
from formulastan.families.likelihoods import compositions
from formulastan.families.likelihoods.categorical import CategoricalLikelihood
from formulastan.families.likelihoods.ordinal import AdjacentCategory, Cumulative, Sequential
from formulastan.families.links import POSITIVE_LINKS, PROBABILITY_LINKS
from formulastan.families.responses.ordered import OrdinalResponse
from formulastan.families.responses.unordered import (
    CategoricalResponse,
    CountMatrix,
    SimplexResponse,
    SimplexWithoutReference,
)
from formulastan.families.wrappers import hurdle
from formulastan.intervals import POSITIVE, REAL, UNIT
from formulastan.priors.defaults import DPAR_INTERCEPT

_ORDINAL = (
    Dpar("mu", UNIT, PROBABILITY_LINKS, initial_value="0.5"),
    replace(make_positive_dpar("disc", "1", "lognormal(0, 1)", "normal(0, 1)"), constant=1),
)

cumulative = Family("cumulative", OrdinalResponse(is_increasing=True), _ORDINAL, Cumulative())
sratio = Family("sratio", OrdinalResponse(), _ORDINAL, Sequential())
cratio = Family("cratio", OrdinalResponse(), _ORDINAL, Sequential(is_mirrored=True))
acat = Family("acat", OrdinalResponse(), _ORDINAL, AdjacentCategory())

hurdle_cumulative = hurdle(cumulative)
hurdle_sratio = hurdle(sratio)
hurdle_cratio = hurdle(cratio)
hurdle_acat = hurdle(acat)

_MU = CategoryParameter("mu", REAL, ("logit",), initial_value="0", shares_main_formula=True)
_PHI = make_positive_dpar("phi", "5")

categorical = CategoricalFamily(
    "categorical", CategoricalResponse(), (_MU,), CategoricalLikelihood()
)

multinomial = CategoricalFamily("multinomial", CountMatrix(), (_MU,), compositions.Multinomial())

dirichlet_multinomial = CategoricalFamily(
    "dirichlet_multinomial", CountMatrix(), (_MU, _PHI), compositions.DirichletMultinomial()
)

dirichlet = CategoricalFamily("dirichlet", SimplexResponse(), (_MU, _PHI), compositions.Dirichlet())

dirichlet2 = CategoricalFamily(
    "dirichlet2",
    SimplexWithoutReference(),
    (replace(_MU, support=POSITIVE, links=(*POSITIVE_LINKS, "logm1"), initial_value="2"),),
    compositions.ConcentrationDirichlet(),
)

logistic_normal = CategoricalFamily(
    "logistic_normal",
    SimplexResponse(),
    (
        replace(_MU, links=("identity",)),
        CategoryParameter(
            "sigma", POSITIVE, POSITIVE_LINKS, initial_value="1", prior=DPAR_INTERCEPT
        ),
    ),
    compositions.LogisticNormal(),
    is_correlated=True,
)
