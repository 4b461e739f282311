"""Parsing measurements straight to numbers gives what their text would have given."""

import numpy as np
import pyarrow as pa
import pytest

from stepwell.data.reading import csv_blocks, csv_types
from stepwell.data.reading.cells import Cells
from stepwell.data.reading.table import open_table
from stepwell.spec import Data
from support import Prepared, checksums, houses, save

ODD_CELLS = ["", " ", "NA", "NAN", "-inf", "Infinity", "1e20", "$12.5", " 7.50 ", "#N/A", "oops"]
ODD_ROWS = [",,,,,", "# a remark", "# a remark,,,,,", "house_id,area,age,town,sold,price"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", 8000)
    monkeypatch.setattr("stepwell.data.reading.csv_part._HEAD_ROWS", 200)


def types_of(path, column):
    table = open_table(Data(source=str(path), target="price"))
    return {chunk.table[column].type for chunk, _ in table.chunks()}


@pytest.mark.parametrize("seed", range(6))
def test_odd_cells_and_rows_below_the_first_ones_give_the_same_shards(monkeypatch, seed):
    random, frame = np.random.default_rng(seed), houses(900, seed).astype({"area": object})
    frame.loc[random.choice(range(300, 900), 4), "area"] = random.choice(ODD_CELLS, 4)
    frame["price"] += random.random(900).round(2)
    lines = (path := save(frame)).read_text().splitlines()
    for row in random.choice(ODD_ROWS, 2):
        lines.insert(random.integers(300, 900), row)
    path.write_text("\n".join(lines))
    assert pa.float64() in types_of(path, "area") & types_of(path, "price")

    typed = Prepared(path, "price")
    typed.store.remove("datasets")
    monkeypatch.setattr(csv_types, "are_measurements", lambda _: False)
    as_text = Prepared(path, "price").manifest
    assert checksums(typed.manifest) == checksums(as_text)
    assert typed.manifest.findings == as_text.findings


def test_a_subtotal_is_found_among_numbers_that_were_never_text():
    frame = houses(600)
    lines = (path := save(frame)).read_text().splitlines()
    sums = frame[:100][["area", "age", "price"]].sum()
    lines.insert(101, f",{sums.area:.1f},{sums.age},Subtotal,,{sums.price}")
    path.write_text("\n".join(lines))
    assert types_of(path, "area") == {pa.float64()}
    assert Prepared(path, "price").manifest.counts["subtotal-rows"] == 1


@pytest.mark.parametrize(
    ("versions", "types"),
    [
        (["1.1", "1.10"] * 300, {}),
        (["1.1", "1.10", "1.1", "1.10"] * 20 + [f"2.{n}1" for n in range(520)], "categorical"),
    ],
    ids=["few", "declared"],
)
def test_what_may_be_categories_keeps_its_text(versions, types):
    versions = [*versions[:-40], *["alpha", "beta", "gamma", "delta"] * 10]
    path = save(houses(600).assign(version=versions))
    prepared = Prepared(path, "price", types=types and {"version": types})
    assert {"1.1", "1.10"} <= set(prepared.columns["version"].levels)


def test_whole_numbers_stay_text_since_a_zero_may_come_before_one():
    codes = [str(90_000 + n % 150) for n in range(500)] + ["02134"] * 100
    assert "02134" in Prepared(save(houses(600).assign(zip=codes)), "price").columns["zip"].levels


def test_typed_numbers_find_their_categories_that_had_decimal_commas():
    assert Cells(pa.array([0.2, 0.1]), decimal=",").codes(["0,1", "0,2"]).tolist() == [1, 0]
