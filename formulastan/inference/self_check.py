"""Check a backend before sampling: its likelihood against NumPy, its gradient against differences.

A cheap screen near the initial values clears nearly every program. Initial values can lie where
either side loses digits, so a discrepancy is an error only if it persists after a short warm-up.
"""

import re
from dataclasses import replace

import numpy as np

from formulastan.arrays import Array, Mask
from formulastan.backends import Backend
from formulastan.backends.probe import LONG_STEP, SHORT_STEP, Probe
from formulastan.backends.request import Control, SamplerRequest
from formulastan.compiler.codegen.program import Program
from formulastan.errors import EngineError, FormulastanError
from formulastan.inference.numpy_likelihood import NumpyLikelihood
from formulastan.model import Model

_SCREEN_TOLERANCE = 1e-4
# An error in the log likelihood that varies less across the posterior changes no result.
_POSTERIOR_TOLERANCE = 0.02
_SLOPE_TOLERANCE = 2e-3  # Stan sums the derivatives of some CDFs to only 1e-6 per row.
_RELATIVE_ROUNDING = 1e-13
_NOISE_MULTIPLE = 10
_MIN_LARGE_DIMENSION = 1_000
_REDUCED_STEP_SIZES = (3e-3, 1e-4)


def check_backend(
    model: Model, program: Program, backend: Backend, request: SamplerRequest
) -> None:
    """Raise `EngineError` if `backend` computes a wrong likelihood or gradient for `request`."""
    screen = replace(
        request,
        chains=2,
        parallel_chains=1,
        inits=[*request.inits[:1], *request.inits[-1:]],
        warmup=0,
        samples=1,
        thin=1,
        refresh=0,
        control=Control(0.8, max_treedepth=1, step_size=0.1, adapt_engaged=False),
    )
    with np.errstate(all="ignore"):
        if _passes_screen(model, program, _probe_after_accepted_step(program, backend, screen)):
            return
        control = Control(0.8, max_treedepth=5)
        probe = backend.probe(replace(screen, warmup=50, samples=15, thin=3, control=control))
        problem = _describe_likelihood_error(model, program, probe) or _describe_slope_error(probe)
    if problem:
        other_backend = "stanli" if backend.name == "cmdstanpy" else "cmdstanpy"
        hint = f"Try backend={other_backend!r}, and please report this model."
        if not all(getattr(factor.likelihood, "loop", True) for factor in program.factors):
            hint = f"With loop=False, a custom density must be a sum over independent rows. {hint}"
        raise EngineError(
            f"The backend {backend.name!r} failed the self-check for {program.name}: {problem}",
            hint=f"Nothing was sampled. {hint}",
        )


def _probe_after_accepted_step(program: Program, backend: Backend, screen: SamplerRequest) -> Probe:
    """Probe `screen`. If a large program stays at one point, retry with shorter steps.

    The energy error grows with the dimension, and so does the cost of the warm-up that follows
    an inconclusive screen.
    """
    probe = backend.probe(screen)
    for step_size in _REDUCED_STEP_SIZES:
        if program.dimension >= _MIN_LARGE_DIMENSION and np.ptp(probe.log_density) == 0:
            control = replace(screen.control, step_size=step_size)
            probe = backend.probe(replace(screen, control=control))
    return probe


def _passes_screen(model: Model, program: Program, probe: Probe) -> bool:
    if not np.isfinite(probe.log_density).all() or _find_wrong_slopes(probe).any():
        return False
    if (expected := _compute_expected(model, program, probe.variables)) is None:
        return True
    tolerance = _SCREEN_TOLERANCE + _RELATIVE_ROUNDING * np.abs(probe.log_density).max()
    has_moved = np.ptp(probe.log_density) > 0
    return bool(has_moved and np.ptp(probe.log_likelihood - expected) < tolerance)


def _compute_expected(model: Model, program: Program, variables: dict[str, Array]) -> Array | None:
    """Compute the log likelihood in NumPy, or return None if NumPy cannot know it."""
    factors = [factor for factor in program.factors if factor.likelihood.is_sum_over_rows]
    for stanvar in model.model_frame.stanvars.members:
        if stanvar.block == "likelihood" or re.search(r"\btarget\s*\(", stanvar.code):
            return None
    try:
        return NumpyLikelihood(model, variables).compute_total(factors) if factors else None
    except FormulastanError:  # Such as a custom density that only CmdStan can evaluate.
        return None


def _describe_likelihood_error(model: Model, program: Program, probe: Probe) -> str:
    if (expected := _compute_expected(model, program, probe.variables)) is None:
        return ""
    is_valid = np.isfinite(probe.log_likelihood)
    # The backend may drop constants, so only the variation of the difference counts.
    differences = np.nan_to_num(probe.log_likelihood - expected, nan=np.inf)[is_valid]
    if len(differences) < 3:
        return ""
    if np.isinf(differences).sum() > 1:
        return "its log likelihood is finite where NumPy's is not."
    deviation = np.sort(np.abs(differences - np.median(differences)))[-2]  # Allows one outlier.
    rounding = np.nanmax(probe.noise + _RELATIVE_ROUNDING * np.abs(probe.log_density))
    rounding += _estimate_numpy_noise(model, program, probe.variables, expected)
    if not deviation > _POSTERIOR_TOLERANCE + _NOISE_MULTIPLE * rounding:
        return ""
    return (
        f"its log likelihood deviates from NumPy's by {deviation:.3g} between posterior draws, "
        f"where rounding explains {rounding:.1g}."
    )


def _estimate_numpy_noise(
    model: Model, program: Program, variables: dict[str, Array], expected: Array
) -> float:
    """Take a second difference over a relative step that is too small to show any curvature."""
    residual = -2 * expected
    for factor in (1 - 1e-12, 1 + 1e-12):
        scaled = {name: factor * values for name, values in variables.items()}
        total = _compute_expected(model, program, scaled)
        residual = residual + (expected if total is None else total)
    return float(np.abs(residual[np.isfinite(residual)]).max(initial=0))


def _find_wrong_slopes(probe: Probe) -> Mask:
    """Find the points where two finite differences agree, and the gradient agrees with neither.

    A kink, strong curvature, a jump or rounding makes the differences disagree with each other,
    or the forward one with the backward one, and widens the tolerance by as much.
    """
    short_slope = np.diff(probe.short_changes)[:, 0] / (2 * SHORT_STEP)
    long_slope = np.diff(probe.long_changes)[:, 0] / (2 * LONG_STEP)
    rounding = probe.noise + 0.01 * _RELATIVE_ROUNDING * np.abs(probe.log_density)
    tolerance = (
        _SLOPE_TOLERANCE * np.hypot(1, np.linalg.norm(probe.slope_terms, axis=1))
        + _NOISE_MULTIPLE * (np.abs(short_slope - long_slope) + rounding / SHORT_STEP)
        + _NOISE_MULTIPLE * probe.slope_noise
        + np.abs(probe.short_changes.sum(axis=1)) / SHORT_STEP
    )
    return np.asarray(np.abs(probe.slope_terms.sum(axis=1) - short_slope) > tolerance)


def _describe_slope_error(probe: Probe) -> str:
    is_wrong = _find_wrong_slopes(probe)
    if is_wrong.mean() < 1 / 3:
        return ""
    index = is_wrong.argmax()
    difference = np.diff(probe.short_changes[index]).item() / (2 * SHORT_STEP)
    return (
        f"its gradient gives a directional derivative of {probe.slope_terms[index].sum():.6g}, "
        f"and a finite difference of its log density gives {difference:.6g}."
    )
