"""One step of learning: the loss, the optimizer, its schedule, and mixed precision."""

import math
from contextlib import nullcontext
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from stepwell.spec import LoopParams
from stepwell.training.distributed import ProcessGroup
from stepwell.training.inference import forward
from stepwell.training.networks.hooks import Hooks
from stepwell.training.networks.pretrained import Pretrained
from stepwell.training.packing import State, pack
from stepwell.training.replicas import replicate

# An untrained network's loss is near 1, or log(classes). Clipping keeps a runaway one finite.
_RUNAWAY_LOSS = 1e3


def mixed_precision(team: ProcessGroup) -> torch.dtype | None:
    """What a CUDA GPU computes in. Where it only emulates bfloat16, that is slow."""
    if team.device != "cuda":
        return None
    [lacking] = team.any(not torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.float16 if lacking else torch.bfloat16


class Learner:
    def __init__(
        self,
        network: nn.Module,
        params: LoopParams,
        steps: int,
        team: ProcessGroup,
        precision: torch.dtype | None,
    ) -> None:
        self.hooks, self.device = Hooks(network), next(network.parameters()).device
        self._team, self._precision = team, precision
        self._replica = replicate(network) if team.size > 1 else network
        self._scaler = torch.amp.GradScaler(self.device.type, enabled=precision == torch.float16)
        self._optimizer, self._schedule = self._optimizer_and_schedule(network, params, steps)
        self._learnt = [each for group in self._optimizer.param_groups for each in group["params"]]
        if "optimizer" in self.hooks:
            self._check_storable()

    def step(
        self, x: NDArray[Any], targets: Tensor, weights: Tensor | None, share: float
    ) -> Tensor:
        """Learn from rows that count for `share` of the batch, and give their part of its loss."""
        mixed = self._precision and torch.autocast(self.device.type, self._precision)
        with mixed or nullcontext():
            outputs = forward(self._replica, x)
        loss = self._loss(outputs.float() if mixed else outputs, targets, weights)
        self._optimizer.zero_grad()
        # The processes' gradients are averaged, as if their shares were equal.
        weighted = loss if self._team.size == 1 else loss * (share * self._team.size)
        torch.autograd.backward(self._scaler.scale(weighted))
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._learnt, 1.0)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        if self._schedule and not isinstance(self._schedule, ReduceLROnPlateau):
            self._schedule.step()
        return loss.detach() * share

    def end_epoch(self, value: float) -> None:
        if isinstance(self._schedule, ReduceLROnPlateau):
            self._schedule.step(value)

    def ran_away(self, loss: float) -> bool:
        """A project's own loss may have any scale and sign."""
        return not (math.isfinite(loss) if "loss" in self.hooks else loss < _RUNAWAY_LOSS)

    def state(self) -> State:
        schedule = self._schedule.state_dict() if self._schedule else {}
        return {
            "optimizer": self._optimizer.state_dict(),
            # A scheduler that is built again has its functions again.
            "scheduler": {key: value for key, value in schedule.items() if not callable(value)},
            "scaler": self._scaler.state_dict(),
        }

    def restore(self, state: State) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        # A file loses a layout such as channels_last, and fused optimizers rely on it.
        for weight, moments in self._optimizer.state.items():
            for name, moment in moments.items():
                if isinstance(moment, Tensor) and weight.ndim > 1 and moment.shape == weight.shape:
                    moments[name] = torch.empty_like(weight, dtype=moment.dtype).copy_(moment)
        if self._schedule:
            self._schedule.load_state_dict(state["scheduler"])
        if state["scaler"]:  # the earlier attempt may have had another kind of GPU
            self._scaler.load_state_dict(state["scaler"])

    def _optimizer_and_schedule(
        self, network: nn.Module, params: LoopParams, steps: int
    ) -> tuple[Optimizer, LRScheduler | None]:
        def usual(optimizer: Optimizer) -> LRScheduler:
            return LambdaLR(optimizer, lambda at: _one_cycle(at / steps))

        if "optimizer" in self.hooks:
            return self.hooks.optimizer(steps, usual)
        learnt = (
            network.parameter_groups() if isinstance(network, Pretrained) else network.parameters()
        )
        optimizer = AdamW(learnt, params.lr, weight_decay=params.weight_decay, fused=True)
        return optimizer, usual(optimizer)

    def _check_storable(self) -> None:
        """Now, and not when the first checkpoint is due."""
        try:
            pack(self.state())
        except TypeError as error:
            raise self.hooks.mistake(
                "optimizer",
                f"gave a state that no checkpoint can hold: {error}. "
                "Let `state_dict` return only tensors, numbers, text, lists and dicts",
            ) from None

    def _loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        """The mean of the members' losses: each learns alone, and they are averaged later."""
        if "loss" in self.hooks:
            return self.hooks.loss(outputs[:, 0], targets, weights)
        if targets.is_floating_point():
            losses = (outputs - targets[:, None]).square()
        else:
            classes = targets.repeat_interleave(outputs.shape[1])
            losses = functional.cross_entropy(outputs.flatten(0, 1), classes, reduction="none")
        if weights is None:
            return losses.mean()
        return (losses.reshape(len(weights), -1) * weights[:, None]).mean()


def _one_cycle(done: float, warm_up: float = 0.2) -> float:
    """The share of the peak learning rate: a straight rise, then half a cosine down to 0."""
    if done < warm_up:
        return 0.04 + 0.96 * done / warm_up
    return (1 + math.cos(math.pi * (done - warm_up) / (1 - warm_up))) / 2
