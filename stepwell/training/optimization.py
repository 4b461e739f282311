"""One optimization step: the loss, the optimizer, its scheduler and mixed precision."""

import math
from contextlib import nullcontext
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from stepwell.spec import Objective
from stepwell.spec.builtins import LoopParams
from stepwell.training.ddp import wrap_in_ddp
from stepwell.training.distributed import ProcessGroup
from stepwell.training.inference import forward
from stepwell.training.networks.hooks import Hooks
from stepwell.training.networks.pretrained import Pretrained
from stepwell.training.serialization import StateDict, serialize

# An untrained network's loss is near 1, or log(classes). Clipping keeps a diverging one finite.
_DIVERGED_LOSS = 1e3


def mixed_precision(group: ProcessGroup) -> torch.dtype | None:
    """The autocast dtype on CUDA: bfloat16, unless a GPU would have to emulate it."""
    if group.device != "cuda":
        return None
    [lacks_bf16] = group.any(not torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.float16 if lacks_bf16 else torch.bfloat16


class Optimization:
    def __init__(
        self,
        network: nn.Module,
        params: LoopParams,
        steps: int,
        group: ProcessGroup,
        precision: torch.dtype | None,
    ) -> None:
        self.hooks, self.device = Hooks(network), next(network.parameters()).device
        self._group, self._precision = group, precision
        self._model = wrap_in_ddp(network) if group.size > 1 else network
        self._scaler = torch.amp.GradScaler(self.device.type, enabled=precision == torch.float16)
        self._optimizer, self._scheduler = self._optimizer_and_scheduler(network, params, steps)
        self._parameters = [p for each in self._optimizer.param_groups for p in each["params"]]
        if "optimizer" in self.hooks:
            self._check_serializable()

    def step(
        self, x: NDArray[Any], targets: Tensor, weights: Tensor | None, batch_fraction: float
    ) -> Tensor:
        """Train on this rank's fraction of a batch, and return its part of the batch's loss."""
        autocast = self._precision and torch.autocast(self.device.type, self._precision)
        with autocast or nullcontext():
            outputs = forward(self._model, x)
        loss = self._loss(outputs.float() if autocast else outputs, targets, weights)
        self._optimizer.zero_grad()
        # DDP averages the gradients as if every rank had equally many rows.
        weighted = loss if self._group.size == 1 else loss * (batch_fraction * self._group.size)
        torch.autograd.backward(self._scaler.scale(weighted))
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._parameters, 1.0)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        if self._scheduler and not isinstance(self._scheduler, ReduceLROnPlateau):
            self._scheduler.step()
        return loss.detach() * batch_fraction

    def end_epoch(self, value: float, objective: Objective) -> None:
        if isinstance(scheduler := self._scheduler, ReduceLROnPlateau):
            # With its default mode, it would take a rising accuracy for a plateau.
            if scheduler.mode != (mode := "min" if objective.goal == "minimize" else "max"):
                scheduler.load_state_dict({"mode": mode, "best": objective.loss(math.inf)})
            scheduler.step(value)

    def has_diverged(self, loss: float) -> bool:
        """A project's own loss may have any scale and sign."""
        return not (math.isfinite(loss) if "loss" in self.hooks else loss < _DIVERGED_LOSS)

    def state_dict(self) -> StateDict:
        schedule = self._scheduler.state_dict() if self._scheduler else {}
        return {
            "optimizer": self._optimizer.state_dict(),
            # Functions cannot be stored, and a rebuilt scheduler has them anyway.
            "scheduler": {key: value for key, value in schedule.items() if not callable(value)},
            "scaler": self._scaler.state_dict(),
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        # Saving loses a memory format such as channels_last, which fused optimizers rely on.
        for weight, moments in self._optimizer.state.items():
            for name, moment in moments.items():
                if isinstance(moment, Tensor) and weight.ndim > 1 and moment.shape == weight.shape:
                    moments[name] = torch.empty_like(weight, dtype=moment.dtype).copy_(moment)
        if self._scheduler:
            self._scheduler.load_state_dict(state["scheduler"])
        if state["scaler"]:  # the earlier attempt may have had another kind of GPU
            self._scaler.load_state_dict(state["scaler"])

    def _optimizer_and_scheduler(
        self, network: nn.Module, params: LoopParams, steps: int
    ) -> tuple[Optimizer, LRScheduler | None]:
        def default_scheduler(optimizer: Optimizer) -> LRScheduler:
            return LambdaLR(optimizer, lambda step: _one_cycle(step / steps))

        if "optimizer" in self.hooks:
            return self.hooks.optimizer(steps, default_scheduler)
        parameters = (
            network.parameter_groups() if isinstance(network, Pretrained) else network.parameters()
        )
        optimizer = AdamW(parameters, params.lr, weight_decay=params.weight_decay, fused=True)
        return optimizer, default_scheduler(optimizer)

    def _check_serializable(self) -> None:
        """Fail now rather than at the first checkpoint."""
        try:
            serialize(self.state_dict())
        except TypeError as error:
            raise self.hooks.error(
                "optimizer",
                f"gave a state that no checkpoint can hold: {error}. "
                "Let `state_dict` return only tensors, numbers, text, lists and dicts",
            ) from None

    def _loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        """The mean of the ensemble members' losses, so that each member learns independently."""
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


def _one_cycle(progress: float, warm_up: float = 0.2) -> float:
    """The fraction of the peak learning rate: a linear warm-up, then a cosine decay to 0."""
    if progress < warm_up:
        return 0.04 + 0.96 * progress / warm_up
    return (1 + math.cos(math.pi * (progress - warm_up) / (1 - warm_up))) / 2
