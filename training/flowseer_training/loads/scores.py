"""Scores load forecasts, from exported models as the pipeline would run them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ..contract import Exported
from ..errors import UserError
from ..series import Floats, Indices
from .cases import cut
from .model import QUANTILES, LoadModel
from .windows import DAY, USUAL_STEPS, WEEK

BATCH = 256


def cases_at(links: Floats, origins: Indices, most: int = 5_000) -> tuple[Floats, Floats]:
    """The histories and the outcomes of every link at these origins, or of a fixed sample of them."""
    count = len(links) * len(origins)
    chosen = np.random.default_rng(0).choice(count, min(count, most), replace=False)
    rows, at = torch.from_numpy(chosen // len(origins)), torch.from_numpy(origins[chosen % len(origins)])
    history, outcomes = (part.numpy() for part in cut(torch.from_numpy(links), rows, at))
    outcomes = outcomes[:, :USUAL_STEPS]
    usable = ~np.isnan(history).all(axis=1) & ~np.isnan(outcomes).all(axis=1)
    if not usable.any():
        raise UserError("a period has no observed window; move --validate-from or --test-from")
    return history[usable], outcomes[usable]


def run_model(model: Exported, history: Floats) -> list[Floats]:
    """The contract's five outputs."""
    batches = [
        model.run(loads=history[start : start + BATCH, -model.card.context :])
        for start in range(0, len(history), BATCH)
    ]
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]


def quantile_loss(forecast: Floats, outcomes: Floats, share: float) -> float:
    """Twice the pinball loss as a share of the bytes, so that the median's is its relative error."""
    errors = outcomes.astype(float) - forecast
    return float(2 * np.nansum(errors * (share - (errors < 0))) / max(np.nansum(outcomes, dtype=float), 1))


def score_forecasts(outputs: Sequence[Floats], outcomes: Floats) -> dict[str, float]:
    mean, *quantiles = (output[:, : outcomes.shape[1]] for output in outputs)
    known = ~np.isnan(outcomes)
    losses = {
        f"p{share * 100:.0f} loss": quantile_loss(quantile, outcomes, share)
        for quantile, share in zip(quantiles[:3], QUANTILES[:3], strict=True)
    }
    return losses | {
        "loss": sum(losses.values()),
        "below p10": float((outcomes < quantiles[0])[known].mean()),
        "above p90": float((outcomes > quantiles[2])[known].mean()),
        "above p99": float((outcomes > quantiles[3])[known].mean()),
        "mean bias": float(mean[known].sum(dtype=float) / max(outcomes[known].sum(dtype=float), 1) - 1),
    }


def score_model(model: LoadModel, history: Floats, outcomes: Floats) -> dict[str, float]:
    """Before the export, for the model's card."""
    with torch.no_grad():
        batches = [model(batch) for batch in torch.from_numpy(history).split(BATCH)]
    return score_forecasts([torch.cat(parts).numpy() for parts in zip(*batches, strict=True)], outcomes)


def score_loads(history: Floats, outcomes: Floats, models: dict[str, Path]) -> pd.DataFrame:
    """A row for each model that exists and has enough steps, and for each rule that needs no model."""
    rows, steps = {}, outcomes.shape[1]
    for name, path in models.items():
        if path.exists() and (model := Exported(path)).card.steps >= steps:
            rows[name] = score_forecasts(run_model(model, history), outcomes)
    newest = np.isnan(history[:, ::-1]).argmin(axis=1)
    last = history[np.arange(len(history)), -1 - newest, None]
    rows["last window"] = {"p50 loss": quantile_loss(last, outcomes, 0.5)}
    for name, lag in (("yesterday", DAY), ("last week", WEEK)):
        earlier = history[:, -lag:][:, :steps]
        rows[name] = {"p50 loss": quantile_loss(np.where(np.isnan(earlier), last, earlier), outcomes, 0.5)}
    return pd.DataFrame.from_dict(rows, orient="index")
