"""A small LSTM that maps 150 seconds of counts to the next few, with an interval."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from .windows import CONTEXT

QUANTILES = (0.5, 0.05, 0.95)
SECONDS_PER_STEP = 5
MEAN_SECONDS = (1, 3, 6, 12, 25, 50)
LAGS = (1, 3, 8, 20, 45)
PERIODS = (2, 3, 4, 5, 6, 10, 15, 20, 30, 60)


class RateModel(nn.Module):
    """The LSTM reads the window and decides how much to trust each of several linear forecasts: recent
    means, and the window's own profile at the periods in which exporters and timers tend to fire.

    Counts are centred and scaled by the window itself. For a `portable` model, k times the counts gives
    k times the forecast. One for a single stream also knows the counts' size and the second of the minute.
    """

    candidates: Tensor
    phases: Tensor
    phase_weights: Tensor

    def __init__(self, steps: int, portable: bool, width: int = 32) -> None:
        super().__init__()
        self.steps, self.portable = steps, portable
        age = torch.arange(CONTEXT, 0, -1)

        def means(masks: list[Tensor]) -> Tensor:
            stacked = torch.stack(masks, dim=1).float()
            return stacked / stacked.sum(dim=0)

        recent = [age <= seconds for seconds in MEAN_SECONDS for _ in range(steps)]
        seasonal = [(age + step) % period == 0 for period in PERIODS for step in range(steps)]
        self.register_buffer("candidates", means(recent + seasonal))
        self.register_buffer(
            "phases", means([age % period == phase for period in PERIODS for phase in range(period)])
        )
        self.register_buffer("phase_weights", torch.block_diag(*(torch.ones(p, 1) / p for p in PERIODS)))

        self.mixed = len(MEAN_SECONDS) + len(PERIODS)
        self.lstm = nn.LSTM(SECONDS_PER_STEP, width, batch_first=True)
        self.hidden = nn.Sequential(
            nn.Linear(width + len(PERIODS) + len(LAGS) + 2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
        )
        self.trust = nn.Linear(64, self.mixed)
        self.offsets = nn.Linear(64, 3 * steps)
        self.spread_gain = nn.Linear(64, 2)
        self.clock = None if portable else nn.Embedding(60, 1)
        self.size = None if portable else nn.Linear(2, 64)
        if self.clock is not None:
            nn.init.zeros_(self.clock.weight)
        for layer in (self.trust, self.offsets, self.spread_gain):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    @staticmethod
    def centre_and_scale(counts: Tensor) -> tuple[Tensor, Tensor]:
        centre = counts.mean(dim=1, keepdim=True)
        return centre, (counts - centre).abs().mean(dim=1, keepdim=True) + 1e-3 * centre

    def forward(self, counts: Tensor, origins: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        # Scaling in and out is done in 64 bits, where thousands of flows still keep their decimals.
        centre, scale = self.centre_and_scale(counts)
        divisor = scale.clamp(min=1e-6)
        window = ((counts - centre) / divisor).float()
        usual = None
        if self.clock is not None and origins is not None:
            # What each second of the minute usually adds is taken out here, and put back into the forecast.
            usual = self.clock(
                (origins + torch.arange(-CONTEXT, self.steps, device=origins.device)) % 60
            ).squeeze(2)
            window = window - usual[:, :CONTEXT]
        squashed = window / (1 + window.square() / 16).sqrt()

        states, _ = self.lstm(squashed.reshape(-1, CONTEXT // SECONDS_PER_STEP, SECONDS_PER_STEP))
        variance = window.square().mean(dim=1, keepdim=True) + 1e-3
        explained = (window @ self.phases).square() @ self.phase_weights / variance
        steadiness = ((centre / divisor).float() + 0.1).log() / 3
        # How fast the level moves, beside the noise, decides how far back a mean should reach.
        changes = [(window[:, lag:] - window[:, :-lag]).abs().mean(dim=1, keepdim=True) for lag in LAGS]
        summary = [states[:, -1], 4 * explained, steadiness, (variance + 1).log() / 2]
        hidden = self.hidden[0](torch.cat([*summary, 3 * (torch.cat(changes, dim=1) - 1)], dim=1))
        if self.size is not None:
            hidden = hidden + self.size((torch.cat([centre, scale], dim=1).float() + 0.1).log() / 3)
        hidden = self.hidden[1:](hidden)

        candidates = (window @ self.candidates).reshape(-1, self.mixed, self.steps)
        offsets = self.offsets(hidden).reshape(-1, 3, self.steps)
        median = (self.trust(hidden).unsqueeze(2) * candidates).sum(dim=1) + offsets[:, 0]
        spreads = softplus(1 + offsets[:, 1:] + self.spread_gain(hidden).unsqueeze(2) * median.unsqueeze(1))
        if usual is not None:
            median = median + usual[:, CONTEXT:]
        low, high = median - spreads[:, 0], median + spreads[:, 1]
        return centre + scale * median.double(), centre + scale * low.double(), centre + scale * high.double()
