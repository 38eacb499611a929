"""Trains gaNet-C for "active" and for "elephant", and chooses their cut-offs."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from .contract import Card, export
from .fitting import Cases, fit
from .ganet import WEEK, DeviceModel, GaNet, WeekFeatures
from .series import HourlySeries, Indices

log = logging.getLogger(__name__)

MAX_CASES = 800_000
CHUNK = 20_000


def features_of(
    series: HourlySeries,
    cases: tuple[Indices, Indices],
    features: WeekFeatures,
    rng: np.random.Generator | None = None,
) -> Tensor:
    """With `rng`, a tenth of the cases lose hours, as after a first start or an outage."""
    parts = []
    for start in range(0, len(cases[0]), CHUNK):
        windows = series.windows(cases[0][start : start + CHUNK], cases[1][start : start + CHUNK], WEEK)
        if rng is not None:
            rows, age = len(windows[0]), np.arange(WEEK, 0, -1)
            edge, length = np.exp(rng.uniform(0, np.log(WEEK), (2, rows, 1))).astype(int)
            kind = rng.random((rows, 1))
            lost = ((kind < 0.07) & (age > edge)) | ((kind > 0.97) & (age >= edge) & (age < edge + length))
            # A device with no traffic left would not be tracked at all.
            lost &= (windows[0] * ~lost).any(axis=1, keepdims=True)
            for values in windows:
                values[lost] = 0
        parts.append(features(*map(torch.from_numpy, windows)))
    return torch.cat(parts)


def best_cutoff(probabilities: Tensor, labels: Tensor) -> tuple[float, float]:
    """The cut-off with the highest F1 over all steps, and that F1."""

    def f1(cutoff: float) -> float:
        predicted = probabilities >= cutoff
        return float(2 * (predicted * labels).sum() / (predicted.sum() + labels.sum()).clamp(min=1))

    cutoff = max((percent / 100 for percent in range(5, 96)), key=f1)
    return cutoff, f1(cutoff)


def fit_network(train: Cases, validation: Cases, epochs: int) -> GaNet:
    network = GaNet(train[0].shape[1], prior=train[1].mean(dim=0))

    def log_loss(features: Tensor, labels: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(network(features), labels, reduction="sum") / len(labels)

    fit(network, log_loss, train, validation, epochs, epoch_size=200_000)
    return network


def train_devices(
    series: HourlySeries,
    validate_from: int,
    end: int,
    out: Path,
    training_data: str,
    steps: int = 6,
    epochs: int = 20,
    seed: int = 0,
) -> dict[str, DeviceModel]:
    """Learns from the hours before `validate_from`, and chooses on those from there to `end`."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)

    def sample(start: int, stop: int) -> tuple[Indices, Indices]:
        devices, origins = series.cases(start, stop, WEEK, steps)
        if len(devices) == 0:
            raise ValueError(
                f"hours {start} to {stop} hold no {steps} whole hours in a row with a tracked device"
            )
        rows = rng.permutation(len(devices))[:MAX_CASES]
        return devices[rows], origins[rows]

    features = WeekFeatures(steps)
    train, validation = sample(0, validate_from), sample(validate_from, end)
    train_x, validation_x = (
        features_of(series, train, features, rng),
        features_of(series, validation, features),
    )
    devices = np.resize(np.arange(len(series.volumes)), 256)
    volumes, thresholds, observed = map(
        torch.from_numpy, series.windows(devices, np.full(256, validate_from), WEEK)
    )
    example = {"volumes": volumes, "thresholds": thresholds[:1], "observed": observed[:1]}

    models = {}
    for task in ("active", "elephant"):
        train_y, validation_y = (
            torch.from_numpy(series.labels(task, *cases, steps)) for cases in (train, validation)
        )
        network = fit_network((train_x, train_y), (validation_x, validation_y), epochs)
        with torch.no_grad():
            cutoff, f1 = best_cutoff(torch.sigmoid(network(validation_x)), validation_y)
        log.info("%s: gaNet-C %s, cut-off %.2f, validation F1 %.4f", task, network.notation, cutoff, f1)
        card = Card(
            f"ganet-c-{task}",
            task,
            3600,
            WEEK,
            steps,
            training_data,
            {"validation_f1": round(f1, 4)},
            series.definitions,
            [cutoff] * steps,
        )
        models[task] = DeviceModel(features, network)
        export(models[task], card, example, ["probability"], out)
    return models
