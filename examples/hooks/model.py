"""A small network of your own, with all three hooks: loss, optimizer and pictures."""

import torch
from PIL import Image, ImageDraw
from torch import nn

SIDE, REACH = 320, 3  # pixels, and standard deviations to each side of the mean


def build(params, data):
    width = params["width"]
    return nn.Sequential(
        nn.Linear(data.inputs, width),
        nn.SiLU(),
        nn.Linear(width, width),
        nn.SiLU(),
        nn.Linear(width, data.outputs),
    )


def stepwell_loss(outputs, targets, params):
    """An error beyond `delta` standard deviations counts linearly, so outliers pull less."""
    return nn.functional.huber_loss(outputs, targets, delta=params["delta"])


def stepwell_optimizer(network, params, steps):
    optimizer = torch.optim.NAdam(network.parameters(), lr=params["lr"])
    return optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)


def stepwell_pictures(network, inputs, targets, params):
    """Predicted strength over measured strength. A perfect network draws the diagonal."""
    picture = Image.new("RGB", (SIDE, SIDE), "white")
    pen = ImageDraw.Draw(picture)
    pen.line([(0, SIDE), (SIDE, 0)], "silver")
    pen.text((6, 4), "predicted", "black")
    pen.text((SIDE - 56, SIDE - 16), "measured", "black")
    points = torch.cat([targets, -network(inputs)], dim=1)  # a picture's rows count downwards
    for x, y in ((points / REACH + 1) * SIDE / 2).tolist():
        pen.ellipse([x - 2, y - 2, x + 2, y + 2], "steelblue")
    return {"predicted over measured": picture}
