"""The models, each with a small data set and a large one."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import signal

from benchmarks.baseline import RModel

POISSON_FAMILY = "family = poisson()"
_INDEPENDENT_ROW_MODELS = """
    y ~ s(u, bs = "cr")
    y ~ s(u, bs = "cs")
    y ~ s(u, bs = "cc")
    y ~ s(u, bs = "ts")
    y ~ x + s(name, bs = "re")
    y ~ s(u, f, bs = "fs", k = 5)
    y ~ f + s(u, by = f, k = 6)
    y ~ t2(u, z)
    y ~ splines::ns(u, df = 6)
    y ~ gp(u, k = 20)
    y ~ gp(u, z, k = 5)
    y ~ gp(u, k = 10, by = f)
    y ~ gp(step)
    y ~ mo(dose) * x + (1 | g)
    a ~ me(noisy, sx) + z
    bf(a ~ mi(m) + z) + bf(m | mi() ~ z) + set_rescor(FALSE)
    bf(a ~ mi(noisy) + z) + bf(noisy | mi(sx) ~ z) + set_rescor(FALSE)
    y ~ x + (1 | gr(g, by = half))
    y ~ x + (1 | gr(g, dist = "student"))
    y ~ x + (1 | gr(g, pw = 1 + half))
    y ~ x + (1 | mm(g, other))
    y ~ x + (1 + mmc(z, u) | mm(g, other))
    y ~ x + z + u + f + step, prior = prior(horseshoe(3))
    y ~ x + z + u + f + step, prior = prior(R2D2())
    bf(y ~ x + z + u + f + step, center = FALSE)
    bf(mvbind(a, b) ~ x + z) + set_rescor(TRUE)
    bf(mvbind(a, b) ~ x + (1 | p | g)) + set_rescor(TRUE)
    bf(a | subset(half) ~ x + (1 | g)) + bf(k ~ x + (1 | g), family = poisson())
    two ~ x, family = mixture(gaussian, gaussian)
    bf(many ~ 1, theta2 ~ z), family = mixture(poisson, poisson)
"""


def simulate_rows(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    (x, z, *noise), u = rng.normal(size=(5, row_count)), rng.random(row_count)
    g, other, dose = (rng.permutation(row_count) % count for count in (20, 20, 5))
    effects, is_high = rng.normal(0, 0.5, (3, 20))[:, g], z + rng.logistic(size=row_count) > 0.5
    a, b = x + effects[:2] + (np.array(noise[:2]) + noise[0]) / 2
    sx, steps = rng.uniform(0.2, 0.5, row_count), np.array([0, 0.6, 0.7, 0.8, 1.3])
    groups = {"g": g + 1, "other": other + 1, "half": g % 2, "name": [f"g{k}" for k in g]}
    return pd.DataFrame({"x": x, "z": z, "u": u, "a": a, "b": b, "sx": sx, **groups}).assign(
        f=rng.choice(list("abcd"), row_count),
        dose=dose,
        step=(30 * u).round(),
        y=np.sin(7 * u) + x / 2 + steps[dose] + effects[2] + noise[2] / 2,
        k=rng.poisson(np.exp(1 + x / 4 + effects[0])),
        noisy=rng.normal(x, sx),
        m=np.where(rng.random(row_count) < 0.2, np.nan, x),
        two=4 * is_high + x / 2 + noise[0],
        many=rng.poisson(np.where(is_high, 9, 1)),
    )


def simulate_series(count: int, length: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    noise = signal.lfilter([1, 0.3], [1, -0.6], rng.normal(size=(count, length))).ravel()
    g, t = np.indices((count, length)).reshape(2, -1) + 1
    x, level = rng.normal(size=len(g)), rng.normal(size=count)[g - 1]
    frame = pd.DataFrame({"g": g, "t": t, "x": x, "y": x + noise, "grouped": x + level + noise})
    return frame.assign(k=rng.poisson(np.exp(1 + 0.3 * (x + noise))))


def simulate_lattice(side: int, repeats: int = 1) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return data on a square lattice, and its adjacency matrix labelled by location."""
    rng, points = np.random.default_rng(1), np.indices((side, side)).reshape(2, -1).T
    adjacent = 1.0 * (np.abs(points[:, None] - points).sum(axis=-1) == 1)
    precision = np.diag(adjacent.sum(axis=1)) - 0.9 * adjacent
    field = np.linalg.solve(np.linalg.cholesky(precision).T, rng.normal(size=len(points)))
    g, locations = (
        np.tile(np.arange(len(points)), repeats),
        [f"p{k:03}" for k in range(len(points))],
    )
    x, noise = rng.normal(size=(2, len(g)))
    frame = pd.DataFrame({"g": np.take(locations, g), "x": x, "y": x + field[g] + 0.5 * noise})
    counts = rng.poisson(np.exp(1.5 + 0.3 * x + field[g]))
    return frame.assign(k=counts), pd.DataFrame(adjacent, locations, locations)


def generate_cases() -> Iterator[list[RModel]]:
    tables = simulate_rows(100), simulate_rows(1000)
    for text in _INDEPENDENT_ROW_MODELS.strip().splitlines():
        yield [RModel(text.strip(), table) for table in tables]
    for text, *shapes in [
        ("y ~ x + ar(t, g, p = 2)", (1, 100), (50, 20)),
        ("y ~ x + ma(t, g)", (1, 100), (50, 20)),
        ("y ~ x + arma(t, g)", (1, 100), (1, 1000)),
        ("grouped ~ x + (1 | g) + ar(t, g)", (15, 8), (60, 10)),
        ("y ~ x + arma(t, g, cov = TRUE)", (10, 10), (60, 10)),
        ("y ~ x + cosy(t, g)", (25, 4), (100, 6)),
        ("y ~ x + unstr(t, g)", (25, 4), (100, 6)),
        (f"k ~ x + ar(t, g, cov = TRUE), {POISSON_FAMILY}", (1, 40), (30, 10)),
    ]:
        yield [RModel(text, simulate_series(*shape)) for shape in shapes]
    for text, repeats, side, diagonal, off_diagonal in [
        ("y ~ x + car(W, g)", 3, 16, 0, 1),
        (f"k ~ x + car(W, g, 'icar'), {POISSON_FAMILY}", 1, 16, 0, 1),
        (f"k ~ x + car(W, g, 'bym2'), {POISSON_FAMILY}", 1, 16, 0, 1),
        ("y ~ x + sar(W)", 1, 12, 0, 0.25),
        ("y ~ x + sar(W, 'error')", 1, 12, 0, 0.25),
        ("y ~ x + fcor(W)", 1, 12, 1, 0.2),
        ("y ~ x + (1 | gr(g, cov = W))", 3, 12, 1, 0.2),
        ("y ~ x + s(g, bs = 'mrf', xt = list(penalty = W))", 3, 10, 4, -1),
    ]:
        pair = []
        for data, adjacency in (simulate_lattice(6, repeats), simulate_lattice(side, repeats)):
            matrix = diagonal * np.eye(len(adjacency)) + off_diagonal * adjacency
            pair.append(RModel(f"{text}, data2 = list(W = W)", data, {"W": matrix}))
        yield pair
