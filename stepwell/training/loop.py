"""The training loop, for regression and classification, on any device and in any team."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stepwell.data.shards import Shards
from stepwell.spec import METRICS, LoopParams, Objective
from stepwell.storage.records.transform import Classes, Transform
from stepwell.storage.records.trial import Point, Scores
from stepwell.training import networks
from stepwell.training.checkpoints import Checkpoints, earlier_weights
from stepwell.training.distributed import ALONE, ProcessGroup
from stepwell.training.inference import Outputs, batch_rows, in_batches, infer
from stepwell.training.learner import Learner
from stepwell.training.metrics import score
from stepwell.training.packing import State, pack, unpack
from stepwell.training.pictures import Gallery
from stepwell.training.replicas import copy_buffers
from stepwell.training.rng import random_state, seed_all, set_random_state
from stepwell.training.weighting import row_weights

_PICTURED_ROWS = 256


class DivergedError(Exception):
    pass


class StoppedError(Exception):
    """The training was asked to stop, and has left a checkpoint."""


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
    patience: int = 0  # epochs without a better score that end it. 0 never does
    balance: bool = False
    team: ProcessGroup = ALONE
    precision: torch.dtype | None = None
    checkpoints: Checkpoints | None = None
    start: Path | None = None  # holds the weights to begin with, if there is no checkpoint
    pictures: Path | None = None
    stopping: Callable[[], bool] = lambda: False

    def run(self, on_epoch: Callable[[Point], None]) -> Best:
        """Train, and leave the network as it was after its best epoch on the validation split."""
        own = self.checkpoints.newest() if self.checkpoints and self.team.leads else b""
        # Another node's folder may be empty, or behind.
        checkpoint = self.team.broadcast(own)
        if self.start or self.team.size > 1:
            self._shape_lazy_layers()
        if self.start and not checkpoint and self.team.leads:
            fitted, wanted = networks.take_weights(self.network, earlier_weights(self.start))
            print(f"Starting from earlier weights: {fitted} of {wanted} tensors fit.")
        if not self.team.leads:  # or all would drop the same units
            seed_all(self.seed + self.team.rank)
        loop = _Loop(self)
        if checkpoint:
            loop.restore(unpack(checkpoint))
        del own, checkpoint
        return loop.run(on_epoch)

    def _shape_lazy_layers(self) -> None:
        if any(map(nn.parameter.is_lazy, self.network.state_dict().values())):
            with torch.no_grad():
                x = torch.from_numpy(self.train.inputs(np.arange(min(len(self.train), 2))))
                self.network.eval()(x.to(self.team.device).float())


class _Loop:
    """A training under way. A checkpoint is taken between two steps, or before a validation."""

    def __init__(self, training: Training) -> None:
        self._training, self._team, self._network = training, training.team, training.network
        self._batches = math.ceil(len(training.train) / training.params.batch_size)
        steps = training.epochs * self._batches
        self._learner = Learner(
            self._network, training.params, steps, self._team, training.precision
        )
        self._device = self._learner.device
        train, balance = training.train, training.balance
        weighted = balance or train.weights is not None  # else `y` need not fit in memory
        self._weights = row_weights(train.y, train.weights, balance) if weighted else None
        self._epoch, self._batches_done = 1, 0
        self._loss = torch.zeros((), device=self._device)  # summed there, so that no step waits
        self._best_epoch, self._least = 0, math.inf
        self._best_weights: State = {}
        self._best_result: Outputs | Scores = {}  # scoring is slow, and waits until it is needed

    def run(self, on_epoch: Callable[[Point], None]) -> Best:
        training, hooks, gallery = self._training, self._learner.hooks, None
        if training.checkpoints:
            training.checkpoints.start_clock()
        with ExitStack() as stack:
            if training.pictures and "pictures" in hooks and self._team.leads:
                gallery = Gallery(hooks, training.pictures, self._epoch)
                stack.enter_context(closing(gallery))
            while self._epoch <= training.epochs and not self._on_plateau():
                self._train_epoch()
                point = self._validate()
                if gallery:
                    self._draw(gallery)
                on_epoch(point)
                self._epoch, self._batches_done = self._epoch + 1, 0
                self._loss.zero_()
        self._network.load_state_dict(self._best_weights)
        return Best(self._best_epoch, self._best_scores())

    def _on_plateau(self) -> bool:
        idle = self._epoch - 1 - self._best_epoch
        if (flat := 0 < self._training.patience <= idle) and self._team.leads:
            print(f"Stopped on a plateau: nothing has beaten epoch {self._best_epoch} since.")
        return flat

    def _train_epoch(self) -> None:
        train, team = self._training.train, self._team
        self._network.train()
        order = np.random.default_rng([self._training.seed, self._epoch])
        for batch in train.shuffled(self._batches, order, self._batches_done):
            self._checkpoint_if_due()
            # No process may sit a step out, so a batch too small to split goes to each whole.
            whole = len(batch) < team.size
            rows = batch if whole else team.part(batch)
            share = 1 / team.size if whole else len(rows) / len(batch)
            self._loss += self._step(rows, share)
            self._batches_done += 1

    def _step(self, rows: NDArray[np.int64], share: float) -> Tensor:
        train, weights = self._training.train, None
        if self._weights is not None:
            weights = torch.from_numpy(self._weights[rows]).to(self._device)
        return self._learner.step(train.inputs(rows), self._targets(train, rows), weights, share)

    def _targets(self, split: Shards, rows: NDArray[np.int64]) -> Tensor:
        target, y = self._training.transform.target, split.targets(rows)
        if isinstance(target, Classes):
            return torch.from_numpy(y).to(self._device)
        return torch.from_numpy((y - target.mean) / target.std).float().to(self._device)

    def _validate(self) -> Point:
        objective, epoch = self._training.objective, self._epoch
        outputs = self._predict()
        loss = self._team.sum(self._loss).item() / self._batches
        if self._learner.ran_away(loss):
            raise DivergedError(f"the training loss reached {loss:.3g} in epoch {epoch}")
        if not np.isfinite(outputs).all():
            raise DivergedError(f"predictions were no longer finite in epoch {epoch}")
        value = self._score(outputs, [objective.metric])[objective.metric]
        assert value is not None, "preprocess checks that the objective is defined"
        self._learner.end_epoch(value)
        if objective.loss(value) < self._least:
            self._best_epoch, self._least, self._best_result = epoch, objective.loss(value), outputs
            self._best_weights = deepcopy(self._network.state_dict())
        return Point(step=epoch, metrics={"train_loss": loss, objective.metric: value})

    def _predict(self) -> Outputs:
        """Each validation row, by one process. A stop does not wait for the last."""
        split, transform = self._training.validation, self._training.transform
        if self._team.size > 1:
            copy_buffers(self._network)
        before, outputs = random_state(self._device), np.zeros((len(split), transform.outputs))
        for rows in in_batches(self._team.part(np.arange(len(split))), transform):
            if self._training.stopping():
                break
            outputs[rows] = infer(self._network, transform, [split.inputs(rows)])
        if self._team.any(self._training.stopping())[0]:
            set_random_state(before, self._device)  # the next attempt validates again
            self._stop()
        return self._team.sum(torch.from_numpy(outputs)).numpy()

    def _draw(self, gallery: Gallery) -> None:
        split = self._training.validation
        count = min(len(split), _PICTURED_ROWS, batch_rows(self._training.transform))
        rows = np.arange(count) * len(split) // count
        inputs = torch.from_numpy(split.inputs(rows)).to(self._device).float()
        before = random_state(self._device)
        gallery.draw(self._epoch, inputs, self._targets(split, rows))
        set_random_state(before, self._device)  # looking must not change the result

    def _best_scores(self) -> Scores:
        if not isinstance(self._best_result, dict):
            names = METRICS[self._training.transform.target.task]
            self._best_result = self._score(self._best_result, names)
        return self._best_result

    def _score(self, outputs: Outputs, names: Iterable[str]) -> Scores:
        validation = self._training.validation
        return score(validation.y, outputs, names, validation.weights)

    def _checkpoint_if_due(self) -> None:
        checkpoints = self._training.checkpoints
        due = bool(checkpoints and self._team.leads and checkpoints.due)
        stopping, due = self._team.any(self._training.stopping(), due)
        if stopping:
            self._stop()
        if due:
            self._checkpoint()

    def _stop(self) -> None:
        self._checkpoint()
        self._team.wait()  # when one process ends, torchrun ends the others
        raise StoppedError(self._position)

    @property
    def _position(self) -> str:
        return f"epoch {self._epoch}, after {self._batches_done} of {self._batches} batches"

    def _checkpoint(self) -> None:
        team, checkpoints = self._team, self._training.checkpoints
        own = pack(random_state(self._device))
        chance = [unpack(team.broadcast(own, rank)) for rank in range(team.size)]
        loss = team.sum(self._loss)
        if checkpoints and team.leads:
            state = {
                "epoch": self._epoch,
                "batches_done": self._batches_done,
                "loss": loss,
                "network": self._network.state_dict(),
                "best_epoch": self._best_epoch,
                "best_value": self._least,
                "best_scores": self._best_scores(),
                "best_network": self._best_weights,
                "random": chance,
            }
            checkpoints.write(pack(state | self._learner.state()))

    def restore(self, state: State) -> None:
        self._epoch, self._batches_done = state["epoch"], state["batches_done"]
        self._network.load_state_dict(state["network"])
        self._learner.restore(state)
        self._best_epoch, self._least = state["best_epoch"], state["best_value"]
        self._best_result, self._best_weights = state["best_scores"], state["best_network"]
        if self._team.rank < len(state["random"]):
            set_random_state(state["random"][self._team.rank], self._device)
        if self._team.leads:
            self._loss.copy_(state["loss"])
            print(f"Going on from the checkpoint in {self._position}.")
