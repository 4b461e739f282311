"""The training that a researcher writes by hand, around the network that Stepwell trains.

The peers get their data ready: scaled, encoded and split. Stepwell's time includes that work.
"""

import json
import math
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

from stepwell.storage.records.model import ModelRecord
from stepwell.training import networks


def settings(folder: Path) -> dict:
    return json.loads((folder / "sweep.json").read_text())


def train(folder: Path, params: dict) -> float:
    """The best epoch's validation error, in standard deviations of the target."""
    arrays = {name: torch.from_numpy(each) for name, each in np.load(folder / "data.npz").items()}
    model = ModelRecord.decode((folder / "model.json").read_bytes(), "model.json")
    params, epochs = model.params | params, settings(folder)["epochs"]
    network = networks.build(model.model_copy(update={"params": params}))
    loader = DataLoader(TensorDataset(arrays["x"], arrays["y"]), params["batch_size"], shuffle=True)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=params["weight_decay"])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, params["lr"], epochs * len(loader))
    best = math.inf
    for _ in range(epochs):
        network.train()
        for x, y in loader:
            optimizer.zero_grad()
            (network(x) - y[:, None]).square().mean().backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            schedule.step()
        network.eval()
        with torch.no_grad():
            errors = network(arrays["x_validation"]).mean(dim=1) - arrays["y_validation"]
        best = min(best, errors.square().mean().sqrt().item())
    return best
