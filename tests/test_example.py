"""The baserunning example runs from end to end, on a few simulated plays."""

import pandas as pd
import pytest

from examples.baserunning import select_opportunities, write_report
from formulastan import load
from formulastan.simulators import simulate_baserunning


@pytest.mark.filterwarnings("ignore::formulastan.FormulastanWarning")
def test_baserunning_report_writes_tables_and_plot(tmp_path, capsys):
    plays = select_opportunities(simulate_baserunning(400))
    possible_outcomes = [(b, o, k) for b in (1, 2, 3) for o in (0, 1, 2) for k in range(1, 7 - b)]
    run_values = pd.DataFrame(
        possible_outcomes, columns=["start_base", "outs_start", "bases_taken_code"]
    )
    run_values["run_value"] = (run_values.bases_taken_code - 2) / 4
    write_report(plays, run_values, tmp_path, chains=1, iter=400, seed=1, refresh=0)

    runners = pd.read_csv(tmp_path / "DRBa.csv", index_col=0)
    fit, speeds = (
        load(tmp_path / "by_base.zip"),
        plays.groupby("runner_id").runner_speed.first(),
    )
    runner_effects = fit.ranef()["runner_id"]["Intercept"].Estimate
    assert runners.rate.corr(runner_effects + fit.fixef().Estimate["runner_speed"] * speeds) > 0.9
    fielders = pd.read_csv(tmp_path / "THR.csv", index_col=0)
    errors = plays.groupby("fielder_id_at_pos_num").throwing_error.mean()
    assert fielders.rows.sum() == len(plays) and fielders.rate.corr(errors) < -0.3
    assert "without_speed" in capsys.readouterr().out
    assert (tmp_path / "batted_balls.png").read_bytes().startswith(b"\x89PNG")
