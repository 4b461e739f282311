"""A small convolutional network."""

import torch
from torch import Tensor, nn

from stepwell.spec import CnnParams, Params
from stepwell.storage.records.transform import ImageInputs, Transform
from stepwell.training.networks.augmentation import Augmentation
from stepwell.training.networks.pixels import PixelScale

_LAST_SIDE = 8
_HIDDEN = 128
_FEWEST_ROWS = 8


class Cnn(nn.Module):
    """Takes pixels from 0 to 255. Each block doubles the channels and halves a large picture."""

    def __init__(self, params: Params, transform: Transform) -> None:
        super().__init__()
        settings, inputs = CnnParams.model_validate(params), transform.inputs
        assert isinstance(inputs, ImageInputs)
        self.augment, self.scale = Augmentation(settings), PixelScale(inputs.mean, inputs.std)
        layers: list[nn.Module] = []
        channels, side = inputs.channels, inputs.size
        for block in range(settings.depth):
            wider = settings.width * 2 ** min(block, 4)
            layers.append(nn.Conv2d(channels, wider, 3, padding=1, bias=False))
            if side > _LAST_SIDE:  # before the norm, which then has a quarter of the work
                layers.append(nn.MaxPool2d(2))
                side //= 2
            layers += [nn.BatchNorm2d(wider), nn.ReLU(inplace=True)]
            channels = wider
        if (shrink := -(-side // settings.cells)) > 1:
            layers.append(nn.AvgPool2d(shrink, ceil_mode=True))
            side = -(-side // shrink)
        self.blocks = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Batch norm learns faster here, but a few rows give it no statistics.
        norm = nn.BatchNorm1d if settings.batch_size >= _FEWEST_ROWS else nn.LayerNorm
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(channels * side**2, _HIDDEN, bias=False),
            norm(_HIDDEN),
            nn.ReLU(inplace=True),
            nn.Dropout(settings.dropout),
            nn.Linear(_HIDDEN, transform.outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.scale(self.augment(x)).contiguous(memory_format=torch.channels_last)
        outputs: Tensor = self.head(self.blocks(x).permute(0, 2, 3, 1))  # as it lies in memory
        return outputs
