"""Scores device forecasts on a period, from exported models as the pipeline would run them."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from ..contract import Exported
from ..series import Floats
from .cases import Period
from .features import DAY
from .model import TASKS

Flags = NDArray[np.bool_]


def classification(probabilities: Floats, decisions: Flags, labels: Flags) -> dict[str, float]:
    hits, predicted, actual = int((decisions & labels).sum()), int(decisions.sum()), int(labels.sum())
    bins = (probabilities.ravel() * 10).astype(int).clip(max=9)
    misses = np.bincount(bins, (probabilities - labels).ravel())
    return {
        "accuracy": float((decisions == labels).mean()),
        "f1": 2 * hits / max(predicted + actual, 1),
        "precision": hits / max(predicted, 1),
        "recall": hits / max(actual, 1),
        "auc": roc_auc_score(labels.ravel(), probabilities.ravel()) if 0 < actual < labels.size else np.nan,
        "brier": float(((probabilities - labels) ** 2).mean()),
        "ece": float(np.abs(misses).sum() / labels.size),
    }


def baselines(period: Period) -> dict[str, list[Flags]]:
    """Each task's answers by the two rules that need no model, from the hours as they were known."""
    volumes, thresholds, _ = period.windows(slice(None), DAY)
    states, steps = [volumes > 0, volumes > thresholds], np.arange(period.steps)
    return {
        "same as last hour": [state[:, 0 * steps - 1] for state in states],
        "same hour yesterday": [state[:, steps % DAY] for state in states],
    }


def run_model(model: Exported, period: Period) -> list[Floats]:
    """The contract's four outputs. The devices of one origin share a batch."""
    order = np.argsort(period.origins, kind="stable")
    outputs = np.empty((4, len(order), period.steps), np.float32)
    for rows in np.split(order, np.flatnonzero(np.diff(period.origins[order])) + 1):
        volumes, thresholds, observed = period.windows(rows, model.card.context)
        origin = np.array([[period.series.time(period.origins[rows[0]]).timestamp()]], np.int64)
        found = model.run(volumes=volumes, thresholds=thresholds[:1], observed=observed[:1], origin=origin)
        outputs[:, rows] = np.stack(found)[:, :, : period.steps]
    return list(outputs)


def own_percentile(period: Period) -> Floats:
    """Each device's 90th percentile over the observed hours of its last week."""
    parts = []
    for start in range(0, len(period.devices), 20_000):
        volumes, _, observed = period.windows(slice(start, start + 20_000))
        hours = (observed > 0).sum(axis=1, keepdims=True)
        ranked = np.sort(np.where(observed > 0, volumes, np.inf), axis=1)
        parts.append(np.take_along_axis(ranked, (np.ceil(0.9 * hours).astype(int) - 1).clip(0), axis=1))
    return np.asarray(np.nan_to_num(np.concatenate(parts), posinf=0), np.float32)


def volume_scores(high: Floats, actual: Floats) -> dict[str, float]:
    errors = actual.astype(float) - high
    return {
        "above p90": float((errors > 0).mean()),
        "p90 loss (MB)": float(np.maximum(0.9 * errors, -0.1 * errors).mean() / 1e6),
    }


def score_devices(period: Period, models: dict[str, Path]) -> pd.DataFrame:
    """A row for each model that has enough steps, and for each baseline."""
    labels, actual = period.labels().numpy() > 0, period.outcomes(period.series.volumes)
    rows: dict[str, dict[str, float]] = {}

    def add(name: str, task: int, probabilities: Floats, decisions: Flags) -> None:
        scores = classification(probabilities, decisions, labels[:, task])
        rows.setdefault(name, {}).update(
            {f"{TASKS[task]} {key}": scores[key] for key in ("f1", "brier", "ece")}
        )

    for name, path in models.items():
        model = Exported(path)
        if model.card.steps < period.steps or model.card.cutoffs is None:
            continue
        active, elephant, _, high = run_model(model, period)
        is_active, is_elephant = (
            values >= np.array(model.card.cutoffs[task][: period.steps], np.float32)
            for task, values in zip(TASKS, (active, elephant), strict=True)
        )
        # As the pipeline has it: an elephant is active.
        add(name, 0, np.maximum(active, elephant), is_active | is_elephant)
        add(name, 1, elephant, is_elephant)
        rows[name] |= volume_scores(high, actual)
    for name, answers in baselines(period).items():
        for task, decisions in enumerate(answers):
            add(name, task, decisions.astype(np.float32), decisions)
    rows["own week's p90"] = volume_scores(own_percentile(period), actual)
    return pd.DataFrame.from_dict(rows, orient="index")
