"""Simulated versions of the data that the examples in the docs assume."""

from pathlib import Path

import numpy as np
import pandas as pd

from formulastan.simulators import simulate_sleep

N = 48


def simulate_data_sets():
    """Return the data sets, keyed by the variable names that the docs use."""
    rng = np.random.default_rng(1)

    def draw_normal(mean=0, sd=1):
        return rng.normal(mean, sd, N)

    def repeat_levels(*levels):
        return np.resize(levels, N)

    def shuffle_levels(*levels):
        return rng.permutation(repeat_levels(*levels))

    def make_frame(**columns):
        return pd.DataFrame(columns)

    labels, row_index = [*"abcdef"], np.arange(N)
    ring = np.roll(np.eye(6), 1, axis=0) + np.roll(np.eye(6), -1, axis=0)
    conc, waiting = repeat_levels(0.02, 0.1, 0.3, 1), draw_normal(70, 10)
    return {
        "animals": make_frame(
            mass=draw_normal(), latitude=draw_normal(), species=shuffle_levels(*labels)
        ),
        "assay": make_frame(
            rate=draw_normal(200 * conc / (0.1 + conc), 10),
            conc=conc,
            state=shuffle_levels("treated", "untreated"),
            run=shuffle_levels(*labels),
        ),
        "batting": make_frame(
            hits=rng.binomial(40, 0.25, N), at_bats=40, player=shuffle_levels(*labels)
        ),
        "birds": make_frame(
            tarsus=draw_normal(),
            back=draw_normal(),
            chicks=rng.poisson(3, N),
            age=draw_normal(),
            sex=shuffle_levels("f", "m"),
            nest=shuffle_levels(*labels),
        ),
        "faithful": make_frame(
            eruptions=draw_normal(2 + 2 * (draw_normal(waiting, 8) > 70), 0.3), waiting=waiting
        ),
        "growth": make_frame(
            distance=draw_normal(),
            age=draw_normal(),
            visit=repeat_levels(1, 2, 3),
            child=row_index // 3,
        ),
        "health": make_frame(
            cases=rng.poisson(5, N), x=draw_normal(), region=shuffle_levels(*labels)
        ),
        "herds": make_frame(
            incidence=rng.binomial(12, 0.2, N), size=12, period=shuffle_levels(*"abc")
        ),
        "lake": make_frame(
            level=draw_normal(), year=1925 + row_index, decade=(25 + row_index) // 10
        ),
        "neighbours": pd.DataFrame(ring, labels, labels),
        "pupils": make_frame(
            **{name: draw_normal() for name in ("score", "hours", "x1", "x2")},
            **{name: shuffle_levels(*labels) for name in ("s1", "s2")},
            **{name: shuffle_levels(1, 2) for name in ("w1", "w2")},
        ),
        "relatedness": np.eye(6) + 0.3 * ring,
        "soil": pd.DataFrame(rng.dirichlet([4, 3, 2], N), columns=["sand", "silt", "clay"]).assign(
            depth=draw_normal()
        ),
        "species": labels,
        "survey": make_frame(
            happiness=draw_normal(),
            income=shuffle_levels("low", "middle", "high", "top"),
            age=draw_normal(),
            bmi=np.where(row_index % 9, draw_normal(), np.nan),
            chl=np.where(row_index % 7, draw_normal(), np.nan),
        ),
        "trial": make_frame(
            rating=shuffle_levels(1, 2, 3, 4),
            dose=draw_normal(),
            period=shuffle_levels(0, 1),
            patient=shuffle_levels(*labels),
        ),
        "trips": make_frame(
            mode=shuffle_levels("car", "bike", "bus"),
            income=draw_normal(),
            slope=draw_normal(),
            town=shuffle_levels(*labels),
        ),
        "weather": make_frame(
            **{name: draw_normal() for name in ("rain", "temp", "wind", "pressure")},
            site=shuffle_levels("north", "centre", "south"),
            month=row_index % 12 + 1,
        ),
    }


def write_input_files():
    """Write the input files that the docs name into the working directory."""
    rng = np.random.default_rng(1)
    x, labels = rng.normal(size=N), np.resize([*"abcdef"], N)
    visits = pd.DataFrame({"count": rng.poisson(3, N), "age": x, "patient": labels})
    visits.to_csv("visits.csv", index=False)
    visits[:5].to_csv("new.csv", index=False)
    visits.assign(postcode="01234").to_excel("trial.xlsx", sheet_name="week 2", index=False)
    growth = pd.DataFrame({"y": rng.normal(2 * np.exp(x / 2), 0.2), "x": x, "group": labels})
    growth.to_csv("data.csv", index=False)
    simulate_sleep().to_csv("sleep.csv", index=False)
    Path("model.R").write_text("fit <- brm(count ~ age, visits, poisson())\nsummary(fit)\n")
