"""From pixels to what a network expects."""

import torch
from torch import Tensor, nn


class PixelScale(nn.Module):
    """Takes values from 0 to 255, and gives each channel a mean of 0 and a deviation of 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(-1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std
