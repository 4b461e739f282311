"""The network. Stepwell brings the data, the training loop and the search."""

from torch import nn


def build(params, data):
    """Return a module that maps a batch of inputs to `data.outputs` numbers each.

    `params` is train.params of stepwell.yaml, with the trial's values from tune.space on top.
    `data.inputs` is the width of a table's encoded rows, or (channels, height, width) for images.
    """
    width, depth = params["width"], params["depth"]
    if isinstance(data.inputs, int):
        body = table_layers(data.inputs, width, depth)
    else:
        body = image_layers(data.inputs[0], width, depth)
    return nn.Sequential(*body, nn.Dropout(params["dropout"]), nn.Linear(width, data.outputs))


def table_layers(inputs, width, depth):
    layers = []
    for _ in range(depth):
        layers += [nn.Linear(inputs, width), nn.ReLU()]
        inputs = width
    return layers


def image_layers(channels, width, depth):
    layers = []
    for _ in range(depth):
        layers += [nn.Conv2d(channels, width, 3, stride=2, padding=1), nn.ReLU()]
        channels = width
    return [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()]
