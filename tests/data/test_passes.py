"""A table's text is parsed once, and again only if there is no room to keep it."""

import errno
import shutil
from itertools import count
from types import SimpleNamespace

import pytest

from stepwell import InputError
from stepwell.data.reading import csv_blocks
from stepwell.data.reading.table import Table
from stepwell.data.tables import parsed, passes, spelling
from stepwell.data.tables.source import TableSource
from support import Prepared, checksums, houses, save


@pytest.fixture
def whole_readings(monkeypatch):
    ends, chunks = [], Table.chunks

    def counting(table):
        yield from chunks(table)
        ends.append(table)

    monkeypatch.setattr(Table, "chunks", counting)
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(parsed, "_MAX_ROWS", 50)
    monkeypatch.setattr(spelling, "_HEAD_CELLS", 600)  # the sample, which is read beforehand
    return ends


@pytest.mark.parametrize("split", [{}, {"time": "sold"}], ids=str)
def test_text_is_parsed_once(whole_readings, split):
    Prepared(save(houses()), "price", split=split)
    assert len(whole_readings) == 1


@pytest.mark.parametrize("limit", ["disk", "quota"])
def test_without_room_it_is_parsed_again_to_the_same_shards(
    clean, whole_readings, monkeypatch, limit
):
    def refuse(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    free = count(100, -20)
    if limit == "disk":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=next(free)))
    else:
        monkeypatch.setattr(passes, "write_chunk", refuse)
    assert checksums(Prepared(save(houses()), "price").manifest) == checksums(clean.manifest)
    assert len(whole_readings) == 2


@pytest.mark.parametrize("rows", [200, 400])
def test_a_file_that_gains_or_loses_rows_between_passes_is_named(monkeypatch, rows):
    fit = TableSource.fit

    def fit_and_replace(source, scratch):
        fitted = fit(source, scratch)
        save(houses(rows), "t.parquet")
        return fitted

    monkeypatch.setattr(TableSource, "fit", fit_and_replace)
    with pytest.raises(InputError, match=r"t\.parquet changed while it was being read"):
        Prepared(save(houses(), "t.parquet"), "price")


def test_a_column_that_turns_out_to_be_codes_keeps_its_zeros(whole_readings):
    codes = ["7", "8"] * 100 + ["007", "x"] * 50
    prepared = Prepared(save(houses().assign(code=codes)), "price")
    names, rows = prepared.manifest.input_names, prepared.array("train", "row")
    for level in "7", "007", "x":
        flags = prepared.array("train", "x")[:, names.index(f"code={level}")]
        assert flags.tolist() == [codes[row] == level for row in rows]
