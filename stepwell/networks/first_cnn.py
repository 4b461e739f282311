"""`cnn/1`, which opens older models and finishes older runs."""

import torch
from torch import Tensor, nn

from stepwell.networks.pixels import PixelScale
from stepwell.records.transform import ImageInputs, Transform
from stepwell.spec import FirstCnnParams, Params

_LAST_SIDE = 4


class FirstCnn(PixelScale):
    """Takes pixels from 0 to 255. Each block doubles the channels and halves the picture."""

    def __init__(self, params: Params, transform: Transform) -> None:
        settings, inputs = FirstCnnParams.model_validate(params), transform.inputs
        assert isinstance(inputs, ImageInputs)
        super().__init__(inputs.mean, inputs.std)
        layers: list[nn.Module] = []
        channels, side = inputs.channels, inputs.size
        for block in range(settings.depth):
            wider = settings.width * 2 ** min(block, 4)
            layers += [nn.Conv2d(channels, wider, 3, padding=1, bias=False), nn.BatchNorm2d(wider)]
            if side > _LAST_SIDE:
                layers.append(nn.MaxPool2d(2))
                side //= 2
            layers.append(nn.ReLU())
            channels = wider
        if (shrink := -(-side // _LAST_SIDE)) > 1:
            layers.append(nn.AvgPool2d(shrink))
            side //= shrink
        self.blocks = nn.Sequential(*layers)
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Dropout(settings.dropout),
            nn.Linear(channels * side**2, transform.outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x).contiguous(memory_format=torch.channels_last)
        outputs: Tensor = self.head(self.blocks(x))
        return outputs
