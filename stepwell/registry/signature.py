"""The raw inputs that a model takes and the results that it gives, as other programs see them."""

import base64
import json
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from stepwell.data.arrays.inputs import matrix_width
from stepwell.errors import InputError
from stepwell.storage.records.transform import (
    Categorical,
    Classes,
    Datetime,
    Feature,
    Numeric,
    TableInputs,
    Transform,
)

IMAGE, MATRIX = "image", "matrix"
_DATATYPES = {"b": "BOOL", "i": "INT64", "f": "FP64"}
_GREY_PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
)


class Tensor(NamedTuple):
    """In the terms of KServe's v2 protocol, where -1 is any number of rows."""

    name: str
    datatype: str
    shape: tuple[int, ...] = (-1,)


def input_tensors(transform: Transform) -> list[Tensor]:
    inputs = transform.inputs
    if not isinstance(inputs, TableInputs):
        return [Tensor(IMAGE, "BYTES")]
    all_numbers = all(isinstance(column, Numeric) for column in inputs.features)
    if inputs.array and all_numbers and (width := matrix_width(inputs)):
        return [Tensor(MATRIX, "FP64", (-1, width))]
    return [Tensor(c.name, "FP64" if isinstance(c, Numeric) else "BYTES") for c in inputs.features]


def output_tensors(transform: Transform) -> list[Tensor]:
    """The columns that `stepwell predict` writes, after those that name the input."""
    if isinstance(target := transform.target, Classes):
        label = Tensor("prediction", _DATATYPES.get(np.array(target.labels).dtype.kind, "BYTES"))
        return [label, *(Tensor(f"probability_{each}", "FP64") for each in target.labels)]
    names = [f"prediction_{name}" for name in target.columns]
    return [Tensor(name, "FP64") for name in (names if names[1:] else ["prediction"])]


def image_of(cell: object) -> bytes:
    """An image file's content, which JSON has in base64. Text is never taken for a path."""
    encoded = cell.encode() if isinstance(cell, str) else cell
    if isinstance(encoded, bytes):  # a client may send base64 in binary too
        with suppress(ValueError):
            return base64.b64decode(b"".join(encoded.split()), validate=True)
    if isinstance(cell, bytes):
        return cell
    raise InputError("An image should be its file's content, in base64. No path or URL is read.")


def example_request(transform: Transform) -> str:
    """The JSON of a request for one made-up row, or for one grey picture."""
    columns = transform.inputs.columns if isinstance(transform.inputs, TableInputs) else []
    cells = {each.name: _typical(each) for each in columns if isinstance(each, Feature)}

    def filled(tensor: Tensor) -> dict[str, object]:
        data = [cells.get(tensor.name, _GREY_PNG)]
        if tensor.shape[1:]:
            data = [cells.get(f"x{at}", 0.0) for at in range(tensor.shape[1])]
        return tensor._asdict() | {"shape": [1, *tensor.shape[1:]], "data": data}

    tensors = (f"  {json.dumps(filled(each))}" for each in input_tensors(transform))
    return '{"inputs": [\n' + ",\n".join(tensors) + "\n]}"


def _typical(column: Feature) -> float | str | None:
    if isinstance(column, Categorical):
        return next(iter(column.levels), None)
    if isinstance(column, Datetime):
        days = column.parts["time"].median if "time" in column.parts else 0
        return str(np.datetime64(int(days), "D"))
    return float(f"{column.scale.median:.6g}")
