"""Reading the arrays of an HDF5, NPZ or NPY file in blocks of rows. Nothing is ever unpickled."""

import math
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import h5py
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stepwell.charsets import WESTERN, encoding_of
from stepwell.data.archives import CORRUPTION_ERRORS, check_expansion, is_junk, zip_entries
from stepwell.errors import InputError

_BLOCK_BYTES = 1 << 23
_MAX_READ_BYTES = 1 << 29
_UNCOMPRESSED = "save its arrays uncompressed, up to 4 TB in all"

Blocks = Iterator[NDArray[Any]]
_BLOCK_CELLS = 1 << 21


class Array(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int], Blocks]  # takes the number of rows in a block

    @property
    def width(self) -> int:
        """The number of values in each row."""
        return math.prod(self.shape[1:])

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    def blocks(self) -> Blocks:
        return self.read(_BLOCK_BYTES // max(self.row_bytes, 1) + 1)

    def __repr__(self) -> str:
        return f"{self.name!r} {self.shape}"


def in_memory(name: str, values: NDArray[Any]) -> Array:
    return Array(name, values.shape, values.dtype, partial(_sliced, values))


def flatten_row_vectors(arrays: list[Array]) -> list[Array]:
    """Flatten MATLAB's (1, rows) vectors, unless another matrix has rows of the same width."""
    widths = {each.shape[1:] for each in arrays if each.shape[0] > 1}

    def as_vector(array: Array) -> Array:
        def read(rows: int) -> Blocks:
            return _sliced(next(array.read(1))[0], rows)

        return Array(array.name, array.shape[1:], array.dtype, read)

    return [as_vector(a) if len(a.shape) == 2 and a.shape[1:] not in widths else a for a in arrays]


def list_arrays(path: Path) -> list[Array]:
    """Only headers are read. Each field of a structured array is an array of its own."""
    with _input_errors(path):
        with path.open("rb") as file:
            magic = file.read(2)
        found = {b"PK": _in_npz, b"\x93N": _in_npy}.get(magic, _in_hdf5)(path)
    size = sum(each.shape[0] * each.row_bytes for each in found if each.shape)
    check_expansion(path, size, remedy=_UNCOMPRESSED)
    return [field for each in found if each.shape and each.shape[0] for field in _fields(each)]


def _fields(array: Array) -> list[Array]:
    def read(field: str, rows: int) -> Blocks:
        return (block[field] for block in array.read(rows))

    kinds = {field: array.dtype[field] for field in array.dtype.names or ()}
    return [
        Array(f"{array.name}/{field}", array.shape + kind.shape, kind.base, partial(read, field))
        for field, kind in kinds.items()
    ] or [array]


def _sliced(values: Any, rows: int) -> Blocks:
    return (values[start : start + rows] for start in range(0, len(values), rows))


def _in_npy(path: Path) -> list[Array]:
    return [_npy("x", lambda: path.open("rb"), path)]


def _in_npz(path: Path) -> list[Array]:
    def opened(name: str) -> IO[bytes]:
        with zipfile.ZipFile(path) as archive:  # the member keeps the file open
            return archive.open(name)

    with zipfile.ZipFile(path) as archive:
        entries = zip_entries(archive, path, _UNCOMPRESSED)
    names = [entry.filename for entry in entries if entry.filename.endswith(".npy")]
    kept = (name for name in names if not any(map(is_junk, name.split("/"))))
    return [_npy(name.removesuffix(".npy"), partial(opened, name), path) for name in kept]


def _npy(name: str, opened: Callable[[], IO[bytes]], path: Path) -> Array:
    with opened() as file:
        shape, by_column, dtype = _npy_header(file)

    def read(rows: int) -> Blocks:
        if dtype.hasobject:
            raise InputError(
                f"{name!r} in {path} holds Python objects, and reading those could run code. "
                "Save it as numbers of one shape, or as text with .astype(str)."
            )
        with _input_errors(path), opened() as file:
            _npy_header(file)
            yield from (_transposed if by_column else _streamed)(file, shape, dtype, rows)

    return Array(name, shape, dtype, read)


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    npy: Any = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
    shape, by_column, dtype = read(file)
    return shape, by_column, dtype


def _streamed(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any], rows: int) -> Blocks:
    for start in range(0, shape[0], rows):
        block = (min(rows, shape[0] - start), *shape[1:])
        yield np.frombuffer(file.read(math.prod(block) * dtype.itemsize), dtype).reshape(block)


def _transposed(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any], rows: int) -> Blocks:
    """Read an array in Fortran order, where each row is spread over the whole file."""
    with TemporaryFile(prefix="stepwell-") as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        for start in range(0, shape[0], rows):  # mapped anew, so that memory is given back
            mapped = np.memmap(copy, dtype, "r", 0, shape, "F")
            yield np.array(mapped[start : start + rows], order="C")


def _in_hdf5(path: Path) -> list[Array]:
    links: dict[str, Any] = {}
    with h5py.File(path, "r", locking=False) as file:
        file.visititems_links(links.__setitem__)
        for name, link in links.items():  # before any is followed
            if isinstance(link, h5py.ExternalLink):
                raise _external_error(name, path)
        found = {name: file.get(name) for name in links}
        if any(each is not None and "pandas_type" in each.attrs for each in found.values()):
            raise InputError(f"{path} is in pandas's own format. Save the table with to_parquet.")
        datasets = {name: each for name, each in found.items() if isinstance(each, h5py.Dataset)}
        for name, each in datasets.items():
            sources = each.virtual_sources() if each.is_virtual else []
            if each.external or any(source.file_name != "." for source in sources):
                raise _external_error(name, path)
        return [
            Array(name, each.shape or (), each.dtype, partial(_hdf5_blocks, path, name))
            for name, each in datasets.items()
        ]


def _hdf5_blocks(path: Path, name: str, rows: int) -> Blocks:
    with _input_errors(path), h5py.File(path, "r", locking=False) as file:
        dataset = file[name]
        # A compressed chunk is unpacked whole for any one of its rows, so take all of them.
        fit = _MAX_READ_BYTES * len(dataset) // max(dataset.nbytes, 1)
        together = min(dataset.chunks[0], fit) if dataset.chunks else 1
        for slab in _sliced(dataset, rows * (together // rows + 1)):
            yield from _sliced(slab, rows)


def _external_error(name: str, path: Path) -> InputError:
    return InputError(
        f"{name!r} in {path} leads to another file, which is not followed. "
        "Save the arrays themselves in one file."
    )


@contextmanager
def _input_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (*CORRUPTION_ERRORS, OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        remedy = "If it is cut short, copy or download it again."
        if "plugin" in reason or "filter" in reason:
            remedy = "Save it with gzip, lzf or no compression."
        raise InputError(f"{path} cannot be read as arrays: {reason:.200}. {remedy}") from None


def numbered(width: int, stem: str = "x") -> list[str]:
    """x0, x1 and so on, as scikit-learn names the columns of a matrix."""
    return [f"{stem}{at}" for at in range(width)]


def to_tables(
    arrays: list[Array], names: list[str], encoding: str | None = None
) -> Iterator[pa.Table]:
    """Put arrays side by side as tables, a block of rows at a time. `names` names the columns."""
    rows = _BLOCK_CELLS // len(names) + 1
    for blocks in zip(*(array.read(rows) for array in arrays), strict=True):
        columns = [
            _to_arrow(values, array, encoding)
            for array, block in zip(arrays, blocks, strict=True)
            for values in block.reshape(len(block), -1).T
        ]
        yield pa.table(columns, names=names)


def _to_arrow(values: NDArray[Any], array: Array, encoding: str | None) -> pa.Array:
    try:
        if values.dtype.kind in "SO":  # HDF5's text is bytes
            cells = values.tolist()
            lines = b"".join(cell + b"\n" for cell in cells if isinstance(cell, bytes))
            encoding = encoding_of(lines, [encoding or WESTERN])  # the same in every block
            text = [c.decode(encoding) if isinstance(c, bytes) else c for c in cells]
            return pa.array(text, pa.string() if values.dtype.kind == "S" else None)
        return pa.array(values.astype(values.dtype.newbyteorder("=")))
    except UnicodeError:
        raise InputError(
            f"The text in {array} is not {encoding}. Save it as UTF-8 or, to train, name its "
            "encoding in data.encoding."
        ) from None
    except pa.ArrowException:
        raise InputError(f"{array} holds {array.dtype}, not numbers, text or dates.") from None


def is_one_hot(array: Array) -> bool:
    if len(array.shape) != 2 or array.shape[1] < 2 or array.dtype.kind not in "buif":
        return False
    ones = ((block == 1, block == 0) for block in array.blocks())
    return all((one | zero).all() and (one.sum(axis=1) == 1).all() for one, zero in ones)


def as_indices(one_hot: Array) -> Array:
    indices = np.concatenate([block.argmax(axis=1) for block in one_hot.blocks()])
    return in_memory(one_hot.name, indices)
