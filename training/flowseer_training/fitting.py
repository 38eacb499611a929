"""The training loop that both kinds of model share."""

import copy
import logging
from collections.abc import Callable

import torch
from torch import Tensor, nn

log = logging.getLogger(__name__)

Cases = tuple[Tensor, Tensor]
PATIENCE = 10


def fit(
    model: nn.Module,
    loss: Callable[[Tensor, Tensor], Tensor],
    train: Cases,
    validation: Cases,
    epochs: int,
    epoch_size: int,
    batch: int = 512,
) -> None:
    """Adam with early stopping. Leaves `model` with the weights of its best epoch on `validation`."""
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    best_loss, best_epoch, best_weights = float("inf"), 0, model.state_dict()
    for epoch in range(1, epochs + 1):
        model.train()
        for rows in torch.randperm(len(train[0]))[:epoch_size].split(batch):
            optimiser.zero_grad()
            loss(train[0][rows], train[1][rows]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
        schedule.step()

        model.eval()
        with torch.no_grad():
            parts = zip(validation[0].split(8192), validation[1].split(8192), strict=True)
            current = sum(loss(x, y).item() * len(x) for x, y in parts) / len(validation[0])
        log.info("epoch %d of %d: validation loss %.5f", epoch, epochs, current)
        if current < best_loss:
            best_loss, best_epoch, best_weights = current, epoch, copy.deepcopy(model.state_dict())
        elif epoch - best_epoch >= PATIENCE:
            break
    model.load_state_dict(best_weights)
