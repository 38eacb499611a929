"""From a backtest's folder through training and export, and back into the pipeline."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from flowseer_training.contract import largest_difference
from flowseer_training.devices import train_devices
from flowseer_training.ganet import WEEK
from flowseer_training.lstm import CONTEXT
from flowseer_training.rates import train_rates
from flowseer_training.series import HOUR, HourlySeries, rate_windows, read_table


@pytest.fixture(scope="module")
def series(devices_backtest):
    return HourlySeries.load(devices_backtest / "starters")


@pytest.fixture(scope="module")
def device_models(series, devices_backtest):
    return train_devices(series, 48, 72, devices_backtest / "models", "synthetic", epochs=20)


@pytest.fixture(scope="module")
def windows(rates_backtest):
    return rate_windows(rates_backtest / "starters", CONTEXT + 5)


@pytest.fixture(scope="module")
def rate_model(windows, rates_backtest):
    return train_rates(windows[:2400], windows[2600:3400], rates_backtest / "models", "synthetic", epochs=30)


def test_the_pipeline_shows_device_models_what_training_does(
    flowseer, devices_backtest, series, device_models
):
    assert len(series.as_it_stood) > 1, "some hours are revised at more than one close"
    served = devices_backtest / "served"
    models = devices_backtest / "models"
    flowseer(
        "backtest", devices_backtest / "flows.pcap", "--only=devices", "--models", models, "--out", served
    )

    forecasts = read_table(served, "device-forecasts").pivot(index=["origin", "device"], columns="step")
    names = pd.Index(sorted(read_table(served, "volumes")["device"].unique()))
    origins = np.asarray((forecasts.index.get_level_values("origin") - series.first) // HOUR)
    devices = names.get_indexer(forecasts.index.get_level_values("device"))
    inputs = list(map(torch.from_numpy, series.windows(devices, origins, WEEK)))
    with torch.no_grad():
        active, elephant = (device_models[task](*inputs).numpy() for task in ("active", "elephant"))
    assert np.abs(forecasts["p_elephant"].to_numpy() - elephant).max() <= 1e-5
    assert np.abs(forecasts["p_active"].to_numpy() - np.maximum(active, elephant)).max() <= 1e-5


def test_no_case_has_a_step_outside_its_period_or_in_a_partial_hour(series):
    _, origins = series.cases(10, 48, WEEK, 6)
    assert (origins.min(), origins.max()) == (10, 42)
    assert series.observed[-1] < 1
    assert series.cases(48, 1000, WEEK, 6)[1].max() + 6 < len(series.observed)


def test_the_pipeline_shows_the_rate_model_what_training_does(flowseer, rates_backtest, rate_model):
    served, models = rates_backtest / "served", rates_backtest / "models"
    flowseer("backtest", rates_backtest / "flows.pcap", "--only=rates", "--models", models, "--out", served)

    forecasts = read_table(served, "rate-forecasts").pivot(index=["stream", "origin"], columns="step")
    with torch.no_grad():
        flows, _, _ = rate_model(torch.from_numpy(rate_windows(served, CONTEXT)))
    assert np.abs(forecasts["flows"].to_numpy() - flows.clamp(min=0).numpy()).max() <= 1e-5
    scores = json.loads((served / "scores.json").read_text())["rates"]["all"]
    assert scores["mae"] < 0.9 * scores["mae_mean_30s"], "it has learnt the exporter's flushes"


def test_onnx_runtime_agrees_with_pytorch_on_every_rate_output(rates_backtest, rate_model, windows):
    exported = (rates_backtest / "models" / "rates.onnx").read_bytes()
    for rows in (1, 1000):
        assert (
            largest_difference(rate_model, exported, {"counts": torch.tensor(windows[:rows, :CONTEXT])})
            <= 1e-5
        )


def test_scaling_the_counts_scales_the_forecast(rate_model, windows):
    counts = torch.tensor(windows[:100, :CONTEXT])
    with torch.no_grad():
        for plain, scaled in zip(rate_model(counts), rate_model(1000 * counts), strict=True):
            assert torch.allclose(1000 * plain, scaled, rtol=1e-5, atol=1e-2)


def test_an_export_holds_no_source_paths(rates_backtest, rate_model):
    assert b"lstm.py" not in (rates_backtest / "models" / "rates.onnx").read_bytes()
