"""The marginal likelihood by bridge sampling (Meng and Wong, 1996; Gronau et al., 2017)."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import expit, log_expit, logsumexp
lazy from scipy.optimize import brentq

from formulastan.arrays import Array
from formulastan.comparison.pointwise import fingerprint_response
from formulastan.comparison.prior_mass import compute_log_prior_mass
from formulastan.comparison.psis import compute_relative_ess
from formulastan.errors import ArgumentError, DataError
from formulastan.inference.log_density import LogDensity
from formulastan.posterior import Posterior
from formulastan.prediction.draws import Draws

_MIN_DRAW_COUNT = 100
_MAX_ERROR = 0.2


@dataclass(frozen=True)
class MarginalLikelihood:
    """The result of `Fit.bridge_sampler`.

    Attributes
    ----------
    logml : float
        The log marginal likelihood.
    error : float
        Its Monte Carlo standard error, which is the marginal likelihood's relative error.
    method : str
        "normal" or "warp3".
    response : str
        A fingerprint of the data that it is the likelihood of.
    """

    logml: float
    error: float
    method: str
    response: str

    def __repr__(self) -> str:
        return (
            f"Log marginal likelihood by bridge sampling ({self.method}): {self.logml:.3f}, "
            f"with a Monte Carlo error of {self.error:.2g}"
        )

    def problems(self) -> list[str]:
        """List the diagnostics that failed.

        Returns
        -------
        list of str
            A message if the Monte Carlo error is above 0.2.
        """
        if self.error <= _MAX_ERROR:
            return []
        return [
            f"The log marginal likelihood has a Monte Carlo error of at least {self.error:.2f}, "
            "and may be off by far more. Fit with many more draws, or try method='warp3'."
        ]


def run_bridge_sampler(fit: Posterior, method: str, rng: np.random.Generator) -> MarginalLikelihood:
    """Estimate the log marginal likelihood of `fit`, with `method` "normal" or "warp3"."""
    log_mass = compute_log_prior_mass(fit.model, rng)
    draws, density = fit.require_draws(), LogDensity(fit.model, fit.options)
    # Using the same draws to fit the proposal and to evaluate it would bias the estimate.
    chain = pd.Series(draws.chain).groupby(draws.chain)
    is_training = (chain.cumcount() < chain.transform("size") // 2).to_numpy()
    if len(draws) < _MIN_DRAW_COUNT or is_training.sum() <= density.dimension:
        raise ArgumentError(
            f"bridge_sampler(): {len(draws):,} draws are too few for "
            f"{density.dimension:,} parameters.",
            hint="Fit with more iterations: ten times as many draws as parameters is a start.",
        )
    points = density.unconstrain(draws)
    center, factor = _fit_normal_proposal(points[is_training])

    def compute_log_ratios(standardized: Array) -> Array:
        """Return log(joint density / proposal density) at standardized points."""
        offsets = standardized @ factor.T
        joint = density.log_prob_grad(center + offsets)[0]
        if method == "warp3":  # Reflection removes the skewness (Meng and Schilling, 2002).
            joint = np.logaddexp(joint, density.log_prob_grad(center - offsets)[0]) - math.log(2)
        proposal = -0.5 * (np.square(standardized) + math.log(2 * math.pi)).sum(axis=1)
        return np.asarray(joint - proposal + np.log(np.diag(factor)).sum())

    standardized = solve_triangular(factor, (points[~is_training] - center).T, lower=True).T
    posterior_log_ratios, proposal_log_ratios = (
        compute_log_ratios(standardized),
        compute_log_ratios(rng.normal(size=standardized.shape)),
    )
    if not np.isfinite(posterior_log_ratios).all() or not np.isfinite(proposal_log_ratios).any():
        raise DataError(
            "bridge_sampler(): the model gives no density to some posterior draws, "
            "or to all proposal draws."
        )
    evaluation_draws = Draws(pd.DataFrame(standardized), draws.chain[~is_training])
    logml, error = _solve_optimal_bridge(
        posterior_log_ratios, proposal_log_ratios, evaluation_draws
    )
    return MarginalLikelihood(
        logml - log_mass, error, method, fingerprint_response(fit.model, fit.model.frame)
    )


def _fit_normal_proposal(points: Array) -> tuple[Array, Array]:
    """Return the mean of `points` and the Cholesky factor of their covariance."""
    try:
        return points.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(points.T)))
    except np.linalg.LinAlgError:
        raise DataError(
            "bridge_sampler(): the covariance of the draws is singular: the chains are stuck."
        ) from None


def _solve_optimal_bridge(
    posterior_log_ratios: Array, proposal_log_ratios: Array, draws: Draws
) -> tuple[float, float]:
    """Return the log normalizing constant and its error (Frühwirth-Schnatter, 2004)."""
    # Autocorrelated posterior draws count for less than the proposal's independent draws.
    log_odds = math.log(
        np.nan_to_num(compute_relative_ess(posterior_log_ratios[:, None], draws)[0], nan=1)
    )

    def compute_imbalance(logml: float) -> float:
        """Evaluate the decreasing function whose only root is Meng and Wong's fixed point."""
        forward = logsumexp(log_expit(proposal_log_ratios - logml + log_odds))
        return float(
            forward - logsumexp(log_expit(logml - posterior_log_ratios - log_odds)) - log_odds
        )

    finite = np.concatenate(
        [posterior_log_ratios, proposal_log_ratios[np.isfinite(proposal_log_ratios)]]
    )
    logml = brentq(compute_imbalance, finite.min() - 50, finite.max() + 50, maxiter=2000)
    forward = expit(proposal_log_ratios - logml + log_odds)
    backward = expit(logml - posterior_log_ratios - log_odds)
    relative_ess = np.nan_to_num(compute_relative_ess(backward[:, None], draws)[0], nan=1)
    with np.errstate(all="ignore"):
        variance = (
            forward.var() / forward.mean() ** 2
            + backward.var() / backward.mean() ** 2 / relative_ess
        )
    return float(logml), float(np.nan_to_num(np.sqrt(variance / len(draws)), nan=1))
