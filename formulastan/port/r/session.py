"""Session utilities, and the brms functions that are not methods of a fit."""

from pathlib import Path
from typing import Any

import pandas as pd
from scipy import special

from formulastan.backends.config import count_available_cores
from formulastan.errors import warn
from formulastan.formula.brms_formula import Formula
from formulastan.formula.constructors import bf
from formulastan.port.r.arithmetic import add, divide, multiply, subtract
from formulastan.port.r.vectors import c, numbers
from formulastan.refits.formulas import apply_formula_change
from formulastan.storage import StorageError
from formulastan.storage.paths import copy_to_backup


def detect_cores() -> int:
    return count_available_cores()


def here(*parts: str) -> str:
    """Build a path relative to the root of the project that contains the working directory."""
    root_markers = (".here", "*.Rproj", "_quarto.yml", "DESCRIPTION", ".git")
    directories = (Path.cwd(), *Path.cwd().parents)
    roots = (path for path in directories if any(any(path.glob(marker)) for marker in root_markers))
    root = next(roots, Path.cwd())
    return str(root.joinpath(*parts))


def update_formula(old: Any, new: Any) -> Any:
    formula = bf(old)
    updated = apply_formula_change(formula, new)
    return bf(updated, family=formula.family) if isinstance(formula, Formula) else updated


def posterior_samples(x: Any, pars: Any = None, fixed: bool = False) -> pd.DataFrame:
    """Return the draws without chain metadata. `pars` are regular expressions unless `fixed`."""
    draws = x.as_draws_df()[x.variables()]
    if pars is None:
        return draws
    return draws[c(pars)] if fixed else draws.filter(regex="|".join(c(pars)))


def inv_logit_scaled(x: Any, lb: Any = 0, ub: Any = 1) -> Any:
    return add(multiply(special.expit(numbers(x)), subtract(ub, lb)), lb)


def logit_scaled(x: Any, lb: Any = 0, ub: Any = 1) -> Any:
    return special.logit(numbers(divide(subtract(x, lb), subtract(ub, lb))))


def save_model(fit: Any, file: str) -> Any:
    """Write the Stan program of `fit` to `file`, as brms's argument `save_model` does."""
    path, code = Path(file), fit.stancode().encode()
    try:
        if path.is_file() and path.read_bytes() != code:
            warn(f"save_model: the earlier {file!r} is kept as {str(copy_to_backup(path))!r}.")
        path.write_bytes(code)
    except (OSError, StorageError) as error:  # Raising here would discard the draws.
        warn(f"The Stan program was not saved: {error}.")
    return fit
