"""The training loop, for regression and classification on any device."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from stepwell.data.shards import Shards
from stepwell.records.transform import Classes, Transform
from stepwell.records.trial import Point, Scores
from stepwell.spec import METRICS, LoopParams, Objective
from stepwell.training.inference import forward, infer_split
from stepwell.training.metrics import score

# An untrained network's loss is near 1, or log(classes). Clipping keeps a runaway one finite.
_RUNAWAY_LOSS = 1e3


class DivergedError(Exception):
    pass


class Best(NamedTuple):
    epoch: int
    metrics: Scores


@dataclass(frozen=True)
class Training:
    network: nn.Module
    transform: Transform
    train: Shards
    validation: Shards
    params: LoopParams
    objective: Objective
    epochs: int
    seed: int

    def run(self, on_epoch: Callable[[Point], None]) -> Best:
        """Train, and leave the network as it was after its best epoch on the validation split."""
        batches = math.ceil(len(self.train) / self.params.batch_size)
        optimizer = torch.optim.AdamW(
            self.network.parameters(),
            lr=self.params.lr,
            weight_decay=self.params.weight_decay,
            fused=True,
        )
        steps = self.epochs * batches
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda at: _one_cycle(at / steps))
        metric, least = self.objective.metric, math.inf
        for epoch in range(1, self.epochs + 1):
            loss = self._train_epoch(epoch, batches, schedule)
            outputs = infer_split(self.network, self.transform, self.validation)
            if not loss < _RUNAWAY_LOSS:
                raise DivergedError(f"the training loss reached {loss:.3g} in epoch {epoch}")
            if not np.isfinite(outputs).all():
                raise DivergedError(f"predictions were no longer finite in epoch {epoch}")
            value = score(self.validation.y, outputs, [metric])[metric]
            assert value is not None, "preprocess checks that the objective is defined"
            on_epoch(Point(step=epoch, metrics={"train_loss": loss, metric: value}))
            if self.objective.loss(value) < least:
                least = self.objective.loss(value)
                best_epoch, best_outputs = epoch, outputs
                best_weights = deepcopy(self.network.state_dict())
        self.network.load_state_dict(best_weights)
        names = METRICS[self.transform.target.task]
        return Best(best_epoch, score(self.validation.y, best_outputs, names))

    def _train_epoch(
        self, epoch: int, batches: int, schedule: torch.optim.lr_scheduler.LRScheduler
    ) -> float:
        self.network.train()
        weights = list(self.network.parameters())
        total = torch.zeros((), device=weights[0].device)  # summed there, so that no step waits
        for rows in self.train.shuffled(batches, np.random.default_rng([self.seed, epoch])):
            loss = self._loss(rows)
            schedule.optimizer.zero_grad()
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(weights, 1.0)
            schedule.optimizer.step()
            schedule.step()
            total += loss.detach()
        return total.item() / batches

    def _loss(self, rows: NDArray[np.int64]) -> Tensor:
        """The mean of the members' losses: each learns alone, and they are averaged later."""
        outputs = forward(self.network, self.train.inputs(rows))
        target, y = self.transform.target, self.train.y[rows]
        if isinstance(target, Classes):
            classes = torch.from_numpy(y).to(outputs.device).repeat_interleave(outputs.shape[1])
            return functional.cross_entropy(outputs.flatten(0, 1), classes)
        values = torch.from_numpy((y - target.mean) / target.std).float().to(outputs.device)
        return functional.mse_loss(outputs, values[:, None].expand_as(outputs))


def _one_cycle(done: float, warm_up: float = 0.2) -> float:
    """The share of the peak learning rate: a straight rise, then half a cosine down to 0."""
    if done < warm_up:
        return 0.04 + 0.96 * done / warm_up
    return (1 + math.cos(math.pi * (done - warm_up) / (1 - warm_up))) / 2
