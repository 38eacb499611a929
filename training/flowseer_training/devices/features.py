"""What the device models make of the raw series. All of it runs inside the exported graph.

Features are one flat row. It starts with the last 24 hours, by channel, for layers that read a sequence.
"""

import torch
from torch import Tensor, nn

DAY = 24
WEEK = 168


class WeekFeatures(nn.Module):
    """Summarises a device's week. Volumes enter only relative to thresholds and to the device's own mean, and
    hours only relative to the origin, so neither the scale of the traffic nor its time zone can matter."""

    CHANNELS = 5
    pools: Tensor
    remembered: Tensor

    def __init__(self, steps: int, history: int = WEEK) -> None:
        """Hours before the last `history` count as unobserved: a short series cannot teach what they mean."""
        super().__init__()
        age = torch.arange(WEEK, 0, -1)
        self.register_buffer("remembered", (age <= history).float())
        pools = [age <= hours for hours in (3, 6, DAY, 3 * DAY, WEEK)]
        pools += [age == WEEK - step for step in range(steps)]
        pools += [(age + step) % DAY == 0 for step in range(min(steps, DAY))]
        # The same hours a week ago show whether today is like that day.
        pools += [age > WEEK - DAY, (age > DAY) & (age <= DAY + 3), (age > DAY) & (age <= 2 * DAY)]
        self.register_buffer("pools", torch.stack(pools, dim=1).float())
        self.width = self.CHANNELS * (DAY + len(pools)) + 7

    def forward(self, volumes: Tensor, thresholds: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
        """With the device's own scale, which is the mean of its hours with traffic."""
        volumes, thresholds, observed = (part * self.remembered for part in (volumes, thresholds, observed))
        active = (volumes > 0).float()
        # Silence only counts where most of the hour was observed.
        known = torch.maximum(active, (observed >= 0.5).float())
        elephant = (volumes > thresholds).float()
        size = (volumes.clamp(min=1) / thresholds.clamp(min=1)).log().clamp(-12, 6) / 6 * active
        scale = volumes.sum(dim=1, keepdim=True).clamp(min=1) / active.sum(dim=1, keepdim=True).clamp(min=1)
        own = (1 + volumes / scale).log()

        hours_known = known @ self.pools
        series = [active, elephant, size, own]
        means = [values @ self.pools / hours_known.clamp(min=1) for values in series]
        week, day = own.topk(17).values, own[:, -DAY:].topk(3).values
        peaks = [week[:, :1], week[:, 4:5], week[:, 16:], day[:, :1], day[:, 2:]]
        latest, usual = thresholds[:, -1:].clamp(min=1), thresholds.amax(dim=1, keepdim=True).clamp(min=1)
        standing = [
            (scale / usual).log().clamp(-12, 8) / 6,
            (latest / usual).log().clamp(min=-3).expand_as(scale),
        ]
        recent = [values[:, -DAY:] for values in (*series, known)]
        coverage = hours_known / self.pools.sum(dim=0)
        return torch.cat([*recent, *means, coverage, *peaks, *standing], dim=1), scale


def task_input(features: Tensor, task: int, states_only: bool) -> Tensor:
    """The paper's input is the last 24 states of the task itself: 0 is active, and 1 is elephant."""
    return features[:, task * DAY : (task + 1) * DAY] if states_only else features


def as_sequence(features: Tensor) -> tuple[Tensor, Tensor]:
    """The last 24 hours as [batch, hour, channel], and the rest."""
    channels = 1 if features.shape[1] == DAY else WeekFeatures.CHANNELS
    hours, rest = features[:, : channels * DAY], features[:, channels * DAY :]
    return hours.reshape(-1, channels, DAY).transpose(1, 2), rest
