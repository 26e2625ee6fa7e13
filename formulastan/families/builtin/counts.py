"""Families for binary responses and counts."""

from dataclasses import replace

from formulastan.arrays import Array
from formulastan.families.dpars import make_positive_dpar, make_probability_dpar
from formulastan.families.family import Dpar, Family
from formulastan.families.likelihoods.density import Density
from formulastan.families.likelihoods.univariate import Univariate
from formulastan.families.links import POSITIVE_LINKS
from formulastan.families.responses import BinaryResponse, CountResponse
from formulastan.families.wrappers import hurdle, zero_inflated
from formulastan.intervals import POSITIVE

_SUCCESS_RATE = "(sum(y) + 0.5) / (sum(trials) + 1)"
_MEAN = Dpar("mu", POSITIVE, (*POSITIVE_LINKS, "sqrt"), "(sum(y) + 0.5) / N")

bernoulli = Family(
    "bernoulli",
    BinaryResponse(),
    (make_probability_dpar("(sum(y) + 0.5) / (N + 1)"),),
    Density("bernoulli(mu)"),
)

binomial = Family(
    "binomial",
    CountResponse(),
    (make_probability_dpar(_SUCCESS_RATE),),
    Density("binomial(trials, mu)"),
)

beta_binomial = Family(
    "beta_binomial",
    CountResponse(),
    (make_probability_dpar(_SUCCESS_RATE, ("identity",)), make_positive_dpar("phi", "5")),
    Density("beta_binomial(trials, mu * phi, (1 - mu) * phi)"),
)

poisson = Family("poisson", CountResponse(), (_MEAN,), Density("poisson(mu)"))

negbinomial = Family(
    "negbinomial",
    CountResponse(),
    (_MEAN, make_positive_dpar("shape", "2", "inv_gamma(0.4, 0.3)")),
    Density("neg_binomial_2(mu, shape)"),
)

_DISPERSION = replace(
    make_positive_dpar("sigma", "0.5", "gamma(0.4, 0.3)"),
    intercept_prior="student_t(3, 0, linear_scale)",
)
negbinomial2 = Family(
    "negbinomial2",
    CountResponse(),
    (_MEAN, _DISPERSION),
    Density("neg_binomial_2(mu, 1 / sigma)"),
)

geometric = Family("geometric", CountResponse(), (_MEAN,), Density("neg_binomial_2(mu, 1)"))

discrete_weibull = Family(
    "discrete_weibull",
    CountResponse(),
    (
        make_probability_dpar("(sum(y) + 0.5) / (sum(y) + N + 1)", ("identity",)),
        make_positive_dpar("shape", "1"),
    ),
    Density("discrete_weibull(mu, shape)"),
)


class ComPoissonFamily(Family):
    """Sets the length of Stan's normalizing series from the data, to cover a geometric tail."""

    def with_response_range(self, y: Array) -> Family:
        term_count = int(y.max() + 20 * min(y.mean() + 1, y.std() + 1))
        assert isinstance(self.likelihood, Univariate)
        density = Density(f"com_poisson(mu, shape, {term_count})")
        return replace(self, likelihood=self.likelihood.map_density(lambda _: density))


com_poisson = ComPoissonFamily(
    "com_poisson",
    CountResponse(),
    (_MEAN, make_positive_dpar("shape", "1")),
    Density("com_poisson(mu, shape, 100)"),
)

hurdle_poisson = hurdle(poisson)
hurdle_negbinomial = hurdle(negbinomial)
zero_inflated_poisson = zero_inflated(poisson)
zero_inflated_negbinomial = zero_inflated(negbinomial)
zero_inflated_binomial = zero_inflated(binomial)
zero_inflated_beta_binomial = zero_inflated(beta_binomial).with_dpar(
    "mu", links=binomial.main_dpar.links
)
