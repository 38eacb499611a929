"""Rate models: from a backtest's folder through training and export, and back into the pipeline."""

import json

import numpy as np
import pytest
import torch

from flowseer_training.contract import Exported, largest_difference
from flowseer_training.rates.scores import roll_forward
from flowseer_training.rates.shapes import SHAPES
from flowseer_training.rates.train import cases_of, export_rates, predict, train_rates
from flowseer_training.rates.windows import CONTEXT, HOUR, Stream
from flowseer_training.series import read_table


@pytest.fixture(scope="module")
def stream(rates_backtest):
    return Stream.load_all(rates_backtest / "starters")[0]


def cases(stream, seconds, steps=5):
    return cases_of([(stream, stream.origins(seconds, steps))], steps, len(seconds))


def served(flowseer, table, models, **settings):
    """The pipeline's forecasts, as [origin, step]."""
    flowseer("backtest", table, "--models", models, "--out", models / "served", **settings)
    forecasts = read_table(models / "served", "rate-forecasts")
    return forecasts.pivot(index="origin", columns="step")["flows"].to_numpy()


@pytest.mark.parametrize("shape", [None, *SHAPES])
def test_each_shape_gives_in_the_pipeline_what_it_gives_in_pytorch(
    flowseer, rates_backtest, stream, shape, tmp_path
):
    validation = cases(stream, range(1200, 1500))
    model = train_rates(cases(stream, range(1200)), validation, shape, epochs=2)
    export_rates(model, validation, "synthetic", tmp_path / "rates.onnx")
    lines = (rates_backtest / "rates.csv").read_text().splitlines(keepends=True)
    (tmp_path / "short.csv").write_text("".join(lines[:201]))
    past, origins, _ = cases(stream, range(205))
    found = served(flowseer, tmp_path / "short.csv", tmp_path)
    assert np.abs(found - predict(model, past, origins).numpy()).max() <= 1e-5


def test_a_portable_model_scales_with_the_counts_and_exports_closely(stream, tmp_path):
    validation = cases(stream, range(2400, 3400))
    model = train_rates(cases(stream, range(2400)), validation, epochs=10, portable=True)
    export_rates(model, validation, "synthetic", tmp_path / "rates.onnx")
    for counts in (validation[0][:1], validation[0].contiguous()):
        # A few roundings in 32 bits, whose step is 8e-6 at these counts.
        assert largest_difference(model, Exported(tmp_path / "rates.onnx"), {"counts": counts}) <= 1e-4
    with torch.no_grad():
        for plain, scaled in zip(model(counts), model(1000 * counts), strict=True):
            assert torch.allclose(1000 * plain, scaled, rtol=1e-5, atol=1e-2)


def test_train_learns_a_stream_in_three_steps_and_the_pipeline_rolls_it_forward(
    flowseer, rates_backtest, stream, tmp_path
):
    printed = flowseer(
        "train", rates_backtest / "starters", "--out", tmp_path, "--rate-steps=3", "--epochs=20"
    )
    scores = json.loads((tmp_path / "training.json").read_text())["trained"]["rates/all"]["scores"]
    assert "are better than those in use" in printed
    assert scores["new"]["mae"] < 0.7 * min(scores[name]["mae"] for name in ("in use", "30-second mean"))

    model = Exported(tmp_path / "rates-all.onnx")
    found = served(flowseer, rates_backtest / "rates.csv", tmp_path, rates__steps=8)
    expected = roll_forward(model, stream, np.arange(CONTEXT, len(stream.counts) + 1), 8)
    assert model.card.steps == 3 and np.abs(found - expected).max() <= 1e-3


def test_an_hour_gets_its_own_model_and_the_others_the_streams(flowseer, rates_backtest, stream, tmp_path):
    train = ["train", rates_backtest / "starters", "--out", tmp_path, "--hours=11", "--epochs=3"]
    assert "more hours" in flowseer(*train, "--scheme=LHI(1)", fails=True)
    flowseer(*train, "--scheme=LHW(1)")
    found, origins = (
        served(flowseer, rates_backtest / "rates.csv", tmp_path),
        np.arange(CONTEXT, 3 * HOUR + 1),
    )
    generic, own = (
        roll_forward(Exported(tmp_path / name), stream, origins, 5)
        for name in ("rates-all.onnx", "rates-all.11h.onnx")
    )
    assert np.abs(generic - own).mean() > 0.01
    assert np.abs(found - np.where(origins[:, None] // HOUR == 1, own, generic)).max() <= 1e-4


def test_a_second_run_into_a_folder_keeps_what_the_first_trained(
    flowseer, devices_backtest, rates_backtest, tmp_path
):
    flowseer("train", devices_backtest / "starters", "--out", tmp_path, "--epochs=1", "--width=2")
    first = (tmp_path / "devices.onnx").read_bytes()
    flowseer("train", rates_backtest / "starters", "--out", tmp_path, "--epochs=1")
    assert (tmp_path / "devices.onnx").read_bytes() == first
    assert set(json.loads((tmp_path / "training.json").read_text())["trained"]) == {"devices", "rates/all"}
    assert "--force" in flowseer("deploy", tmp_path, fails=True), "the tiny device model is worse"
