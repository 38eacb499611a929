"""gaNet-C (Lopez-Martin, Carro and Sanchez-Esguevillas): a network shaped like gradient boosting."""

from itertools import pairwise

import torch
from torch import Tensor, nn

DAY = 24
WEEK = 168


class WeekFeatures(nn.Module):
    """Summarises a device's week. Volumes enter only relative to thresholds, and hours only relative
    to the origin, so neither the scale of the traffic nor its time zone can matter."""

    pools: Tensor

    def __init__(self, steps: int) -> None:
        super().__init__()
        age = torch.arange(WEEK, 0, -1)
        pools = [age == hours for hours in range(1, DAY + 1)]
        pools += [age <= hours for hours in (3, 6, DAY, 3 * DAY, WEEK)]
        pools += [age == WEEK - step for step in range(steps)]
        pools += [(age + step) % DAY == 0 for step in range(steps)]
        self.register_buffer("pools", torch.stack(pools, dim=1).float())
        self.width = 4 * len(pools)

    def forward(self, volumes: Tensor, thresholds: Tensor, observed: Tensor) -> Tensor:
        active = (volumes > 0).float()
        # Silence only counts where most of the hour was observed.
        known = torch.maximum(active, (observed >= 0.5).float())
        elephant = (volumes > thresholds).float()
        size = (volumes.clamp(min=1) / thresholds.clamp(min=1)).log().clamp(-12, 6) / 6
        hours_known = known @ self.pools
        means = [
            series @ self.pools / hours_known.clamp(min=1) for series in (active, elephant, size * active)
        ]
        return torch.cat([*means, hours_known / self.pools.sum(dim=0)], dim=1)


class GaNet(nn.Module):
    """Type I with fully connected blocks: each reads the input and corrects the sum of those before."""

    prior: Tensor

    def __init__(self, inputs: int, prior: Tensor, blocks: int = 3, layers: int = 3, width: int = 64) -> None:
        super().__init__()
        steps = len(prior)
        self.register_buffer("prior", prior)
        self.notation = f"({layers} FC)*{blocks}"

        def block() -> nn.Module:
            sizes = [inputs] + [width] * (layers - 1)
            hidden = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
            return nn.Sequential(*hidden, nn.Linear(sizes[-1], steps), nn.Tanh())

        self.blocks = nn.ModuleList(block() for _ in range(blocks))
        self.last = nn.Linear(steps, steps)
        with torch.no_grad():
            self.last.weight.copy_(2 * torch.eye(steps))

    def forward(self, features: Tensor) -> Tensor:
        """Logits, one per step."""
        total = self.prior
        for block in self.blocks:
            total = total + block(features)
        logits: Tensor = self.last(total)
        return logits


class DeviceModel(nn.Module):
    """What is exported: raw series in, probabilities out."""

    def __init__(self, features: WeekFeatures, network: GaNet) -> None:
        super().__init__()
        self.features, self.network = features, network

    def forward(self, volumes: Tensor, thresholds: Tensor, observed: Tensor) -> Tensor:
        # ONNX Runtime's sigmoid is an approximation that can overshoot by a rounding error.
        return torch.sigmoid(self.network(self.features(volumes, thresholds, observed))).clamp(0, 1)
