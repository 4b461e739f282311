"""A nested state dict as one safetensors file. All but the tensors is JSON in its header."""

import json
import math
from collections import Counter
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from stepwell.errors import CannotStartError
from stepwell.training.networks import storable_copy

FORMAT = 1
StateDict = dict[str, Any]


def serialize(state: StateDict) -> bytes:
    """Raises TypeError for a value that would need pickle."""
    tensors: dict[str, Tensor] = {}
    tree = {name: _encode(value, name, tensors) for name, value in state.items()}
    return save(tensors, {"format": str(FORMAT), "state": json.dumps(tree, allow_nan=False)})


def deserialize(data: bytes) -> StateDict:
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
    if int(header["format"]) > FORMAT:
        raise CannotStartError(
            f"the checkpoint has format {header['format']}, and this Stepwell reads up to "
            f"{FORMAT}. Install the newer release that wrote it"
        )
    tensors = load(data)
    return {name: _decode(node, tensors) for name, node in json.loads(header["state"]).items()}


def _encode(value: object, path: str, tensors: dict[str, Tensor]) -> object:
    """A type that JSON lacks becomes an object with one key, which names the type."""
    match value:
        case Tensor():
            tensors[path] = storable_copy(value)
            return {"tensor": path}
        case np.ndarray() | np.generic():
            tensors[path] = torch.from_numpy(np.array(value, order="C"))
            return {"numpy": path}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | int() | float() | str():
            return value
        case list() | tuple():
            items = [_encode(item, f"{path}/{at}", tensors) for at, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        case dict():
            pairs = [
                [
                    _encode(key, f"{path}/{key}.key", tensors),
                    _encode(item, f"{path}/{key}", tensors),
                ]
                for key, item in value.items()
            ]
            return {"counter" if isinstance(value, Counter) else "dict": pairs}
    raise TypeError(f"{path} is a {type(value).__name__}")


def _decode(node: Any, tensors: dict[str, Tensor]) -> Any:
    match node:
        case list():
            return [_decode(item, tensors) for item in node]
        case {"tensor": path}:
            return tensors[path]
        case {"numpy": path}:
            return tensors[path].numpy()[()]
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(_decode(items, tensors))
        case {"dict": pairs}:
            return dict(_decode(pairs, tensors))
        case {"counter": pairs}:
            return Counter(dict(_decode(pairs, tensors)))
    return node
