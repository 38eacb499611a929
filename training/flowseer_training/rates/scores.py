"""Scores rate forecasts, from exported models as the pipeline would choose and run them."""

from pathlib import Path

import numpy as np
import pandas as pd

from ..contract import Exported
from ..series import Indices
from .sarima import Sarima
from .windows import DAY, Counts, Stream

MAX_ORIGINS = 200_000
BATCH = 512


def rmspe(forecast: Counts, actual: Counts) -> Counts:
    """Of each forecast, over its steps. A count of zero is taken for one."""
    return np.asarray(np.sqrt((((actual - forecast) / np.maximum(actual, 1)) ** 2).mean(axis=1)), float)


def roll_forward(model: Exported, stream: Stream, origins: Indices, steps: int) -> Counts:
    counts, made = stream.around(origins, -model.card.context, 0), 0
    while made < steps:
        times = (stream.first + origins + made)[:, None]
        flows = model.run(counts=np.ascontiguousarray(counts[:, made:]), origins=times)[0]
        counts, made = np.hstack([counts, flows.clip(0)]), made + model.card.steps
    return counts[:, model.card.context :][:, :steps]


def run_models(models: list[Exported], stream: Stream, origins: Indices, steps: int) -> Counts:
    """One for the stream beats one for the hour, and both beat the generic one."""
    forecasts, hours = np.empty((len(origins), steps)), stream.hours_of_day(origins)
    for hour in np.unique(hours):
        fitting = [
            model
            for model in models
            if model.card.stream in (None, stream.name) and model.card.hour in (None, hour)
        ]
        best = max(fitting, key=lambda model: (model.card.stream is not None, model.card.hour is not None))
        rows = np.flatnonzero(hours == hour)
        for batch in np.array_split(rows, len(rows) // BATCH + 1):
            forecasts[batch] = roll_forward(best, stream, origins[batch], steps)
    return forecasts


def score_rates(stream: Stream, test: range, steps: int, folders: dict[str, Path]) -> pd.DataFrame:
    """A row for the models of each folder, and for each baseline."""
    models = {
        name: [Exported(path) for path in folder.glob("rates*.onnx")] for name, folder in folders.items()
    }
    origins = stream.origins(
        test, steps, max(model.card.context for found in models.values() for model in found)
    )
    origins = origins[:: len(origins) // MAX_ORIGINS + 1]
    if len(origins) == 0:
        return pd.DataFrame()
    forecasts = {name: run_models(found, stream, origins, steps) for name, found in models.items()}
    last_day = stream.counts[max(test.start - DAY, 0) : test.start]
    if not np.isnan(last_day).all():
        forecasts["SARIMA"] = Sarima.search(last_day).forecast(stream.counts, origins, steps)
    forecasts["30-second mean"] = stream.around(origins, -30, 0).mean(axis=1, keepdims=True)
    forecasts["last value"] = stream.around(origins, -1, 0)
    actual = stream.around(origins, 0, steps)
    scores = {
        name: {"mae": np.abs(actual - values).mean(), "median rmspe": np.median(rmspe(values, actual))}
        for name, values in forecasts.items()
    }
    return pd.DataFrame.from_dict(scores, orient="index")
