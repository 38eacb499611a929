"""The figures that the docs give for real traffic. `./just acceptance` runs the long ones."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flowseer_training.devices.cases import Period
from flowseer_training.devices.scores import score_devices
from flowseer_training.series import HourlySeries
from flowseer_training.starters import WEEK_25

STARTERS = Path(__file__).parents[2] / "pipeline/models"


def test_the_device_starter_is_calibrated_and_its_volumes_beat_each_devices_own_week(
    flowseer, shared, tmp_path
):
    # The test weeks, and the eight days before them that their first forecasts depend on.
    volumes = pd.read_csv(shared / "data/cesnet/volumes.csv.gz")
    volumes[volumes["time"] >= "2024-03-17"].to_csv(tmp_path / "volumes.csv")
    flowseer("backtest", tmp_path / "volumes.csv", "--out", tmp_path / "results")
    series = HourlySeries.load(tmp_path / "results")
    weeks = range(series.origin(WEEK_25), len(series.observed))
    period = Period.sample(series, weeks, 6, 10**7, np.random.default_rng(0))
    table = score_devices(period, {"starter": STARTERS / "devices.onnx"})
    print(table.to_string())
    starter = table.loc["starter"]
    assert max(starter["active ece"], starter["elephant ece"]) <= 0.01 and starter["above p90"] <= 0.12
    assert starter["p90 loss (MB)"] < table["p90 loss (MB)"]["own week's p90"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "second_day", "most"),
    [
        ("worldcup", "1998-06-26T22:00:01Z", 15.4),
        ("twitter", "2021-08-02", 7.15),
        ("luflow", "2020-07-09", 1.02),
    ],
)
def test_an_lstm_of_the_first_day_beats_sarima_on_the_second(
    flowseer, shared, name, second_day, most, tmp_path
):
    flowseer("backtest", shared / f"data/rates/{name}.csv.gz", "--out", tmp_path / "results")
    print(flowseer("train", tmp_path / "results", "--out", tmp_path, "--test-from", second_day))
    scores = json.loads((tmp_path / "training.json").read_text())["trained"]["rates/all"]["scores"]
    assert scores["new"]["mae"] <= min(most, scores["SARIMA"]["mae"])
