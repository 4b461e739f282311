"""Where a shard's arrays lie in its file. A user's image often lacks h5py, so this reads it.

It knows only what `shard_writer` writes: contiguous numbers, in HDF5's earliest format.
The HDF5 File Format Specification describes each structure.
"""

from __future__ import annotations

from collections.abc import Iterator
from mmap import mmap
from struct import unpack_from
from typing import NamedTuple

_SUPERBLOCK = b"\x89HDF\r\n\x1a\n\0"  # with its version
_FILE_SIZE, _ROOT_TABLE = 40, 80  # in the superblock. The root group has a B-tree and a heap
_DATASPACE, _DATATYPE, _LAYOUT, _CONTINUATION = 0x1, 0x3, 0x8, 0x10
_INTEGER, _FLOAT = 0, 1
_BIG_ENDIAN, _SIGNED = 0x1, 0x8
_CONTIGUOUS = (3, 1)  # a layout's version and class


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    offset: int


def layouts(file: mmap) -> dict[str, Layout]:
    """By the datasets' names. A file of another kind raises ValueError or struct.error."""
    if file[: len(_SUPERBLOCK)] != _SUPERBLOCK:
        raise ValueError("it is not in HDF5's earliest format")
    if len(file) < unpack_from("<Q", file, _FILE_SIZE)[0]:
        raise ValueError("it is cut short")
    return {name: _layout(file, dict(_messages(file, header))) for name, header in _datasets(file)}


def _datasets(file: mmap) -> Iterator[tuple[str, int]]:
    """Each name, and the address of its object header. Up to eight share one node."""
    tree, heap = unpack_from("<QQ", file, _ROOT_TABLE)
    (names,) = unpack_from("<24xQ", file, heap)
    level, children, node = unpack_from("<5xBH24xQ", file, tree)
    if (level, children) != (0, 1):
        raise ValueError("it has too many datasets")
    for entry in range(unpack_from("<6xH", file, node)[0]):
        name, header = unpack_from("<QQ", file, node + 8 + 40 * entry)
        yield file[names + name : file.find(b"\0", names + name)].decode(), header


def _messages(file: mmap, header: int) -> Iterator[tuple[int, int]]:
    """The type of each, and the address of its data."""
    count, size = unpack_from("<2xH4xI", file, header)
    blocks = [(header + 16, size)]
    for _ in range(count):
        if not blocks:
            raise ValueError("a header is cut short")
        at, left = blocks.pop(0)
        kind, size = unpack_from("<HH", file, at)
        if left > size + 8:
            blocks.insert(0, (at + size + 8, left - size - 8))
        if kind == _CONTINUATION:
            blocks.append(unpack_from("<QQ", file, at + 8))
        yield kind, at + 8


def _layout(file: mmap, messages: dict[int, int]) -> Layout:
    if not messages.keys() >= {_DATASPACE, _DATATYPE, _LAYOUT}:
        raise ValueError("it holds something other than datasets")
    (rank,) = unpack_from("<xB", file, messages[_DATASPACE])
    shape = unpack_from(f"<8x{rank}Q", file, messages[_DATASPACE])
    kind, bits, size = unpack_from("<BB2xI", file, messages[_DATATYPE])
    letter = {_INTEGER: "i" if bits & _SIGNED else "u", _FLOAT: "f"}.get(kind & 0xF)
    *storage, offset = unpack_from("<BBQ", file, messages[_LAYOUT])
    if not letter or tuple(storage) != _CONTIGUOUS:
        raise ValueError("a dataset is not one block of numbers")
    return Layout(shape, f"{'>' if bits & _BIG_ENDIAN else '<'}{letter}{size}", offset)
