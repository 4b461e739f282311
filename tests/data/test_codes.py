import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell.data import shard_writer
from stepwell.data.codes import contract, expand
from stepwell.data.shards import Shards
from support import ROOT, Prepared, houses, save


@given(st.lists(st.integers(1, 300), min_size=1, max_size=4), st.integers(0, 3), st.integers(0, 9))
def test_codes_expand_to_one_flag_at_most_and_back(widths, columns, rows):
    rng = np.random.default_rng(rows)
    numbers = rng.normal(size=(rows, columns)).astype(np.float32)
    codes = rng.integers(0, np.add(widths, 1), (rows, len(widths)))
    flags = [np.eye(width + 1)[code, 1:] for code, width in zip(codes.T, widths, strict=True)]
    np.testing.assert_array_equal(x := expand(numbers, codes, widths), np.hstack([numbers, *flags]))
    for found, wanted in zip(contract(x, widths), (numbers, codes), strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_a_table_of_many_categories_gives_shards_smaller_than_itself():
    rng = np.random.default_rng(0)
    cells = np.char.add("level ", rng.integers(0, 100, (1000, 20)).astype(str))
    path = save(pd.DataFrame(cells).add_prefix("c").assign(y=rng.normal(size=1000)))
    prepared = Prepared(path, "y")
    assert sum(shard.bytes for shard in prepared.manifest.shards) < path.stat().st_size / 2
    train, names = prepared.shards("train"), np.array(prepared.manifest.input_names)
    for x, row in zip(train.inputs(np.arange(50)), train.source_rows, strict=False):
        assert list(names[x == 1]) == [f"c{at}={cell}" for at, cell in enumerate(cells[row])]


def test_a_scoring_of_some_rows_gets_codes_too():
    frame = houses().assign(town=[f"town {row % 70}" for row in range(300)])
    prepared = Prepared(save(frame), "price")
    rows, widths = prepared.shards("test").rows(np.arange(9)), prepared.inputs.widths
    with shard_writer.ShardWriter(prepared.store, "some", Path("draft"), 9, None, widths) as writer:
        writer.add(rows)
        some = writer.finish()
    with h5py.File(prepared.store.path(some.shards[0].key)) as file:
        np.testing.assert_array_equal(file["codes"], prepared.array("test", "codes")[:9])
    np.testing.assert_array_equal(Shards(prepared.store, some).inputs(np.arange(9)), rows.x)


@pytest.mark.parametrize("shard_bytes", [2000, 1 << 20])
def test_coded_shards_give_the_rows_of_plain_ones(monkeypatch, shard_bytes):
    frame = houses().assign(town=houses().town.mask(np.arange(300) % 7 == 0))
    plain = Prepared(save(frame), "price")
    monkeypatch.setattr("stepwell.data.codes.MAX_FLAGS", 0)
    monkeypatch.setattr(shard_writer, "SHARD_BYTES", shard_bytes)
    coded = Prepared(save(frame, "again.csv", sep=";"), "price")
    rows = np.arange(0, len(coded.shards("train")), 3)
    for name, array in coded.shards("train").rows(rows).arrays.items():
        np.testing.assert_array_equal(array, plain.array("train", name)[rows], strict=True)

    recipe = re.search(r"columns = .*\nx = .*", (ROOT / "docs/formats.md").read_text())[0]
    with h5py.File(coded.store.path(coded.manifest.shards[0].key)) as file:
        assert (file.attrs["format"], "x" in file) == (2, False)
        exec(recipe, found := {"np": np, "file": file})
    x = found["x"]
    np.testing.assert_array_equal(x, plain.array("train", "x")[: len(x)], strict=True)
