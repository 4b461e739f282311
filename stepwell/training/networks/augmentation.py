"""Random changes to a batch of pictures, so that a network never sees one twice."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from stepwell.spec import AugmentedParams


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
            x = torch.where(_draw(x, 1) > 0, x.flip(3), x)
        if self.shift:
            x = _moved(x, self.shift)
        if self.jitter:
            x = _lit(x, self.jitter)
        return x


def _draw(x: Tensor, most: float) -> Tensor:
    """A number from -most to most for each picture."""
    return x.new_empty(len(x), 1, 1, 1).uniform_(-most, most)


def _moved(x: Tensor, most: float) -> Tensor:
    """Shifted and zoomed. It takes the nearest pixel: blending would blur only the training."""
    side = x.shape[3]
    centres = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=x.device)
    zoom = 1 + _draw(x, most)
    across = centres.view(1, 1, side, 1) * zoom + _draw(x, 2 * most)  # the picture is 2 wide
    down = centres.view(1, side, 1, 1) * zoom + _draw(x, 2 * most)
    grid = torch.cat([each.expand(-1, side, side, 1) for each in (across, down)], dim=3)
    return functional.grid_sample(x, grid, "nearest", "reflection", align_corners=False)


def _lit(x: Tensor, most: float) -> Tensor:
    """With another contrast and brightness."""
    mean = x.mean((1, 2, 3), keepdim=True)
    contrast, brightness = 1 + _draw(x, most), 1 + _draw(x, most)
    return torch.addcmul(mean * (1 - contrast) * brightness, x, contrast * brightness).clamp_(
        0, 255
    )
