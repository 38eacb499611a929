"""The cases of a period: each a tracked device at an origin, with its features and what then happened."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError
from ..series import Floats, HourlySeries, Indices
from .features import WEEK, WeekFeatures

CHUNK = 20_000


def history_of(train: range) -> int:
    """The hours that a model may look back, so that a quarter of its training cases have them all."""
    return min(WEEK, 3 * len(train) // 4)


@dataclass
class Period:
    series: HourlySeries
    devices: Indices
    origins: Indices
    steps: int

    @classmethod
    def sample(
        cls, series: HourlySeries, hours: range, steps: int, most: int, rng: np.random.Generator
    ) -> "Period":
        devices, origins = series.cases(hours.start, hours.stop, WEEK, steps)
        if len(devices) == 0:
            raise UserError(
                f"from {series.time(hours.start)} to {series.time(hours.stop)} no tracked device has "
                f"{steps} whole hours in a row; backtest a longer time, with fewer gaps"
            )
        rows = np.sort(rng.permutation(len(devices))[:most])
        return cls(series, devices[rows], origins[rows], steps)

    def outcomes(self, values: np.ndarray) -> Floats:
        """Of a matrix by device and hour: the steps of each case."""
        return np.asarray(
            values[self.devices[:, None], self.origins[:, None] + np.arange(self.steps)], np.float32
        )

    def labels(self) -> Tensor:
        """[case, task, step]"""
        return torch.from_numpy(
            np.stack(
                [self.outcomes(self.series.volumes) > 0, self.outcomes(self.series.elephant) > 0], axis=1
            )
        ).float()

    def windows(self, rows: slice | Indices, context: int = WEEK) -> tuple[Floats, Floats, Floats]:
        return self.series.windows(self.devices[rows], self.origins[rows], context)

    def features(self, history: int = WEEK, rng: np.random.Generator | None = None) -> tuple[Tensor, Tensor]:
        """With `rng`, a tenth of the cases lose hours, as after a first start or an outage."""
        extract = WeekFeatures(self.steps, history)
        features, scales = torch.empty(len(self.devices), extract.width), torch.empty(len(self.devices), 1)
        for start in range(0, len(self.devices), CHUNK):
            rows = slice(start, start + CHUNK)
            windows = self.windows(rows)
            if rng is not None:
                count, age = len(windows[0]), np.arange(WEEK, 0, -1)
                edge, length = np.exp(rng.uniform(0, np.log(WEEK), (2, count, 1))).astype(int)
                kind = rng.random((count, 1))
                lost = ((kind < 0.07) & (age > edge)) | (
                    (kind > 0.97) & (age >= edge) & (age < edge + length)
                )
                # A device with no traffic left would not be tracked at all.
                lost &= (windows[0] * ~lost).any(axis=1, keepdims=True)
                for values in windows:
                    values[lost] = 0
            features[rows], scales[rows] = extract(*map(torch.from_numpy, windows))
        return features, scales
