"""From a network's outputs to probabilities, or to values in the target's own units."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stepwell.data.shards import Shards
from stepwell.storage.records.transform import Classes, ImageInputs, Transform

Outputs = NDArray[np.float64]


def forward(network: nn.Module, x: NDArray[Any]) -> Tensor:
    """The outputs as (rows, members, outputs). A network that is no ensemble has one member."""
    device = next(network.parameters()).device
    outputs: Tensor = network(torch.from_numpy(x).to(device).float())
    return outputs if outputs.ndim == 3 else outputs[:, None]


def inference_batch_size(transform: Transform) -> int:
    inputs = transform.inputs
    return max(2**19 // inputs.size**2, 1) if isinstance(inputs, ImageInputs) else 1024


def in_batches(rows: NDArray[Any], transform: Transform) -> Iterator[NDArray[Any]]:
    step = inference_batch_size(transform)
    return (rows[start : start + step] for start in range(0, len(rows), step))


@torch.inference_mode()
def infer(network: nn.Module, transform: Transform, batches: Iterable[NDArray[Any]]) -> Outputs:
    """One row for each input: the mean over the ensemble's members."""
    network.eval()
    target = transform.target
    classifying = isinstance(target, Classes)
    members = (forward(network, x).cpu().double() for x in batches)
    means = [(each.softmax(dim=2) if classifying else each).mean(dim=1) for each in members]
    outputs: Outputs = torch.cat(means).numpy()
    return outputs if isinstance(target, Classes) else outputs * target.std + target.mean


def infer_split(network: nn.Module, transform: Transform, split: Shards) -> Outputs:
    rows = in_batches(np.arange(len(split)), transform)
    return infer(network, transform, map(split.inputs, rows))
