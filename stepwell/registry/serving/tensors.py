"""From a request's body to its tensors, and from those to what `Model.predict` takes."""

import math
import struct
from contextlib import suppress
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
from stepwell.registry.signature import IMAGE, image_of, input_tensors
from stepwell.storage.records.transform import ImageInputs, Transform
from stepwell.text import counted, listing

_SCALARS = {str, int, float, bool, type(None)}


class _Input(RequestInput):  # type: ignore[misc]
    data: list[Any] = Field(default_factory=list)  # it may follow the JSON, in binary


class _Request(InferenceRequest):  # type: ignore[misc]
    inputs: list[_Input] = Field(min_length=1)


def parse_request(body: bytes, headers: dict[str, str], model_name: str) -> InferRequest:
    """kserve's own parser takes binary BYTES for UTF-8, and so refuses every image file."""
    if headers.get("content-encoding", "identity") != "identity":
        raise InputError("The request is compressed. Send it as it is, with no Content-Encoding.")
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
    expected = input_tensors(transform)
    named = [each for each in tensors if each.name == expected[0].name]
    whole, *others = named or tensors  # if one tensor is the whole input, any name will do
    if isinstance(transform.inputs, ImageInputs):
        if others:
            raise InputError(f"This model takes one tensor, {IMAGE!r}, with all of the images.")
        return _images(whole)
    if expected[0].shape[1:] and (named or whole.shape[1:]) and not others:
        return _cells(whole) if whole.datatype != "BYTES" else _as_numbers(whole, _cells(whole))
    return _table(tensors, [each.name for each in expected])


def _table(tensors: list[InferInput], needed: list[str]) -> pd.DataFrame:
    columns = []
    for tensor in tensors:
        if math.prod(tensor.shape[1:]) != 1:
            problem = f"is no single column. Send a tensor for each of {listing(needed)}"
            raise _wrong(tensor, problem)
        if tensor.shape[:1] != tensors[0].shape[:1]:
            raise _wrong(tensor, f"differs in length from {tensors[0].name!r}")
        cells = _cells(tensor).ravel()
        columns.append(
            pd.Series(_text(cells) if cells.dtype == object else cells, dtype=cells.dtype)
        )
    return pd.concat(columns, axis=1).set_axis([each.name for each in tensors], axis=1)


def _images(tensor: InferInput) -> Any:
    cells = _cells(tensor)
    if tensor.datatype == "BYTES":
        return [image_of(cell) for cell in cells.flat]
    if cells.ndim not in (3, 4):
        raise _wrong(tensor, "holds no pixels, as [count, height, width] or with channels")
    if cells.dtype.kind != np.dtype(to_np_dtype(tensor.datatype)).kind:
        raise _wrong(tensor, "has a value that its datatype cannot hold")
    return cells


def _text(cells: NDArray[Any]) -> NDArray[Any]:
    try:
        return np.array([c.decode() if isinstance(c, bytes) else c for c in cells], object)
    except UnicodeDecodeError:
        raise InputError("A table's text should be in UTF-8.") from None


def _cells(tensor: InferInput) -> NDArray[Any]:
    """In its shape. It may have no rows."""
    shape = tensor.shape
    if not 0 < len(shape) <= 8 or shape[0] < 0 or min(shape[1:], default=1) < 1:
        raise _wrong(tensor, "should have a shape such as [2], for two rows")
    cells = tensor.data if isinstance(tensor.data, np.ndarray) else _from_json(tensor)
    if cells.size != math.prod(shape):
        raise _wrong(tensor, f"has {counted(cells.size, 'value')}")
    return cells.reshape(shape)


def _from_json(tensor: InferInput) -> NDArray[Any]:
    """Numbers get their datatype only if it holds them exactly, so nothing is rounded.

    They need it then: as a float64, a float32's 0.1 would be another category, 0.10000000149.
    """
    cells = np.array(tensor.data, object).ravel()
    if others := set(map(type, cells)) - _SCALARS:
        kinds = " and ".join(sorted(each.__name__ for each in others))
        raise _wrong(tensor, f"has values of type {kinds}, which its datatype cannot hold")
    if tensor.datatype == "BYTES":
        return cells
    numbers = _as_numbers(tensor, cells)
    with suppress(OverflowError, TypeError, ValueError), np.errstate(all="ignore"):
        typed = cells.astype(to_np_dtype(tensor.datatype))
        if np.array_equal(typed, numbers, equal_nan=True):
            return typed
    return numbers


def _as_numbers(tensor: InferInput, cells: NDArray[Any]) -> NDArray[np.float64]:
    """They may be written as text. Null and empty text are blanks."""
    try:
        return np.where((cells == "") | (cells == b""), np.nan, cells).astype(np.float64)
    except (OverflowError, ValueError):
        raise _wrong(tensor, "has a value that is no number") from None


def _from_binary(tensor: InferInput, content: bytes) -> NDArray[Any]:
    try:
        if tensor.datatype == "BYTES":
            return np.asarray(deserialize_bytes_tensor(content))
        return np.frombuffer(content, to_np_dtype(tensor.datatype))
    except (struct.error, ValueError):
        raise _wrong(tensor, "has binary data that is cut short") from None


def _wrong(tensor: InferInput, problem: str) -> InputError:
    return InputError(f"The tensor {tensor.name!r} ({tensor.datatype} {tensor.shape}) {problem}.")
