"""From a request's body to its tensors, and from those to what `Model.predict` takes."""

import math
import struct
from typing import Any

import numpy as np
import pandas as pd
from kserve import InferInput, InferRequest
from kserve.constants.constants import INFERENCE_CONTENT_LENGTH_HEADER
from kserve.protocol.infer_type import deserialize_bytes_tensor
from kserve.protocol.rest.v2_datamodels import InferenceRequest, RequestInput
from kserve.utils.numpy_codec import to_np_dtype
from numpy.typing import NDArray
from pydantic import Field, ValidationError

from stepwell.errors import InputError
from stepwell.registry.signature import image_of, input_tensors
from stepwell.storage.records.transform import ImageInputs, Transform
from stepwell.text import counted, listing

# What JSON may hold, by NumPy's kind of the datatype. NumPy itself would round 0.5 to 0.
_CELLS: dict[str, set[type]] = {
    "b": {bool},
    "i": {int},
    "u": {int},
    "f": {int, float},
    "O": {str, bytes, int, float, bool},
}


class _Input(RequestInput):  # type: ignore[misc]
    data: list[Any] = Field(default_factory=list)  # it may follow the JSON, in binary


class _Request(InferenceRequest):  # type: ignore[misc]
    inputs: list[_Input] = Field(min_length=1)


def parse_request(body: bytes, headers: dict[str, str], model_name: str) -> InferRequest:
    """kserve's own parser takes binary BYTES for UTF-8, and so refuses every image file."""
    length = headers.get(INFERENCE_CONTENT_LENGTH_HEADER, str(len(body)))
    if not length.isdecimal():
        raise InputError(f"The header {INFERENCE_CONTENT_LENGTH_HEADER} should be a number.")
    try:
        parsed = _Request.model_validate_json(body[: (start := int(length))])
    except ValidationError as error:
        mistake = error.errors()[0]
        place = ".".join(map(str, mistake["loc"])) or "its body"
        raise InputError(f"This is no v2 inference request: {place}: {mistake['msg']}.") from None
    request = InferRequest.from_inference_request(parsed, model_name)
    for tensor in request.inputs:
        if to_np_dtype(tensor.datatype) is None:
            raise _wrong(tensor, "has an unknown datatype. Use FP64 for numbers, BYTES for text")
        if isinstance(size := tensor.parameters.get("binary_data_size"), int):
            tensor.data = _from_binary(tensor, body[start : (start := start + size)])
    return request


def raw_input(tensors: list[InferInput], transform: Transform) -> Any:
    """A DataFrame, an array or images. It is never text, which would name a file or a URL."""
    first, expected = tensors[0], input_tensors(transform)
    if isinstance(transform.inputs, ImageInputs):
        if tensors[1:]:
            raise InputError(f"This model takes one tensor, of images, not {len(tensors)}.")
        return _images(first)
    if expected[0].shape[1:] and first.shape[1:] and not tensors[1:]:
        return _numbers(first)
    for tensor in tensors:
        if math.prod(tensor.shape[1:]) != 1:
            names = listing([each.name for each in expected])
            raise _wrong(tensor, f"is no single column. Send a tensor for each of {names}")
        if tensor.shape[:1] != first.shape[:1]:
            raise _wrong(tensor, f"differs in length from {first.name!r}")
    cells = [_cells(tensor).ravel() for tensor in tensors]
    columns = [_text(each) if each.dtype == object else each for each in cells]
    return pd.DataFrame(dict(enumerate(columns))).set_axis([t.name for t in tensors], axis=1)


def _images(tensor: InferInput) -> Any:
    if tensor.datatype == "BYTES":
        return [image_of(cell) for cell in _cells(tensor).flat]
    if len(tensor.shape) not in (3, 4):
        raise _wrong(tensor, "holds no pixels, as [count, height, width] or with channels")
    pixels = _numbers(tensor)
    return pixels if pixels.ndim == 4 else pixels[..., None]


def _text(cells: NDArray[Any]) -> NDArray[Any]:
    try:
        return np.array([c.decode() if isinstance(c, bytes) else c for c in cells], object)
    except UnicodeDecodeError:
        raise InputError("A table's text should be in UTF-8.") from None


def _numbers(tensor: InferInput) -> NDArray[Any]:
    if tensor.datatype == "BYTES":
        raise _wrong(tensor, "should hold numbers, as FP64")
    try:
        return _cells(tensor).astype(to_np_dtype(tensor.datatype))
    except (OverflowError, TypeError):
        raise _wrong(tensor, "has a value that its datatype cannot hold") from None


def _cells(tensor: InferInput) -> NDArray[Any]:
    """In its shape. The values from JSON stay Python's own, so that any of them can be null."""
    is_binary = isinstance(tensor.data, np.ndarray)
    cells: NDArray[Any] = tensor.data if is_binary else np.array(tensor.data, object)
    allowed = _CELLS[np.dtype(to_np_dtype(tensor.datatype)).kind] | {type(None)}
    if not is_binary and (others := set(map(type, cells.flat)) - allowed):
        kinds = " and ".join(sorted(each.__name__ for each in others))
        raise _wrong(tensor, f"has values of type {kinds}, which its datatype cannot hold")
    if min(tensor.shape, default=0) < 1 or len(tensor.shape) > 8:
        raise _wrong(tensor, "should have a shape such as [2], for two rows")
    if cells.size != math.prod(tensor.shape):
        raise _wrong(tensor, f"has {counted(cells.size, 'value')}")
    return cells.reshape(tensor.shape)


def _from_binary(tensor: InferInput, content: bytes) -> NDArray[Any]:
    try:
        if tensor.datatype == "BYTES":
            return np.asarray(deserialize_bytes_tensor(content))
        return np.frombuffer(content, to_np_dtype(tensor.datatype))
    except (struct.error, ValueError):
        raise _wrong(tensor, "has binary data that is cut short") from None


def _wrong(tensor: InferInput, problem: str) -> InputError:
    return InputError(f"The tensor {tensor.name!r} ({tensor.datatype} {tensor.shape}) {problem}.")
