"""Simulated data with the columns of real data sets that cannot be distributed."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit


def simulate_sleep(subjects: int = 18, seed: int = 0) -> pd.DataFrame:
    """Simulate reaction times in a sleep deprivation study.

    Parameters
    ----------
    subjects : int, default 18
        The number of subjects.
    seed : int, default 0
        The seed of the random number generator.

    Returns
    -------
    DataFrame of shape (10 * subjects, 3)
        The `reaction` time in milliseconds after 0 to 9 `days` of short sleep, by `subject`.

    Examples
    --------
    >>> from formulastan.simulators import simulate_sleep
    >>> simulate_sleep(subjects=3).shape
    (30, 3)
    """
    rng = np.random.default_rng(seed)
    subject, days = np.divmod(np.arange(10 * subjects), 10)
    intercept, slope = rng.normal([250, 10], [25, 6], (subjects, 2))[subject].T
    reaction = rng.normal(intercept + slope * days, 25)
    return pd.DataFrame({"reaction": reaction.round(1), "days": days, "subject": subject + 1})


def simulate_baserunning(plays: int = 2000, seed: int = 0) -> pd.DataFrame:
    """Simulate balls in play with a runner on base.

    Parameters
    ----------
    plays : int, default 2000
        The number of plays.
    seed : int, default 0
        The seed of the random number generator.

    Returns
    -------
    DataFrame of shape (plays, 14)
        The response `bases_taken_code` is 1 if the lead runner is thrown out, and 2 to 5 for 0 to
        3 bases taken.
    """
    rng = np.random.default_rng(seed)
    runner_count, fielders_per_position = max(plays // 10, 2), max(plays // 80, 1)
    speed, angle = rng.normal(89, 13, plays), rng.normal(12, 24, plays).clip(-80, 85)
    bearing = rng.normal(0, 24, plays)
    outfield = 8 + np.round(bearing / 30).clip(-1, 1).astype(int)
    position = np.where(angle + rng.normal(0, 8, plays) > 10, outfield, rng.integers(1, 7, plays))
    base, outs = rng.choice([1, 2, 3], plays, p=[0.4, 0.35, 0.25]), rng.integers(0, 3, plays)
    runner = rng.integers(runner_count, size=plays)
    fielder = (position - 1) * fielders_per_position + rng.integers(
        fielders_per_position, size=plays
    )
    sprint = rng.normal(27.3, 1.3, runner_count)[runner]
    tag_up, error = (angle > 25) & (outs < 2), rng.random(plays) < 0.02
    throwing_effect = rng.normal(0, 0.3, 9 * fielders_per_position)[fielder]

    hit_quality = np.exp(-np.square((angle - 15) / 14)) * (speed - 60) / 15
    advance = (
        hit_quality * (1 + 0.3 * np.cos(bearing / 8))
        + 0.2 * (sprint - 27.3)
        + 3 * error
        + 0.4 * outs
        + rng.normal(0, 0.7, (3, 9))[base - 1, position - 1]
        + np.where(base == 3, 1.5, -2.5) * tag_up
        + rng.normal(0, 0.25, runner_count)[runner]
        - throwing_effect
    )
    bases = np.searchsorted([0, 3.5, 6], advance + rng.logistic(size=plays))
    is_out = rng.random(plays) < expit(
        -3.2 + 0.4 * hit_quality + 0.3 * (base - 2) + throwing_effect
    )
    return pd.DataFrame(
        {
            "bases_taken_code": np.where(is_out, 1, 2 + np.minimum(bases, 4 - base)),
            "ls_blend": speed.round(1),
            "la_blend": angle.round(),
            "eb_blend": bearing.round(1),
            "potential_tag_up": tag_up.astype(int),
            "start_base": base,
            "credited_pos_num": position,
            "fielder_id_at_pos_num": fielder + 1,
            "outs_start": outs,
            "runner_speed": sprint.round(1),
            "runner_id": runner + 1,
            "throwing_error": error.astype(int),
            "force_out": 0,
            "no_chance": 0,
        }
    )


STEAL_VALUES: dict[str, Any] = {
    "success_value": 0.3298,
    "failure_value": 0,
    "stay_value": 0.2349,
    "scale": 0.14,
}
"""Runs expected with two outs after a steal of second, after an out, and with no attempt."""


def simulate_steals(matchups: int = 4000, seed: int = 0) -> pd.DataFrame:
    """Simulate attempts to steal second base.

    Runners attempt more often when the expected gain is higher.

    Parameters
    ----------
    matchups : int, default 4000
        The number of matchups of a runner on first base, a pitcher and a catcher.
    seed : int, default 0
        The seed of the random number generator.

    Returns
    -------
    DataFrame of shape (matchups, 10)
        The counts of `opportunities`, `attempts` and times `caught`, with the players and their
        covariates. `attrs["truth"]` holds the true parameter values.
    """
    rng = np.random.default_rng(seed)
    counts = {"runner": matchups // 25, "pitcher": matchups // 25, "catcher": matchups // 100}
    counts = {group: max(count, 2) for group, count in counts.items()}
    runner, pitcher, catcher = player_indices = [
        rng.integers(count, size=matchups) for count in counts.values()
    ]
    truth = {
        **{"b_time2B": -3.0, "b_p_throwsR": -0.3, "b_beta_sprint_speed": 0.35},
        **{"sd_runner__beta_Intercept": 0.5, "sd_pitcher__Intercept": 0.4},
        **{"sd_catcher__Intercept": 0.25, "omega0": -1.5, "omega1": 2.0},
    }
    scales = (value for name, value in truth.items() if name.startswith("sd_"))
    runner_effect, pitcher_effect, catcher_effect = (
        rng.normal(0, scale, count)[level]
        for scale, count, level in zip(scales, counts.values(), player_indices, strict=True)
    )
    speed = rng.normal(27.1, 1.4, counts["runner"]).round(1)[runner]
    pop_time = rng.normal(2.01, 0.06, counts["catcher"]).round(2)[catcher]
    is_right_handed = (rng.random(counts["pitcher"]) < 0.72)[pitcher]

    alpha = np.exp(
        truth["b_time2B"] * (pop_time - 2)
        + truth["b_p_throwsR"] * is_right_handed
        + pitcher_effect
        + catcher_effect
    )
    beta = np.exp(0.3 + truth["b_beta_sprint_speed"] * (speed - 27) + runner_effect)
    gain = STEAL_VALUES["success_value"] * beta / (alpha + beta) - STEAL_VALUES["stay_value"]
    opportunities = 1 + rng.poisson(0.3, matchups)
    attempt_logit = truth["omega0"] + truth["omega1"] * gain / STEAL_VALUES["scale"]
    attempts = rng.binomial(opportunities, expit(attempt_logit))
    steals = pd.DataFrame(
        {
            **{
                group: [f"{group.title()} {index + 1}" for index in indices]
                for group, indices in zip(counts, player_indices, strict=True)
            },
            "opportunities": opportunities,
            "attempts": attempts,
            "caught": rng.binomial(attempts, rng.beta(alpha, beta)),
            "p_throws": np.where(is_right_handed, "R", "L"),
            "sprint_speed": speed,
            "inv_top_speed": 30 / speed,
            "time2B": pop_time,
        }
    )
    steals.attrs["truth"] = truth
    return steals
