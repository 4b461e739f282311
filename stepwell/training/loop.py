"""The training loop, for regression and classification, on any device and any number of ranks."""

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
from stepwell.spec import METRICS, Objective
from stepwell.spec.builtins import LoopParams
from stepwell.storage.records.transform import Classes, Transform
from stepwell.storage.records.trial import Point, Scores
from stepwell.training.checkpoints import Checkpoints, load_start_weights
from stepwell.training.ddp import broadcast_buffers
from stepwell.training.distributed import SINGLE_PROCESS, ProcessGroup
from stepwell.training.image_logging import ImageLogger
from stepwell.training.inference import Outputs, in_batches, infer, inference_batch_size
from stepwell.training.metrics import score
from stepwell.training.networks import load_matching_weights
from stepwell.training.optimization import Optimization
from stepwell.training.rng import get_rng_state, seed_all, set_rng_state
from stepwell.training.serialization import StateDict, deserialize, serialize
from stepwell.training.weighting import row_weights

_MAX_IMAGE_ROWS = 256


class DivergedError(Exception):
    pass


class StoppedError(Exception):
    """The training was asked to stop, and has left a checkpoint."""


class BestEpoch(NamedTuple):
    epoch: int
    metrics: Scores


@dataclass
class Training:
    """One training. Its checkpoints fall between two steps, or before a validation."""

    network: nn.Module
    transform: Transform
    train: Shards
    validation: Shards
    params: LoopParams
    objective: Objective
    epochs: int
    seed: int
    patience: int = 0  # stop after this many epochs without improvement. 0 turns that off
    balance: bool = False
    group: ProcessGroup = SINGLE_PROCESS
    precision: torch.dtype | None = None
    checkpoints: Checkpoints | None = None
    start_from: Path | None = None  # a folder of initial weights, used if there is no checkpoint
    image_folder: Path | None = None
    should_stop: Callable[[], bool] = lambda: False

    def __post_init__(self) -> None:
        """Prepare the network and the optimizer, and restore the newest checkpoint if any."""
        group, train = self.group, self.train
        # Only rank 0 reads, since another node's folder may be empty or out of date.
        checkpoint = self.checkpoints.newest() if self.checkpoints and group.is_main else b""
        checkpoint = group.broadcast(checkpoint)
        if self.start_from or group.size > 1:
            self._initialize_lazy_layers()
        if self.start_from and not checkpoint and group.is_main:
            loaded, total = load_matching_weights(self.network, load_start_weights(self.start_from))
            print(f"Starting from earlier weights: {loaded} of {total} tensors fit.")
        if not group.is_main:  # otherwise all ranks would get the same dropout masks
            seed_all(self.seed + group.rank)

        self._batches = math.ceil(len(train) / self.params.batch_size)
        steps = self.epochs * self._batches
        self._optimization = Optimization(self.network, self.params, steps, group, self.precision)
        self._device = self._optimization.device
        weighted = self.balance or train.weights is not None  # else `y` need not fit in memory
        self._weights = row_weights(train.y, train.weights, self.balance) if weighted else None
        self._epoch, self._batches_done = 1, 0
        self._loss = torch.zeros((), device=self._device)  # summed on the device, to avoid a sync
        self._best_epoch, self._best_loss = 0, math.inf
        self._best_weights: StateDict = {}
        self._best_result: Outputs | Scores = {}  # outputs are scored lazily, which saves time
        if checkpoint:
            self._restore(deserialize(checkpoint))

    def run(self, on_epoch: Callable[[Point], None]) -> BestEpoch:
        """Train, and leave the network as it was after its best epoch on the validation split."""
        hooks, image_logger = self._optimization.hooks, None
        if self.checkpoints:
            self.checkpoints.start_clock()
        with ExitStack() as stack:
            if self.image_folder and "pictures" in hooks and self.group.is_main:
                image_logger = ImageLogger(hooks, self.image_folder, self._epoch)
                stack.enter_context(closing(image_logger))
            while self._epoch <= self.epochs and not self._on_plateau():
                self._train_epoch()
                point = self._validate()
                if image_logger:
                    self._log_images(image_logger)
                on_epoch(point)
                self._epoch, self._batches_done = self._epoch + 1, 0
                self._loss.zero_()
        self.network.load_state_dict(self._best_weights)
        return BestEpoch(self._best_epoch, self._best_scores())

    def _initialize_lazy_layers(self) -> None:
        if any(map(nn.parameter.is_lazy, self.network.state_dict().values())):
            with torch.no_grad():
                x = torch.from_numpy(self.train.inputs(np.arange(min(len(self.train), 2))))
                self.network.eval()(x.to(self.group.device).float())

    def _on_plateau(self) -> bool:
        stale_epochs = self._epoch - 1 - self._best_epoch
        if (plateaued := 0 < self.patience <= stale_epochs) and self.group.is_main:
            print(f"Stopped on a plateau: nothing has beaten epoch {self._best_epoch} since.")
        return plateaued

    def _train_epoch(self) -> None:
        self.network.train()
        rng = np.random.default_rng([self.seed, self._epoch])
        for batch in self.train.shuffled(self._batches, rng, self._batches_done):
            self._checkpoint_if_due()
            # Every rank must take part in a step, so each gets all of a batch too small to split.
            too_small = len(batch) < self.group.size
            rows = batch if too_small else self.group.shard(batch)
            fraction = 1 / self.group.size if too_small else len(rows) / len(batch)
            self._loss += self._step(rows, fraction)
            self._batches_done += 1

    def _step(self, rows: NDArray[np.int64], fraction: float) -> Tensor:
        weights = None
        if self._weights is not None:
            weights = torch.from_numpy(self._weights[rows]).to(self._device)
        inputs, targets = self.train.inputs(rows), self._targets(self.train, rows)
        return self._optimization.step(inputs, targets, weights, fraction)

    def _targets(self, split: Shards, rows: NDArray[np.int64]) -> Tensor:
        target, y = self.transform.target, split.targets(rows)
        if isinstance(target, Classes):
            return torch.from_numpy(y).to(self._device)
        return torch.from_numpy((y - target.mean) / target.std).float().to(self._device)

    def _validate(self) -> Point:
        objective, epoch = self.objective, self._epoch
        outputs = self._predict()
        loss = self.group.sum(self._loss).item() / self._batches
        if self._optimization.has_diverged(loss):
            raise DivergedError(f"the training loss reached {loss:.3g} in epoch {epoch}")
        if not np.isfinite(outputs).all():
            raise DivergedError(f"predictions were no longer finite in epoch {epoch}")
        value = self._score(outputs, [objective.metric])[objective.metric]
        assert value is not None, "preprocess checks that the objective is defined"
        self._optimization.end_epoch(value, objective)
        if objective.loss(value) < self._best_loss:
            self._best_epoch, self._best_loss = epoch, objective.loss(value)
            self._best_result = outputs
            self._best_weights = deepcopy(self.network.state_dict())
        return Point(step=epoch, metrics={"train_loss": loss, objective.metric: value})

    def _predict(self) -> Outputs:
        """The ranks share out the validation rows. A stop request is heeded between batches."""
        split, transform = self.validation, self.transform
        if self.group.size > 1:
            broadcast_buffers(self.network)
        rng_state, outputs = get_rng_state(self._device), np.zeros((len(split), transform.outputs))
        for rows in in_batches(self.group.shard(np.arange(len(split))), transform):
            if self.should_stop():
                break
            outputs[rows] = infer(self.network, transform, [split.inputs(rows)])
        if self.group.any(self.should_stop())[0]:
            set_rng_state(rng_state, self._device)  # the next attempt validates again
            self._stop()
        return self.group.sum(torch.from_numpy(outputs)).numpy()

    def _log_images(self, image_logger: ImageLogger) -> None:
        split = self.validation
        count = min(len(split), _MAX_IMAGE_ROWS, inference_batch_size(self.transform))
        rows = np.arange(count) * len(split) // count
        inputs = torch.from_numpy(split.inputs(rows)).to(self._device).float()
        rng_state = get_rng_state(self._device)
        image_logger.log(self._epoch, inputs, self._targets(split, rows))
        set_rng_state(rng_state, self._device)  # the hook must not change the training's result

    def _best_scores(self) -> Scores:
        if not isinstance(self._best_result, dict):
            names = METRICS[self.transform.target.task]
            self._best_result = self._score(self._best_result, names)
        return self._best_result

    def _score(self, outputs: Outputs, names: Iterable[str]) -> Scores:
        return score(self.validation.y, outputs, names, self.validation.weights)

    def _checkpoint_if_due(self) -> None:
        due = bool(self.checkpoints and self.group.is_main and self.checkpoints.due)
        stop, due = self.group.any(self.should_stop(), due)
        if stop:
            self._stop()
        if due:
            self._checkpoint()

    def _stop(self) -> None:
        self._checkpoint()
        self.group.barrier()  # when one process ends, torchrun ends the others
        raise StoppedError(self._position)

    @property
    def _position(self) -> str:
        return f"epoch {self._epoch}, after {self._batches_done} of {self._batches} batches"

    def _checkpoint(self) -> None:
        group, checkpoints = self.group, self.checkpoints
        local = serialize(get_rng_state(self._device))
        rng_states = [deserialize(group.broadcast(local, rank)) for rank in range(group.size)]
        loss = group.sum(self._loss)
        if checkpoints and group.is_main:
            state = {
                "epoch": self._epoch,
                "batches_done": self._batches_done,
                "loss": loss,
                "network": self.network.state_dict(),
                "best_epoch": self._best_epoch,
                "best_value": self._best_loss,
                "best_scores": self._best_scores(),
                "best_network": self._best_weights,
                "random": rng_states,
            }
            checkpoints.write(serialize(state | self._optimization.state_dict()))

    def _restore(self, state: StateDict) -> None:
        self._epoch, self._batches_done = state["epoch"], state["batches_done"]
        self.network.load_state_dict(state["network"])
        self._optimization.load_state_dict(state)
        self._best_epoch, self._best_loss = state["best_epoch"], state["best_value"]
        self._best_result, self._best_weights = state["best_scores"], state["best_network"]
        if self.group.rank < len(state["random"]):
            set_rng_state(state["random"][self.group.rank], self._device)
        if self.group.is_main:
            self._loss.copy_(state["loss"])
            print(f"Going on from the checkpoint in {self._position}.")
