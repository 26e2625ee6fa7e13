"""Attach the results of `run_inference` to fits."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

from formulastan.inference.planning import InferenceRequest
from formulastan.inference.run import run_inference
from formulastan.posterior import Posterior


def sample_fits[FitType: Posterior](
    fits: Sequence[FitType], executor: Executor | None = None
) -> list[FitType]:
    """Return each fit with draws from its own model, options and settings."""
    requests = [InferenceRequest(fit.model, fit.options, fit.settings) for fit in fits]
    return [
        replace(fit, draws=result.draws, programs=result.programs, criteria={})
        for fit, result in zip(fits, run_inference(requests, executor), strict=True)
    ]
