"""The image transforms that run inside a network: augmentation and normalisation."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from stepwell.spec.builtins import AugmentedParams


class Augmentation(nn.Module):
    """Takes and gives pixels from 0 to 255, and changes them only in training.

    It draws from torch's generator for the batch's device, which a checkpoint holds.
    """

    def __init__(self, settings: AugmentedParams) -> None:
        super().__init__()
        self.shift, self.jitter, self.mirror = settings.shift, settings.jitter, settings.mirror

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        if self.mirror:
            x = torch.where(_uniform(x, 1) > 0, x.flip(3), x)
        if self.shift:
            x = _shift_and_zoom(x, self.shift)
        if self.jitter:
            x = _color_jitter(x, self.jitter)
        return x


def _uniform(x: Tensor, limit: float) -> Tensor:
    """A random number from -limit to limit for each image."""
    return x.new_empty(len(x), 1, 1, 1).uniform_(-limit, limit)


def _shift_and_zoom(x: Tensor, limit: float) -> Tensor:
    """Uses nearest-neighbour sampling, since interpolation would blur only the training images."""
    side = x.shape[3]
    centres = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=x.device)
    zoom = 1 + _uniform(x, limit)
    columns = centres.view(1, 1, side, 1) * zoom + _uniform(x, 2 * limit)  # the grid spans -1 to 1
    rows = centres.view(1, side, 1, 1) * zoom + _uniform(x, 2 * limit)
    grid = torch.cat([each.expand(-1, side, side, 1) for each in (columns, rows)], dim=3)
    return functional.grid_sample(x, grid, "nearest", "reflection", align_corners=False)


def _color_jitter(x: Tensor, limit: float) -> Tensor:
    mean = x.mean((1, 2, 3), keepdim=True)
    contrast, brightness = 1 + _uniform(x, limit), 1 + _uniform(x, limit)
    offset = mean * (1 - contrast) * brightness
    return torch.addcmul(offset, x, contrast * brightness).clamp_(0, 255)


class Normalize(nn.Module):
    """Takes values from 0 to 255, and gives each channel a mean of 0 and a deviation of 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(-1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std
