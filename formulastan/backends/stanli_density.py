"""A program's log density on the unconstrained scale, evaluated by stanli."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from formulastan.arrays import Array, StanData
from formulastan.backends.stanli_backend import build_model, is_safe_thread, share_worker
from formulastan.backends.subprocess_runner import Worker
from formulastan.errors import FormulastanError

_NEGLIGIBLE_STEP_SIZE = 1e-300
_worker_densities: list[StanliDensity] = []
"""In a worker: the density of each `call_with_density` in progress, the innermost last."""


class StanliDensity:
    """Points are unconstrained vectors, and the log density includes the Jacobian."""

    def __init__(self, stanli_model: Any) -> None:
        self._model = stanli_model
        self.dimension = int(stanli_model.n_unconstrained)

    def evaluate(self, point: Array) -> tuple[float, Array]:
        """Return the log density and its gradient, or -inf and NaN unless both are finite."""
        try:
            log_density, gradient = self._model.log_prob_grad(point)
            if np.isfinite(log_density + gradient.sum()):
                return log_density, gradient
        except RuntimeError:  # Stan rejects the point.
            pass
        return -np.inf, np.full(self.dimension, np.nan)

    def compute_log_density(self, point: Array) -> float:
        return self.evaluate(point)[0]

    def maximize(self, point: Array, max_iterations: int) -> Array:
        """Run Stan's L-BFGS from `point`. Return `point` itself if the optimizer fails."""
        try:
            return np.asarray(self._model.optimize(init=point, iter=max_iterations).unconstrained)
        except RuntimeError:
            return point

    def unconstrain(self, values: Mapping[str, Any]) -> Array:
        """Map the values of all parameters to a point, which is NaN if Stan rejects them."""
        try:
            return np.asarray(self._model.unconstrain(dict(values)))
        except ValueError:
            return np.full(self.dimension, np.nan)

    def constrain(self, points: Sequence[Array], names: Sequence[str]) -> dict[str, Array]:
        """Compute the non-empty variables among `names` at points of finite density.

        stanli reports variables only for draws, so each point starts a chain that cannot move.
        The first axis of each result indexes `points`.
        """
        fit = self._model.sample(
            chains=len(points),
            parallel_chains=1,
            threads_per_chain=self._model.threads_per_chain,
            inits=np.array(points),
            warmup=0,
            samples=1,
            adapt_engaged=False,
            step_size=_NEGLIGIBLE_STEP_SIZE,
            max_depth=1,
            refresh=0,
        )
        return {name: fit[name] for name in names if name in fit}


class _RemoteDensity(StanliDensity):
    """A proxy for `_worker_densities[index]` in `worker`.

    The caller's function stays in this process, which spares the worker pandas and SciPy.
    """

    def __init__(self, worker: Worker, index: int, dimension: int) -> None:
        self._worker, self._index, self.dimension = worker, index, dimension

    def evaluate(self, point: Array) -> tuple[float, Array]:
        return self._forward(StanliDensity.evaluate, point)

    def maximize(self, point: Array, max_iterations: int) -> Array:
        return self._forward(StanliDensity.maximize, point, max_iterations)

    def unconstrain(self, values: Mapping[str, Any]) -> Array:
        return self._forward(StanliDensity.unconstrain, values)

    def constrain(self, points: Sequence[Array], names: Sequence[str]) -> dict[str, Array]:
        return self._forward(StanliDensity.constrain, points, names)

    def _forward[Result](self, method: Callable[..., Result], *arguments: object) -> Result:
        call = partial(_call_method, self._index, method, *arguments)
        return self._worker.run_call(call, is_brief=True)


def call_with_density[Result](
    function: Callable[[StanliDensity], Result], code: str, data: StanData, threads: int
) -> Result | None:
    """Call `function` with the density, which a worker evaluates if this thread cannot.

    Return None if stanli cannot build the program. The backend that samples reports that error.
    """
    with share_worker() as worker, np.errstate(all="ignore"):
        if is_safe_thread():
            density = _build_density(code, data, threads)
            return function(density) if density else None
        if (handle := worker.run_call(partial(_push_density, code, data, threads))) is None:
            return None
        result = function(_RemoteDensity(worker, *handle))
        worker.run_call(partial(_pop_densities, handle[0]))
        return result


def _build_density(code: str, data: StanData, threads: int) -> StanliDensity | None:
    try:
        return StanliDensity(build_model(code, data, threads))
    except RuntimeError, ValueError, FormulastanError:
        return None


def _push_density(code: str, data: StanData, threads: int) -> tuple[int, int] | None:
    """Build a density in the worker, and return its index and its dimension."""
    if (density := _build_density(code, data, threads)) is None:
        return None
    _worker_densities.append(density)
    return len(_worker_densities) - 1, density.dimension


def _pop_densities(first_index: int) -> None:
    del _worker_densities[first_index:]


def _call_method[Result](index: int, method: Callable[..., Result], *arguments: object) -> Result:
    with np.errstate(all="ignore"):
        return method(_worker_densities[index], *arguments)
