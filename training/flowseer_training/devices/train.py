"""Trains the device model, calibrates it and chooses its cut-offs."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..contract import Card, export
from ..fitting import Cases, fit, pinball
from ..series import HourlySeries
from .cases import Period, history_of
from .features import WEEK, task_input
from .ganet import GaNet, log_loss
from .model import OUTPUTS, QUANTILES, TASKS, DeviceModel
from .notation import Design

log = logging.getLogger(__name__)

MAX_TRAINING_CASES = 1_500_000
MAX_VALIDATION_CASES = 400_000
EPOCH_CASES = 200_000


def best_cutoff(probabilities: Tensor, labels: Tensor) -> tuple[float, float]:
    """The cut-off with the highest F1 over all steps, and that F1."""
    percents = (probabilities * 100).long().clamp(max=99).flatten()
    hits, predicted = (
        percents.bincount(weights, 100).flip(0).cumsum(0).flip(0)
        for weights in (labels.flatten().double(), None)
    )
    f1 = (2 * hits / (predicted + labels.sum()).clamp(min=1))[5:96]
    return (5 + int(f1.argmax())) / 100, float(f1.max())


def platt_scaling(logits: Tensor, labels: Tensor) -> Tensor:
    """The factor and the offset under which these logits are the best probabilities."""
    line = torch.tensor([1.0, 0.0], requires_grad=True)
    optimiser = torch.optim.LBFGS([line], max_iter=20, line_search_fn="strong_wolfe")

    def loss() -> float:
        optimiser.zero_grad()
        # The penalty keeps a short period with one outcome from making the model certain.
        total = log_loss(line[0] * logits + line[1], labels) + 10 * ((line[0] - 1) ** 2 + line[1] ** 2) / len(
            labels
        )
        total.backward()
        return total.item()

    optimiser.step(loss)
    return line.detach()


def cases_of(period: Period, history: int, rng: np.random.Generator | None) -> Cases:
    (features, scales), series = period.features(history, rng), period.series
    volumes = (torch.from_numpy(period.outcomes(series.volumes)) / scales).log1p()
    # Heavy devices carry the bytes, so their volumes count for more.
    weights = (
        (scales / max(float(np.median(series.thresholds[: period.origins.max()])), 1)).sqrt().clamp(0.1, 10)
    )
    return features, period.labels(), volumes, weights / weights.mean()


def train_devices(
    series: HourlySeries,
    train: range,
    validation: range,
    out: Path,
    training_data: str,
    design: Design = Design(),  # noqa: B008 (it is frozen)
    steps: int = 6,
    epochs: int = 30,
    seed: int = 0,
) -> DeviceModel:
    """Learns from the hours of `train`, and chooses on those of `validation`."""
    design.blocks()
    torch.manual_seed(seed)
    rng, history = np.random.default_rng(seed), history_of(train)
    learnt = cases_of(Period.sample(series, train, steps, MAX_TRAINING_CASES, rng), history, rng)
    chosen_on = cases_of(Period.sample(series, validation, steps, MAX_VALIDATION_CASES, rng), history, None)
    model = DeviceModel(design, learnt[1].mean(dim=0), history)

    def loss(features: Tensor, labels: Tensor, volumes: Tensor, weights: Tensor) -> Tensor:
        total = (
            sum(
                (weights * pinball(volumes - quantile, share)).mean()
                for quantile, share in zip(model.log_quantiles(features), QUANTILES, strict=True)
            )
            * steps
        )
        for task, network in enumerate(model.networks):
            assert isinstance(network, GaNet)
            total = total + network.loss(task_input(features, task, design.states_only), labels[:, task])
        return torch.as_tensor(total)

    fit(model, loss, learnt, chosen_on, epochs, EPOCH_CASES, title=str(design))
    features, labels = chosen_on[:2]
    with torch.no_grad():
        logits = [torch.cat(parts) for parts in zip(*map(model.logits, features.split(8192)), strict=True)]
    model.calibration.copy_(
        torch.stack([platt_scaling(logits[task], labels[:, task]) for task in range(len(TASKS))])
    )
    cutoffs, scores = {}, {}
    for task, name in enumerate(TASKS):
        factor, offset = model.calibration[task]
        cutoff, f1 = best_cutoff((factor * logits[task] + offset).sigmoid(), labels[:, task])
        cutoffs[name], scores[f"validation_f1_{name}"] = [cutoff] * steps, round(f1, 4)
    log.info("%s: %s", design, scores)

    devices = np.resize(np.arange(len(series.volumes)), 256)
    volumes, thresholds, observed = map(
        torch.from_numpy, series.windows(devices, np.full(256, validation.start), WEEK)
    )
    card = Card(
        "ganet-c",
        "devices",
        3600,
        WEEK,
        steps,
        f"{design} on {training_data}",
        scores,
        series.definitions,
        cutoffs,
    )
    export(
        model,
        card,
        {"volumes": volumes, "thresholds": thresholds[:1], "observed": observed[:1]},
        OUTPUTS,
        out / "devices.onnx",
    )
    return model
