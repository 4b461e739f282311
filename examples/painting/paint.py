"""Teach a small network to paint a picture: (row, column) in, colour out."""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.utils.tensorboard import SummaryWriter

SIDE, UNITS = 100, 20


def network(hidden_layers: int) -> nn.Module:
    layers = [nn.Linear(2, UNITS), nn.ReLU()]
    for _ in range(hidden_layers - 1):
        layers += [nn.Linear(UNITS, UNITS), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(UNITS, 3))


def pixels(picture: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """Each pixel's place, from -1 to 1, and its colour, from 0 to 1."""
    image = ImageOps.fit(Image.open(picture).convert("RGB"), (SIDE, SIDE))
    line = torch.linspace(-1, 1, SIDE)
    return torch.cartesian_prod(line, line), torch.tensor(np.array(image)).view(-1, 3) / 255


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, default=Path("dusk.png"))
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--logdir", default="runs")
    args = parser.parse_args()

    torch.manual_seed(0)
    places, colours = pixels(args.picture)
    held_out, known = torch.randperm(len(places)).tensor_split([len(places) // 10])
    model = network(args.layers)
    optimizer = torch.optim.Adam(model.parameters(), args.lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)

    with SummaryWriter(args.logdir) as board:
        for epoch in range(1, args.epochs + 1):
            for batch in known[torch.randperm(len(known))].split(200):
                optimizer.zero_grad()
                nn.functional.mse_loss(model(places[batch]), colours[batch]).backward()
                optimizer.step()
            schedule.step()
            with torch.no_grad():
                painting = model(places).clamp(0, 1)
            loss = nn.functional.mse_loss(painting[held_out], colours[held_out])
            board.add_scalar("val_loss", loss, epoch)
            board.add_image("painting", painting.view(SIDE, SIDE, 3), epoch, dataformats="HWC")
    torch.save(model.state_dict(), "painter.pt")
    Image.fromarray((255 * painting).byte().view(SIDE, SIDE, 3).numpy()).save("painting.png")


if __name__ == "__main__":
    main()
