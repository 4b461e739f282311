"""The reader that needs no h5py, held to h5py."""

import mmap
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from stepwell.data.codes import expand
from stepwell.data.hdf5_layout import layouts
from stepwell.data.mapped_shards import MappedShards
from stepwell.errors import StorageError
from support import ROOT

RELEASED = sorted(ROOT.glob("tests/stores/**/*.h5"))
NUMBERS = arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.floating_dtypes()
DATASETS = st.dictionaries(
    st.text("abxy", min_size=1, max_size=12),
    arrays.arrays(NUMBERS, arrays.array_shapes(max_dims=4, max_side=3)),
    min_size=1,
    max_size=8,
)


def described(array):
    return array.shape, array.dtype, array.tobytes()


@given(DATASETS, st.integers(0, 20))
def test_any_numbers_are_found_where_h5py_put_them(datasets, attributes):
    with h5py.File("shard.h5", "w", libver="earliest", alignment_interval=64) as file:
        for name, array in datasets.items():
            file[name] = array
            file[name].attrs.update({f"a{n}": n for n in range(attributes)})  # a header goes on
    with Path("shard.h5").open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    found = {n: np.ndarray(a.shape, a.dtype, memory, a.offset) for n, a in layouts(memory).items()}
    assert {name: described(array) for name, array in found.items()} == {
        name: described(array) for name, array in datasets.items()
    }


def test_the_shards_of_earlier_releases_open_whole():
    assert RELEASED
    for path in RELEASED:
        shards = MappedShards([path])
        found = shards.rows(np.arange(len(shards))).arrays
        with h5py.File(path) as file:
            expected = {name: file[name][:] for name in file}
        if "codes" in expected:
            numbers, codes, widths = map(expected.pop, ("numbers", "codes", "widths"))
            expected["x"] = expand(numbers, codes, widths.tolist())
        expected = {name: described(array) for name, array in expected.items()}
        assert {name: described(array) for name, array in found.items()} == expected


@pytest.mark.parametrize("size", [0, 5, 90, 700, -1])
def test_a_shard_that_is_cut_short_is_named(size):
    Path("cut.h5").write_bytes(RELEASED[0].read_bytes()[:size])
    with pytest.raises(StorageError, match=r"cut\.h5 is no shard, or is damaged"):
        MappedShards([Path("cut.h5")])


def test_no_damage_to_a_header_gives_a_traceback():
    original, rng = RELEASED[0].read_bytes(), np.random.default_rng(0)
    used, opened = np.flatnonzero(np.frombuffer(original[:2048], np.uint8)), 0
    for at in used.tolist() * 2:
        Path("spoilt.h5").write_bytes(original[:at] + rng.bytes(1) + original[at + 1 :])
        with suppress(StorageError):
            opened += bool(MappedShards([Path("spoilt.h5")]).rows)
    assert 0 < opened < 2 * len(used)
