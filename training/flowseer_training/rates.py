"""Trains the LSTM on windows of per-second counts."""

import logging
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .contract import Card, export
from .fitting import Cases, fit
from .lstm import CONTEXT, QUANTILES, RateModel

log = logging.getLogger(__name__)

MAX_VALIDATION_CASES = 40_000


def train_rates(
    train: NDArray[np.float64],
    validation: NDArray[np.float64],
    out: Path,
    training_data: str,
    epochs: int = 30,
    seed: int = 0,
) -> RateModel:
    """Each row is the context followed by the steps to forecast."""
    torch.manual_seed(seed)
    model = RateModel(steps=train.shape[1] - CONTEXT)

    def cases(windows: NDArray[np.float64]) -> Cases:
        rows = torch.from_numpy(windows[windows[:, :CONTEXT].any(axis=1)])
        return rows[:, :CONTEXT], rows[:, CONTEXT:]

    def pinball(past: Tensor, actual: Tensor) -> Tensor:
        # In units of the window's own spread, so that busy streams do not drown quiet ones.
        unit = model.centre_and_scale(past)[1] + 0.5
        errors = [(actual - forecast) / unit for forecast in model(past)]
        return torch.stack(
            [torch.maximum(q * e, (q - 1) * e) for q, e in zip(QUANTILES, errors, strict=True)]
        ).mean()

    past, actual = cases(validation[:: len(validation) // MAX_VALIDATION_CASES + 1])
    fit(model, pinball, cases(train), (past, actual), epochs, epoch_size=100_000, batch=256)

    with torch.no_grad():
        flows, low, high = model(past)
    unit = model.centre_and_scale(past)[1] + 0.5
    error, baseline = (
        ((actual - f).abs() / unit).mean() for f in (flows, past[:, -30:].mean(dim=1, keepdim=True))
    )
    scores = {
        "validation_mae_over_mean_30s": round(float(error / baseline), 4),
        "validation_coverage": round(float(((low <= actual) & (actual <= high)).float().mean()), 4),
    }
    log.info("rates: %s", scores)
    card = Card("lstm-rates", "rates", 1, CONTEXT, model.steps, training_data, scores)
    example = {"counts": past[:: len(past) // 256 + 1].contiguous()}
    export(model, card, example, ["flows", "low", "high"], out)
    return model
