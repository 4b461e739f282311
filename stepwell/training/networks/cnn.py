"""A small convolutional network."""

import torch
from torch import Tensor, nn

from stepwell.spec import Params
from stepwell.spec.builtins import CnnParams
from stepwell.storage.records.transform import ImageInputs, Transform
from stepwell.training.networks.transforms import Augmentation, Normalize

_MAX_UNPOOLED_SIDE = 8
_HIDDEN_UNITS = 128
_MIN_BATCH_FOR_BATCH_NORM = 8


class Cnn(nn.Module):
    """Takes pixels from 0 to 255. Each block doubles the channels and halves a large image."""

    def __init__(self, params: Params, transform: Transform) -> None:
        super().__init__()
        settings, inputs = CnnParams.model_validate(params), transform.inputs
        assert isinstance(inputs, ImageInputs)
        self.augment, self.scale = Augmentation(settings), Normalize(inputs.mean, inputs.std)
        layers: list[nn.Module] = []
        channels, side = inputs.channels, inputs.size
        for block in range(settings.depth):
            out_channels = settings.width * 2 ** min(block, 4)
            layers.append(nn.Conv2d(channels, out_channels, 3, padding=1, bias=False))
            if side > _MAX_UNPOOLED_SIDE:  # before the norm, which then has a quarter of the work
                layers.append(nn.MaxPool2d(2))
                side //= 2
            layers += [nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
            channels = out_channels
        if (pool_size := -(-side // settings.cells)) > 1:
            layers.append(nn.AvgPool2d(pool_size, ceil_mode=True))
            side = -(-side // pool_size)
        self.blocks = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Batch norm learns faster here, but tiny batches give it no useful statistics.
        norm = nn.BatchNorm1d if settings.batch_size >= _MIN_BATCH_FOR_BATCH_NORM else nn.LayerNorm
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(channels * side**2, _HIDDEN_UNITS, bias=False),
            norm(_HIDDEN_UNITS),
            nn.ReLU(inplace=True),
            nn.Dropout(settings.dropout),
            nn.Linear(_HIDDEN_UNITS, transform.outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.scale(self.augment(x)).contiguous(memory_format=torch.channels_last)
        outputs: Tensor = self.head(self.blocks(x).permute(0, 2, 3, 1))  # channels last, no copy
        return outputs
