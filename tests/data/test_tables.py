"""However a table was saved, it gives the same shards or a message that names the cause."""

import csv
import io
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import InputError
from stepwell.data.reading import csv_blocks
from stepwell.data.reading import table as tables
from stepwell.data.reading.cells import Cells
from stepwell.data.reading.parts import Hints
from stepwell.storage.records.transform import Dialect
from support import Prepared, houses, save


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({"sep": ";", "decimal": ","}, {}),
        ({"sep": "\t", "encoding": "utf-16"}, {}),
        ({"sep": "|", "na_rep": "N/A"}, {}),
        ({"encoding": "utf-8-sig", "lineterminator": "\r\n"}, {}),
        ({"lineterminator": "\r"}, {}),
        ({"quoting": 1, "float_format": "%.6e"}, {}),
        ({"float_format": "{:,.2f}".format}, {}),
        ({"encoding": "cp1252"}, {}),
        ({"encoding": "utf-16-be"}, {}),
        ({"encoding": "cp850"}, {"encoding": "cp850"}),
        ({"encoding": "utf-32"}, {}),
        ({"na_rep": "-200.0"}, {"missing": [-200]}),
        ({"sep": ":"}, {"delimiter": ":"}),
    ],
)
def test_another_dialect_gives_the_same_shards(options, settings, clean):
    other = Prepared(save(houses(), "other.csv", **options), "price", **settings)
    other.assert_equals(clean)


def test_typed_parquet_gives_the_same_shards_as_csv(clean):
    typed = houses().astype({"town": "category", "age": "Int64", "sold": "datetime64[ms]"})
    Prepared(save(typed, "t.parquet"), "price").assert_equals(clean)


def test_padding_blank_lines_and_other_spellings_change_nothing():
    tidy = save(houses(), sep=";")
    text = unicodedata.normalize("NFD", tidy.read_text()).replace("New York", "New\u00a0York")
    Path("untidy.csv").write_text("\n" + text.replace(";", " ; ").replace("\n", "\n\n") + "  \n")
    Prepared("untidy.csv", "price").assert_equals(Prepared(tidy, "price"))


def test_the_size_of_a_chunk_changes_nothing(monkeypatch):
    whole = Prepared(save(houses()), "price")
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", 500)
    assert len(list(tables.Table(Path("table.csv")).chunks())) > 20
    Prepared(save(houses(), "again.csv", lineterminator="\r\n"), "price").assert_equals(whole)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is empty"),
        (b"a,y\n", "a header but no rows"),
        (b"a,y", "a header but no rows"),
        (b"a,a,y\n1,2,3\n", "several columns named 'a'"),
        (b"a,y\n1,2\nsecret,4,5\n", "row 2 below the header has 3 cells, but the header has 2"),
        (b"a,y\n1,2\nsecret\n", "row 2 below the header has 1 cell,"),
        (b'y,a\n1,x\n2,"secret\n3,z\n', "never closed"),
        (b"a,y\nsecret\x81x,1\n", "set data.encoding"),
        (b"a,y\n\xc3\xa9,1\n" + b"x,1\n" * 400_000 + b"secret\xe9x,1\n", "one known encoding"),
        (b"secret" * 2_000_000, "a row of over 4 MB"),
        (b"a,y\n" + b"secret" * 800_000, "a row of over 4 MB"),
        (b"a;y\n1,234;1\n999;2\n", "Set data.decimal"),
        (b'a,y\n"1,2",2.125\n3,4.375\n', "Set data.decimal"),
        (b"PK\x03\x04secret", "cut short or damaged"),
        (b"\x01\x00\x02secret", "NUL bytes"),
        (b"PAR1secret", "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_without_quoting_its_rows(content, reason):
    Path("t.csv").write_bytes(content)
    with pytest.raises(InputError, match=reason) as caught:
        Prepared("t.csv", "y")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "decimal", "number"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1 234,5", ",", 1234.5),
        ("1.234", ",", 1234),
        ("-$1,200", ".", -1200),
        ("12.5%", ".", 12.5),
        ("\u22123", ".", -3),
        ("+.5e1", ".", 5),
        ("1,5", ".", np.nan),
        ("0x10", ".", np.nan),
        ("inf", ".", np.nan),
        ("1e999", ".", np.nan),
    ],
)
def test_numbers_as_people_write_them(text, decimal, number):
    for neighbours in ([], ["word"]):  # a clean column takes a faster path
        cells = Cells(pa.array([text, *neighbours]), decimal=decimal)
        np.testing.assert_equal(cells.numbers[0], number)


@pytest.mark.parametrize(
    ("trained", "content", "number"),
    [
        ({"sep": ";", "decimal": ","}, "area;b\n1.234;1", 1234),
        ({"sep": ";", "decimal": ","}, "area,b\n1.234,1", 1.234),
        ({}, 'area,notes\n1.234,"1,2"', 1.234),
        ({}, 'area,notes\n"1,5",x', 1.5),
    ],
)
def test_a_models_own_columns_and_dialect_settle_the_decimal_mark(trained, content, number):
    inputs = Prepared(save(houses(), **trained), "price").inputs
    Path("t.csv").write_text(content)
    [(chunk, _)] = tables.Table(Path("t.csv"), Hints(trained=inputs)).chunks()
    assert chunk["area"].numbers.tolist() == [number]


_CELLS = st.text('ab,"\r\n é', max_size=6)


@given(st.lists(st.tuples(_CELLS, _CELLS), min_size=1, max_size=8), st.integers(1, 20))
def test_quoted_cells_survive_a_cut_at_any_place(monkeypatch, rows, block):
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", block)
    rows = [(first, f"{second}.") for first, second in rows]  # so that none is empty
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("x", "y"), *rows])
        file.write('5" disk,last')
    chunks = tables.Table(Path("t.csv"), Hints(declared=Dialect(delimiter=","))).chunks()
    found = [tuple(row.values()) for chunk, _ in chunks for row in chunk.table.to_pylist()]
    assert found == [*rows, ('5" disk', "last")]


@given(st.text('a,"\n', max_size=14))
def test_a_block_ends_where_a_csv_reader_ends_a_row(text):
    def is_whole(end):
        *_, last = csv.reader(io.StringIO(f"{text[:end]}next"))
        return last == ["next"]

    ends = (end for end in range(len(text) + 1) if text[:end][-1:] in "\n" and is_whole(end))
    assert csv_blocks.Syntax(",").end_of_rows(text.encode()) == max(ends)


def test_a_ragged_row_is_numbered_across_blocks(monkeypatch):
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", 50)
    Path("t.csv").write_text("a,y\n" + "1,2\n" * 99 + "1,2,3\n")
    with pytest.raises(InputError, match="row 100 below"):
        Prepared("t.csv", "y")


def test_a_duration_is_in_seconds_whatever_its_unit():
    for unit, ticks in (("s", 90), ("ms", 90_000), ("ns", 90 * 10**9)):
        cells = Cells(pa.array([ticks, None], pa.duration(unit)))
        assert (cells.numbers[0], cells.blank.tolist()) == (90, [False, True])


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64])
def test_a_listed_number_is_missing_at_any_precision(kind):
    cells = Cells(pa.array(np.array([-99.9, -99.8, 0], kind)), missing=["-99.9", "unknown"])
    assert cells.blank.tolist() == [True, False, False]


def test_none_is_a_category_and_not_a_blank():
    assert Cells(pa.array(["None", "Na", "NA", " "])).blank.tolist() == [False, False, True, True]


def test_a_code_is_recognised_after_pandas_has_made_it_a_number():
    codes = pa.array(pd.Series([2134, None, 99, 10001]), from_pandas=True)
    assert Cells(codes).codes(["02134", "10001", "other"]).tolist() == [0, -1, -1, 1]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5))
def test_a_written_number_reads_back_exactly(numbers):
    for decimal in ".,":
        written = pa.array([repr(number).replace(".", decimal) for number in numbers])
        assert Cells(written, decimal=decimal).numbers.tolist() == numbers
