"""The functions beside a project's `build` that replace parts of the loop."""

import inspect
from collections.abc import Callable
from difflib import get_close_matches

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from stepwell.errors import CannotStartError
from stepwell.training.networks.own import HOOK_PREFIX, Own

_ARGUMENTS = {
    "loss": ("outputs", "targets", "params"),
    "optimizer": ("network", "params", "steps"),
    "pictures": ("network", "inputs", "targets", "params"),
}


class Hooks:
    """Calls them, and checks what they give. `"loss" in hooks` says whether there is one."""

    def __init__(self, network: nn.Module) -> None:
        self._functions: dict[str, Callable[..., object]] = {}
        if not isinstance(network, Own):
            return
        self._own = network
        for name, function in network.hooks.items():
            if name in _ARGUMENTS:
                self._functions[name] = self._checked(name, function)
            elif callable(function) and (near := get_close_matches(name, _ARGUMENTS, cutoff=0.8)):
                raise self.mistake(name, f"is no hook. Did you mean {HOOK_PREFIX}{near[0]}?")

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    def mistake(self, name: str, fault: str) -> CannotStartError:
        file = self._own.entry.partition(":")[0]
        return CannotStartError(f"{HOOK_PREFIX}{name} in {file} {fault}")

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        function, weighted = self._functions["loss"], [] if weights is None else [weights]
        if weighted and not _takes(function, 4):
            fault = (
                "would ignore data.weight and train.balance. Give it a last argument, weights=None"
            )
            raise self.mistake("loss", fault)
        loss = function(outputs, targets, self._own.params, *weighted)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            wanted = "a tensor of one number, the mean over the rows"
            raise self.mistake("loss", f"should return {wanted}, not {_described(loss)}")
        if not loss.requires_grad:
            raise self.mistake("loss", "should compute its result from `outputs`, with gradients")
        return loss.reshape(())

    def optimizer(
        self, steps: int, usual: Callable[[Optimizer], LRScheduler]
    ) -> tuple[Optimizer, LRScheduler | None]:
        """An optimizer that comes alone gets the `usual` schedule."""
        match self._functions["optimizer"](self._own.network, self._own.params, steps):
            case Optimizer() as optimizer:
                self._check_optimizer(optimizer)
                return optimizer, usual(optimizer)
            case (Optimizer() as optimizer, LRScheduler() | None as scheduler):
                self._check_optimizer(optimizer)
                if scheduler is not None and scheduler.optimizer is not optimizer:
                    raise self.mistake("optimizer", "gave the scheduler of another optimizer")
                return optimizer, scheduler
            case other:
                wanted = "a torch optimizer, or (optimizer, scheduler)"
                raise self.mistake("optimizer", f"should return {wanted}, not {_described(other)}")

    @torch.no_grad()
    def pictures(self, inputs: Tensor, targets: Tensor) -> dict[str, object]:
        own = self._own.eval()
        pictures = self._functions["pictures"](own.network, own.scale(inputs), targets, own.params)
        if not isinstance(pictures, dict):
            wanted = "a dict of pictures by name"
            raise self.mistake("pictures", f"should return {wanted}, not {_described(pictures)}")
        return {str(name): picture for name, picture in pictures.items()}

    def _checked(self, name: str, function: object) -> Callable[..., object]:
        arguments = _ARGUMENTS[name]
        is_layer = isinstance(function, type | nn.Module)  # as in stepwell_loss = nn.MSELoss()
        if is_layer or not callable(function) or not _takes(function, len(arguments)):
            raise self.mistake(name, f"should be a function of ({', '.join(arguments)})")
        return function

    def _check_optimizer(self, optimizer: Optimizer) -> None:
        if not _takes(type(optimizer).step, 1):
            kind = type(optimizer).__name__
            raise self.mistake("optimizer", f"gave {kind}, which needs a closure. Choose another")
        held = {weight for group in optimizer.param_groups for weight in group["params"]}
        if not held <= set(self._own.parameters()):
            raise self.mistake("optimizer", "should optimize only the parameters of `network`")


def _takes(function: Callable[..., object], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except (TypeError, ValueError):
        return False
    return True


def _described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    if isinstance(value, tuple):
        return f"({', '.join(type(item).__name__ for item in value)})"
    return type(value).__name__
