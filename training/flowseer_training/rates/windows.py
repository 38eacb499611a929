"""A stream's counts per second, and the windows that models learn from and are scored on."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..errors import UserError
from ..series import Indices, read_table

CONTEXT = 150
HOUR = 3_600
DAY = 24 * HOUR
WEEK = 7 * DAY

Counts = NDArray[np.float64]


@dataclass
class Stream:
    """Seconds are counted from `first`, a Unix time. An origin is the index of its step 1. A gap is NaN."""

    name: str
    first: int
    counts: Counts

    @classmethod
    def load_all(cls, folder: Path, names: list[str] | None = None) -> list["Stream"]:
        table, streams = read_table(folder, "rates"), []
        if unknown := set(names or []) - set(table["stream"].unique()):
            raise UserError(
                f"{folder} has no stream {sorted(unknown)}; it has {sorted(table['stream'].unique())}"
            )
        for name, rows in (table[table["stream"].isin(names)] if names else table).groupby("stream"):
            seconds = np.asarray((rows["second"] - pd.Timestamp(0, tz="UTC")) // pd.Timedelta(seconds=1))
            counts = np.full(np.ptp(seconds) + 1, np.nan)
            counts[seconds - seconds.min()] = rows["flows"]
            streams.append(cls(str(name), int(seconds.min()), counts))
        return streams

    def file_name(self) -> str:
        """A stream may be called anything, `..` included."""
        return quote(self.name, safe="").replace(".", "%2E")

    def origins(self, seconds: range, steps: int, context: int = CONTEXT) -> Indices:
        """Those whose steps lie within `seconds`, with no gap in them or in their context."""
        origins = np.arange(max(seconds.start, context), min(seconds.stop, len(self.counts)) - steps + 1)
        if len(origins) == 0:
            return origins
        start = origins[0] - context
        missing = np.concatenate([[0], np.isnan(self.counts[start : origins[-1] + steps]).cumsum()])
        whole: Indices = origins[missing[origins + steps - start] == missing[origins - context - start]]
        return whole

    def around(self, origins: Indices, start: int, stop: int) -> Counts:
        """For each origin, the seconds from `start` to `stop` after it."""
        return self.counts.take(origins[:, None] + np.arange(start, stop))

    def hours_of_day(self, origins: Indices) -> Indices:
        return (self.first + origins) // HOUR % 24
