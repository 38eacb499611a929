"""Device models: from a backtest's folder through training and export, and back into the pipeline."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from flowseer_training.devices.features import DAY, WEEK
from flowseer_training.devices.ganet import GaNet
from flowseer_training.devices.notation import Design
from flowseer_training.devices.rivals import RIVALS
from flowseer_training.devices.scores import classification
from flowseer_training.devices.train import platt_scaling, train_devices
from flowseer_training.errors import UserError
from flowseer_training.series import HOUR, HourlySeries, read_table


@pytest.fixture(scope="module")
def series(devices_backtest):
    return HourlySeries.load(devices_backtest / "starters")


@pytest.mark.parametrize(
    "design",
    [
        Design(),
        Design("(1 LSTM + 1 FC)*2", "I-A", states_only=True),
        Design("(1 CNN + 2 FC)*3", "I-B", dropout=0.2),
        Design("(2 LSTM + 1 FC) + (3 FC)*2", "II", linear=True),
        Design("(1 CNN + 1 LSTM + 1 FC) + (1 FC)", "II-A", states_only=True),
    ],
    ids=str,
)
def test_each_type_gives_in_the_pipeline_what_it_gives_in_pytorch(
    flowseer, devices_backtest, series, design, tmp_path
):
    assert len(series.as_it_stood) > 1, "some hours are revised at more than one close"
    model = train_devices(series, range(72), range(72, 96), tmp_path, "synthetic", design, epochs=3)
    served = tmp_path / "served"
    flowseer(
        "backtest", devices_backtest / "flows.pcap", "--only=devices", "--models", tmp_path, "--out", served
    )

    forecasts = read_table(served, "device-forecasts").pivot(index=["origin", "device"], columns="step")
    names = pd.Index(sorted(read_table(served, "volumes")["device"].unique()))
    origins = np.asarray((forecasts.index.get_level_values("origin") - series.first) // HOUR)
    devices = names.get_indexer(forecasts.index.get_level_values("device"))
    inputs = list(map(torch.from_numpy, series.windows(devices, origins, WEEK)))
    with torch.no_grad():
        active, elephant, median, high = (output.numpy() for output in model(*inputs))
    assert np.abs(forecasts["p_elephant"].to_numpy() - elephant).max() <= 1e-5
    assert np.abs(forecasts["p_active"].to_numpy() - np.maximum(active, elephant)).max() <= 1e-5
    size = inputs[0].numpy().max(axis=1, keepdims=True)
    for name, expected in (("bytes_p50", median), ("bytes_p90", high)):
        assert (np.abs(forecasts[name].to_numpy() - expected) <= 1 + 1e-5 * np.maximum(size, high)).all()
    assert b"ganet.py" not in (tmp_path / "devices.onnx").read_bytes()


def test_the_types_are_built_as_the_paper_says():
    def build(kind):
        return GaNet(Design("(2 FC)*3", kind), DAY, torch.full((6,), 0.25))

    assert Design("(2 LSTM + 1 FC)*2 + (3 FC)", "II").blocks() == [("LSTM", "LSTM", "FC")] * 2 + [("FC",) * 3]
    assert [(len(net.blocks), len(net.heads)) for net in map(build, ("I", "I-A", "I-B"))] == [
        (3, 1),
        (3, 3),
        (1, 1),
    ]
    states, shared = torch.rand(4, DAY), build("I-B")
    assert torch.allclose(shared.sums(states)[-1], 0.25 + 3 * shared.blocks[0](states).tanh(), atol=1e-6)


@pytest.mark.parametrize(
    ("design", "cause"),
    [
        (Design("3 FC"), "notation"),
        (Design("(1 FC + 1 LSTM)"), "come last"),
        (Design("(1 FC)*0"), "0 blocks"),
        (Design("(1 FC) + (2 FC)", "I"), "one shape"),
        (Design("(1 FC)*2", "II"), "one shape"),
    ],
)
def test_a_design_that_is_none_is_refused(design, cause):
    with pytest.raises(UserError, match=cause):
        design.blocks()


def test_no_case_has_a_step_outside_its_period_or_in_a_partial_hour(series):
    _, origins = series.cases(10, 48, WEEK, 6)
    assert (origins.min(), origins.max()) == (10, 42)
    assert series.observed[-1] < 1
    assert series.cases(48, 1000, WEEK, 6)[1].max() + 6 < len(series.observed)


def test_calibration_mends_a_model_that_is_too_sure():
    torch.manual_seed(0)
    true_logits = 2 * torch.randn(20_000, 1)
    labels, logits = true_logits.sigmoid().bernoulli(), 3 * true_logits + 1
    factor, offset = platt_scaling(logits, labels)
    before, after = (
        classification(values.sigmoid().numpy(), values.numpy() > 0, labels.numpy() > 0)["ece"]
        for values in (logits, factor * logits + offset)
    )
    assert before > 0.1 and after < 0.01


def test_train_is_seeded_and_takes_another_number_of_steps_end_to_end(flowseer, devices_backtest, tmp_path):
    for out in ("models", "again"):
        printed = flowseer(
            "train", devices_backtest / "starters", "--out", tmp_path / out, "--device-steps=9", "--epochs=3"
        )
    assert (tmp_path / "models/devices.onnx").read_bytes() == (tmp_path / "again/devices.onnx").read_bytes()
    assert "same as last hour" in printed and "not comparable with those in use" in printed

    backtest = ["backtest", devices_backtest / "flows.pcap", "--only=devices", "--out", tmp_path / "served"]
    flowseer(*backtest, "--models", tmp_path / "models", devices__steps=9)
    assert set(read_table(tmp_path / "served", "device-forecasts")["step"]) == set(range(1, 10))
    assert "devices.steps" in flowseer(
        *backtest, "--models", tmp_path / "models", devices__steps=10, fails=True
    )


def test_train_says_so_when_its_model_is_worse(flowseer, devices_backtest, tmp_path):
    printed = flowseer("train", devices_backtest / "starters", "--out", tmp_path, "--epochs=1", "--width=2")
    report = json.loads((tmp_path / "training.json").read_text())["trained"]["devices"]
    assert "NOT better" in printed and report["better"] is False
    assert report["scores"]["in use"]["active f1"] > report["scores"]["new"]["active f1"]


def test_too_few_hours_get_a_message_that_says_how_many_are_needed(flowseer, tmp_path):
    rows = "".join(f"2024-01-01T{hour:02}:00Z,nas,5\n" for hour in range(20))
    (tmp_path / "volumes.csv").write_text(f"time,device,bytes\n{rows}")
    flowseer("backtest", tmp_path / "volumes.csv", "--out", tmp_path / "results")
    error = flowseer("train", tmp_path / "results", "--out", tmp_path / "models", fails=True)
    assert "takes 81 in all" in error and "has 20" in error
    assert not list(tmp_path.glob("models/*"))


def test_the_comparison_has_every_model_task_and_step(flowseer, devices_backtest, tmp_path):
    flowseer("compare", devices_backtest / "starters", "--out", tmp_path, "--epochs=2", "--cases=1500")
    table = pd.read_csv(tmp_path / "comparison.csv").set_index(["task", "model", "step"]).sort_index()
    assert table.index.is_unique and len(table) == 2 * (len(RIVALS) + 2) * 7
    assert table[["accuracy", "f1", "precision", "recall", "auc", "brier"]].stack().between(0, 1).all()
    pooled = table.xs(("active", "all"), level=["task", "step"])
    assert (pooled.loc[list(RIVALS), ["training_s", "prediction_us"]] > 0).all(axis=None)
    assert pooled["brier"]["LightGBM"] < pooled["brier"]["same as last hour"]
