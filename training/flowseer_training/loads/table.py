"""Reads the loads that a backtest wrote, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from ..errors import UserError
from ..series import Floats, checked_path
from .windows import WEEK, WINDOW_SECONDS

WINDOW = pd.Timedelta(seconds=WINDOW_SECONDS)
# Together these take 105 MB.
MAX_LINKS, MAX_WINDOWS = 500, 26 * WEEK
# As in the pipeline, a window that was mostly missed is not known.
LEAST_OBSERVED = 0.5


def batches(path: Path) -> Iterator[pd.DataFrame]:
    """The known windows, some at a time. `link` names a group and a direction."""
    columns = ["time", "group", "direction", "bytes", "observed"]
    for batch in pq.ParquetFile(path, pre_buffer=False).iter_batches(250_000, columns=columns):
        rows = batch.to_pandas()
        rows["link"] = rows["group"].astype("string") + "/" + rows["direction"].astype("string").fillna("")
        if (known := rows["observed"] >= LEAST_OBSERVED).any():
            yield rows[known]


@dataclass
class LoadSeries:
    """A link is one direction of one group. Windows are columns, counted from `first`; NaN is not known."""

    first: pd.Timestamp
    links: Floats

    @classmethod
    def load(cls, folder: Path, rng: np.random.Generator) -> "LoadSeries":
        """The last `MAX_WINDOWS` of a sample of the links that carried anything."""
        path = checked_path(folder, "loads")
        names: set[str] = set()
        times: list[pd.Timestamp] = []
        for rows in batches(path):
            names.update(rows["link"][rows["bytes"] > 0].unique())
            times += [rows["time"].min(), rows["time"].max()]
        if not names:
            raise UserError(f"{path} has no observed window with traffic")
        chosen = pd.Index(rng.permutation(sorted(names))[:MAX_LINKS])
        first = max(min(times), max(times) - (MAX_WINDOWS - 1) * WINDOW)

        links = np.full((len(chosen), (max(times) - first) // WINDOW + 1), np.nan, np.float32)
        for rows in batches(path):
            link = chosen.get_indexer(pd.Index(rows["link"]))
            window = ((rows["time"] - first) // WINDOW).to_numpy()
            wanted = (link >= 0) & (window >= 0)
            links[link[wanted], window[wanted]] = (rows["bytes"] / rows["observed"]).to_numpy()[wanted]
        return cls(first, links)

    def time(self, window: int) -> pd.Timestamp:
        return self.first + window * WINDOW
