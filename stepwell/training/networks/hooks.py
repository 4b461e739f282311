"""The functions beside a project's `build` that replace parts of the loop."""

import inspect
from collections.abc import Callable
from difflib import get_close_matches

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from stepwell.errors import CannotStartError
from stepwell.training.networks.custom import HOOK_PREFIX, CustomNetwork

_ARGUMENTS = {
    "loss": ("outputs", "targets", "params"),
    "optimizer": ("network", "params", "steps"),
    "pictures": ("network", "inputs", "targets", "params"),
}


class Hooks:
    """Calls the hooks and checks their results. `"loss" in hooks` says whether one is defined."""

    def __init__(self, network: nn.Module) -> None:
        self._functions: dict[str, Callable[..., object]] = {}
        if not isinstance(network, CustomNetwork):
            return
        self._model = network
        for name, function in network.hooks.items():
            if name in _ARGUMENTS:
                self._functions[name] = self._check_signature(name, function)
            elif callable(function) and (near := get_close_matches(name, _ARGUMENTS, cutoff=0.8)):
                raise self.error(name, f"is no hook. Did you mean {HOOK_PREFIX}{near[0]}?")

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    def error(self, name: str, problem: str) -> CannotStartError:
        file = self._model.entry.partition(":")[0]
        return CannotStartError(f"{HOOK_PREFIX}{name} in {file} {problem}")

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        function, weighted = self._functions["loss"], [] if weights is None else [weights]
        if weighted and not _accepts(function, 4):
            problem = (
                "would ignore data.weight and train.balance. Give it a last argument, weights=None"
            )
            raise self.error("loss", problem)
        loss = function(outputs, targets, self._model.params, *weighted)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            expected = "a tensor of one number, the mean over the rows"
            raise self.error("loss", f"should return {expected}, not {_describe(loss)}")
        if not loss.requires_grad:
            raise self.error("loss", "should compute its result from `outputs`, with gradients")
        return loss.reshape(())

    def optimizer(
        self, steps: int, default_scheduler: Callable[[Optimizer], LRScheduler]
    ) -> tuple[Optimizer, LRScheduler | None]:
        """If the hook returns only an optimizer, it gets the default scheduler."""
        match self._functions["optimizer"](self._model.network, self._model.params, steps):
            case Optimizer() as optimizer:
                self._check_optimizer(optimizer)
                return optimizer, default_scheduler(optimizer)
            case (Optimizer() as optimizer, LRScheduler() | None as scheduler):
                self._check_optimizer(optimizer)
                if scheduler is not None and scheduler.optimizer is not optimizer:
                    raise self.error("optimizer", "gave the scheduler of another optimizer")
                return optimizer, scheduler
            case other:
                expected = "a torch optimizer, or (optimizer, scheduler)"
                raise self.error("optimizer", f"should return {expected}, not {_describe(other)}")

    @torch.no_grad()
    def pictures(self, inputs: Tensor, targets: Tensor) -> dict[str, object]:
        model, function = self._model.eval(), self._functions["pictures"]
        images = function(model.network, model.scale(inputs), targets, model.params)
        if not isinstance(images, dict):
            expected = "a dict of pictures by name"
            raise self.error("pictures", f"should return {expected}, not {_describe(images)}")
        return {str(name): image for name, image in images.items()}

    def _check_signature(self, name: str, function: object) -> Callable[..., object]:
        arguments = _ARGUMENTS[name]
        is_layer = isinstance(function, type | nn.Module)  # as in stepwell_loss = nn.MSELoss()
        if is_layer or not callable(function) or not _accepts(function, len(arguments)):
            raise self.error(name, f"should be a function of ({', '.join(arguments)})")
        return function

    def _check_optimizer(self, optimizer: Optimizer) -> None:
        if not _accepts(type(optimizer).step, 1):
            kind = type(optimizer).__name__
            raise self.error("optimizer", f"gave {kind}, which needs a closure. Choose another")
        optimized = {weight for group in optimizer.param_groups for weight in group["params"]}
        if not optimized <= set(self._model.parameters()):
            raise self.error("optimizer", "should optimize only the parameters of `network`")


def _accepts(function: Callable[..., object], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except (TypeError, ValueError):
        return False
    return True


def _describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    if isinstance(value, tuple):
        return f"({', '.join(type(item).__name__ for item in value)})"
    return type(value).__name__
