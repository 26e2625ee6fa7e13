"""The fixture of the current saved format. `python -m tests.saved_fit_fixture` records it.

Record it only for a format that has not been released: the files stand for those that users have.
"""

import json
import typing
import warnings
from annotationlib import Format, get_annotations
from enum import Enum
from pathlib import Path

import numpy as np

import formulastan as fs
from formulastan.storage.migrations import get_current_version
from formulastan.storage.schema import get_default_factories, get_stored_fields, get_stored_types
from tests.draws import attach_random_draws
from tests.models import DATA, KINSHIP

FIXTURES = Path(__file__).parent / "fixtures"
GOLDEN_SCHEMA = Path(__file__).parent / "golden" / "saved_schema.json"
NEW_DATA = DATA[40:44].assign(some=DATA.some[0], few=DATA.few[0])


def get_fixture_path(suffix: str, version: int | None = None) -> Path:
    return FIXTURES / f"fit_v{version or get_current_version()}{suffix}"


def describe_schema() -> dict[str, dict[str, str]]:
    """Return each stored type's fields, as `annotation` or `annotation = default`."""
    return {key: _describe_fields(cls) for key, cls in sorted(get_stored_types().items())}


def _describe_fields(stored_type: type) -> dict[str, str]:
    if issubclass(stored_type, Enum):
        return dict.fromkeys(stored_type.__members__, "member = itself")
    annotations = {}
    for base in reversed(stored_type.__mro__):
        annotations |= get_annotations(base, format=Format.STRING)
    defaults = {name: f" = {make()!r}" for name, make in get_default_factories(stored_type).items()}
    return {
        name: annotations[name] + defaults.get(name, "") for name in get_stored_fields(stored_type)
    }


def format_schema() -> str:
    return json.dumps(describe_schema(), indent=1) + "\n"


def compute_results(fit: fs.Fit) -> dict[str, typing.Any]:
    results = {"priors": fit.prior_summary().to_numpy().tolist()}
    for resp in fit.model.responses:
        epred = fit.posterior_epred(NEW_DATA, resp=resp, seed=1).mean(axis=0)
        results[resp] = [fit.log_lik(resp=resp).sum(), *np.ravel(epred)]
    return results


def create_fit() -> fs.Fit:
    """Return a fit with most kinds of term, and arbitrary draws."""
    formula = fs.mvbf(
        fs.bf("y ~ poly(x, 2) + s(z, k = 4) + (1 + x | p | few)", sigma="~ f"),
        fs.bf("rank ~ mo(few) + cs(flag) + (1 | gr(some, cov = A))", family="sratio"),
        fs.bf("count | trunc(ub = 99) ~ gp(x, k = 3) + offset(log(z))", family="negbinomial"),
        fs.bf("share | weights(z) ~ a * exp(x / 9)", a="~ 1 + (1 | p | few)", nl=True),
        rescor=False,
    )
    prior = fs.set_prior("normal(0.5, 1)", resp="share", nlpar="a")
    prior += fs.set_prior("normal(0, 2)", resp=["y", "rank"])
    fit = fs.brm(formula, DATA[:40], prior=prior, data2={"A": KINSHIP}, seed=1, empty=True)
    return attach_random_draws(fit, 4, high=0.3)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fs.FormulastanWarning)
    fit = create_fit()
    fit.save(get_fixture_path(".zip"))
    get_fixture_path(".json").write_text(json.dumps(compute_results(fit)) + "\n", newline="\n")
    for path in (get_fixture_path("_schema.json"), GOLDEN_SCHEMA):
        path.write_text(format_schema(), newline="\n")
