"""The distributions of default priors, built on scipy.special with the interface of scipy.stats.

Importing scipy.stats takes longer than sampling a small model.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Student:
    """Student's t distribution, or the normal if `nu` is infinite."""

    nu: Any
    mu: Any
    sigma: Any

    def support(self) -> tuple[Any, Any]:
        return -np.inf, np.where(np.minimum(self.nu, self.sigma) > 0, np.inf, np.nan)

    def logpdf(self, x: Any) -> Any:
        nu, square = self.nu, np.square((x - self.mu) / self.sigma)
        if np.all(np.isinf(nu)):
            return -(square + np.log(2 * np.pi)) / 2 - np.log(self.sigma)
        constant = np.log(self.sigma * np.sqrt(nu)) + special.betaln(nu / 2, 0.5)
        return -(nu + 1) / 2 * np.log1p(square / nu) - constant

    def cdf(self, x: Any) -> Any:
        return self._compute_standard_cdf((x - self.mu) / self.sigma)

    def sf(self, x: Any) -> Any:
        return self._compute_standard_cdf((self.mu - x) / self.sigma)

    def ppf(self, probability: Any) -> Any:
        return self.mu + self.sigma * self._compute_standard_quantile(probability)

    def isf(self, probability: Any) -> Any:
        return self.mu - self.sigma * self._compute_standard_quantile(probability)

    def _compute_standard_cdf(self, score: Any) -> Any:
        return special.ndtr(score) if np.all(np.isinf(self.nu)) else special.stdtr(self.nu, score)

    def _compute_standard_quantile(self, probability: Any) -> Any:
        return (
            special.ndtri(probability)
            if np.all(np.isinf(self.nu))
            else special.stdtrit(self.nu, probability)
        )


@dataclass(frozen=True)
class Gamma:
    """The gamma distribution, or the inverse gamma if `power` is −1."""

    alpha: Any
    beta: Any
    power: float = 1.0

    def support(self) -> tuple[Any, Any]:
        return 0, np.where(np.minimum(self.alpha, self.beta) > 0, np.inf, np.nan)

    def logpdf(self, x: Any) -> Any:
        with np.errstate(all="ignore"):
            standardized = self._standardize(x)
            log_density = (
                self.alpha * np.log(standardized)
                - standardized
                - np.log(x)
                - special.gammaln(self.alpha)
            )
        return np.where(x > 0, log_density, -np.inf)

    def cdf(self, x: Any) -> Any:
        tail = special.gammainc if self.power > 0 else special.gammaincc
        return tail(self.alpha, self._standardize(x))

    def sf(self, x: Any) -> Any:
        tail = special.gammaincc if self.power > 0 else special.gammainc
        return tail(self.alpha, self._standardize(x))

    def ppf(self, probability: Any) -> Any:
        inverse = special.gammaincinv if self.power > 0 else special.gammainccinv
        return self._unstandardize(inverse(self.alpha, probability))

    def isf(self, probability: Any) -> Any:
        inverse = special.gammainccinv if self.power > 0 else special.gammaincinv
        return self._unstandardize(inverse(self.alpha, probability))

    @np.errstate(all="ignore")
    def _standardize(self, x: Any) -> Any:
        return self.beta * np.maximum(x, 0.0) ** self.power

    @np.errstate(all="ignore")
    def _unstandardize(self, standardized: Any) -> Any:
        return (standardized / self.beta) ** self.power
