"""scores.json against the backtest's own tables, worked out again with pandas and scikit-learn."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, f1_score, roc_auc_score

from harness import REPOSITORY, Sandbox


@pytest.fixture(scope="module")
def backtest(tmp_path_factory):
    """Five synthetic days, whose hours are revised."""
    with Sandbox(tmp_path_factory.mktemp("scores")) as sandbox:
        sandbox.run("generate --out flows.pcap --duration 5days --devices 60 --flows-per-second 0.1")
        sandbox.run(f"backtest flows.pcap --only devices --out out --against {REPOSITORY}/pipeline/models")
    folder = sandbox.folder / "out"
    hours = pd.read_parquet(folder / "thresholds.parquet").set_index("hour").sort_index()
    volumes, forecasts = (
        pd.read_parquet(folder / f"{name}.parquet") for name in ("volumes", "device-forecasts")
    )

    def grid(column, step=None):
        """Hours by devices. For a step, the rows are origins."""
        table, time = (volumes, "hour") if step is None else (forecasts[forecasts.step == step], "origin")
        wide = table.pivot(index=time, columns="device", values=column).astype(float)
        return wide.reindex(index=hours.index, columns=volumes.device.unique()).fillna(0).to_numpy()

    first_origin = hours.index.get_loc(forecasts.origin.min()) + 23
    return (
        json.loads((folder / "scores.json").read_text()),
        grid,
        hours.observed.to_numpy() == 1,
        first_origin,
    )


def test_the_scores_of_each_step_are_those_of_the_tables(backtest):
    scores, grid, whole, first = backtest
    for task, truth in [("active", grid("bytes") > 0), ("elephant", grid("elephant") > 0)]:
        assert len(scores["devices"][task]["steps"]) == 6
        for ahead, found in enumerate(scores["devices"][task]["steps"]):
            origins = np.array([origin for origin in range(first, len(whole) - 5) if whole[origin + ahead]])
            actual = truth[origins + ahead].ravel()
            said, odds = (grid(column, ahead + 1)[origins].ravel() for column in (task, f"p_{task}"))
            assert found["f1"] == pytest.approx(f1_score(actual, said > 0), abs=1e-9)
            assert found["brier"] == pytest.approx(brier_score_loss(actual, odds), abs=1e-6)
            assert found["auc"] == pytest.approx(roc_auc_score(actual, odds), abs=1e-3)
    assert scores["against"]["devices"] == scores["devices"], "the same models came twice"
    assert [finding["outcome"] for finding in scores["verdict"] if "other" in finding["subject"]] == [
        "level"
    ] * 2


def test_the_admission_curves_are_those_of_a_plain_simulation(backtest):
    scores, grid, whole, first = backtest
    actual, known = grid("bytes"), grid("bytes_at_close")
    assert (actual != known).any()
    high = grid("bytes_p90", 1)
    forecast = np.floor(np.sqrt(np.maximum(grid("bytes_p50", 1), high // 256) * high))
    policies = {
        "forecast": lambda hour, earlier: forecast[hour],
        "persistence": lambda hour, earlier: known[:hour][whole[:hour]][-1],
        "static": lambda hour, earlier: np.floor(earlier.mean(axis=0)),
        "perfect": lambda hour, earlier: actual[hour],
    }
    hours = [hour for hour in range(first, len(whole)) if whole[hour]]
    for name, expect in policies.items():
        curve = scores["admission"]["policies"][name]
        for point in (29, 33, 37):
            overload = turned_away = 0
            for hour in hours:
                earlier = actual[:hour][whole[:hour]]
                capacity = np.percentile(earlier.sum(axis=1), 90, method="inverted_cdf")
                expected, room, admitted = expect(hour, earlier) * (1 + curve["margin"][point]), capacity, 0
                for device in np.argsort(expected):
                    admitted += (
                        actual[hour, device]
                        if expected[device] <= room
                        else min(actual[hour, device], max(room, 0))
                    )
                    room -= expected[device]
                overload += max(admitted - capacity, 0)
                turned_away += actual[hour].sum() - admitted
            shares = np.array([overload, turned_away]) / actual[hours].sum()
            assert [curve["overload"][point], curve["turned_away"][point]] == pytest.approx(
                shares, abs=1e-6
            ), name
    perfect, unmanaged = scores["admission"]["policies"]["perfect"], scores["admission"]["unmanaged_overload"]
    assert unmanaged > 0 and (perfect["overload"][33], perfect["turned_away"][33]) == (
        0,
        pytest.approx(unmanaged),
    )
