"""An untidy file gives the shards of its clean version, and what was left out is counted."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import InputError
from stepwell.data.checks import require_data
from stepwell.data.reading import csv_blocks, names
from stepwell.data.reading.parts import Hints
from stepwell.data.reading.table import Table
from stepwell.data.tables.encoding import TableEncoder
from stepwell.data.tables.inputs import table_batches
from stepwell.spec import Data
from support import Prepared, houses, save

TABLE = houses(60)
HEADER, *ROWS = TABLE.to_csv(index=False).splitlines()
TOTAL = f"Total,{TABLE.area.sum():.1f},,,,{TABLE.price.sum()}"
NUMBERED = [f"column_{number}" for number in range(1, 7)]


def subtotal(start, first, end):
    rows = TABLE[first:end]
    return f"{start.format(round(rows.area.sum(), 1))},,{rows.price.sum()}"


def write(lines, name="untidy.csv"):
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return Path(name)


def read(text, **hints):
    table = Table(write([text]), Hints(**hints))
    rows = [row for chunk, _ in table.chunks() for row in chunk.table.to_pylist()]
    return table.columns, [[cell.strip() for cell in row.values()] for row in rows]


def encoded(rows, inputs):
    return np.concatenate([batch.x for batch in table_batches(rows, inputs, TableEncoder(inputs))])


UNTIDY = {
    "title": (["Sales, 2024", "", HEADER, *ROWS], {"title-rows": 1}),
    "padded": (["Sales,,,,,", ",,,,,", "By:,Ann,,,,", HEADER, *ROWS], {"title-rows": 2}),
    "sep": (["sep=,", HEADER, *ROWS], {}),
    "groups": (["House,Size,Size,Place,Sale,Sale", HEADER, *ROWS], {"title-rows": 1}),
    "units": ([HEADER, ",m2,years,,,EUR", *ROWS], {"title-rows": 1}),
    "a sign": ([HEADER, ",,-,,,$", *ROWS], {"title-rows": 1}),
    "numbers": ([HEADER, "0,1,2,3,4,5", *ROWS], {"title-rows": 1}),
    "both": ([HEADER, ",[m2],,,,", "(1),(2),(3),(4),(5),(6)", *ROWS], {"title-rows": 2}),
    "subtotal": (
        [HEADER, *ROWS[:5], subtotal("Subtotal,{},,", 0, 5), *ROWS[5:]],
        {"subtotal-rows": 1},
    ),
    "no units": ([HEADER, ",-,-,,,-", *ROWS], {"title-rows": 1}),
    "empty": ([HEADER, *ROWS[:9], ",,,,,", ", ,", *ROWS[9:], ",,,,,"], {"empty-rows": 3}),
    "again": ([HEADER, *ROWS[:9], f"\ufeff{HEADER}", *ROWS[9:]], {"repeated-headers": 1}),
    "comments": (
        ["# a, b, c, d, e, f", HEADER, "# one", *ROWS[:9], "# two,,,,,", *ROWS[9:]],
        {"title-rows": 1, "comment-rows": 2},
    ),
    "total": ([HEADER, *ROWS, TOTAL], {"footer-rows": 1}),
    "summary": ([HEADER, *ROWS, TOTAL, "Average,99,40,,,3"], {"footer-rows": 2}),
    "notes": ([HEADER, *ROWS, "", "Source: us,,,,,", "Made today, by Ann"], {"footer-rows": 2}),
    "count": ([HEADER, *ROWS, "(60 rows)"], {"footer-rows": 1}),
    "margins": ([f",{line}," for line in (HEADER, *ROWS)], {}),
    "rows end": ([HEADER, *(f"{row}," for row in ROWS)], {}),
    "header ends": ([f"{HEADER},", *ROWS], {}),
    "spaces": ([line.replace(",", ", ").replace(",  ", ", ") for line in (HEADER, *ROWS)], {}),
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_an_untidy_file_trains_and_predicts_as_its_clean_version(kind, monkeypatch, clean_60):
    lines, counts = UNTIDY[kind]
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", 700)
    untidy = Prepared(write(lines), "price")
    untidy.assert_equals(clean_60)
    found = untidy.manifest.counts.items() - clean_60.manifest.counts.items()
    assert {code: count for code, count in found if code != "column-ignored"} == counts
    if kind != "empty":
        expected = encoded(TABLE, clean_60.inputs)
        np.testing.assert_array_equal(encoded("untidy.csv", clean_60.inputs), expected)


@pytest.mark.parametrize("start", ["Total,{},,", "Bern Total,,,", ",{},,Summe Bern"])
def test_subtotals_are_left_out(start, clean_60):
    groups = [(0, 20), (20, 21), (21, 45), (45, 60)]
    lines = [line for a, b in groups for line in (*ROWS[a:b], subtotal(start, a, b))]
    untidy = Prepared(write([HEADER, *lines, TOTAL]), "price")
    untidy.assert_equals(clean_60)
    assert len(encoded("untidy.csv", untidy.inputs)) == 60


def test_a_category_called_total_is_no_subtotal():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"loss": random.choice(["Total", "Part", "Part"], 900)})
    frame = frame.assign(n=random.integers(1, 4, 900), y=random.integers(0, 2, 900))
    assert len(read(frame.to_csv(index=False))[1]) == 900


def test_a_row_of_blanks_among_others_is_still_predicted(clean_60):
    inputs = clean_60.inputs
    assert len(encoded(write([HEADER, ROWS[0], ",,,,,", ROWS[1], ",,,,,"]), inputs)) == 3


@pytest.mark.parametrize(
    "row", ["H9,tbd,tbd,,,", "H9,lost,lost,São Paulo,,", ",<50,,,,", "H9,,,,,"]
)
def test_an_odd_row_is_predicted_wherever_it_stands(row, clean_60):
    inputs = clean_60.inputs
    assert len(encoded(write([HEADER, row, *ROWS, "", row]), inputs)) == len(ROWS) + 2


def test_each_line_of_a_single_column_is_predicted():
    inputs = Prepared(save(TABLE[["area", "price"]]), "price").inputs
    cells = ["lost", "50", "", "area", *"123456"]
    expected = encoded({"area": cells}, inputs)
    np.testing.assert_array_equal(encoded(write(["area", *cells]), inputs), expected)


@pytest.mark.parametrize(
    "text", ["no,a,y\n#1,2,a\n#2,3,4,b\n#3,1,a", "n,a,b,y\np,1,2,u\nq,3,4,v\n\nr,5,6"]
)
def test_a_damaged_row_is_not_taken_for_a_note(text):
    with pytest.raises(InputError, match="cells, but the header has"):
        read(text, targets=["y"])


@pytest.mark.parametrize(
    "text",
    [
        "firm,sales\nShell,5\nBP,4\nEni,2\nTotal,6",
        "grade,n\nGood,5\nPoor,4\nGood,2\nAverage,4",
        "colour,n\n#ff0000,5\n#00ff00,4\n#0000ff,2",
        "#,name\n1,a\n#N/A,b\n3,c\n4,d",
        "name,a,b,c\nAnn Lee,1,2,3\nBo Li,4,5,6\nCy Young,,,",
        "land,2019,2020\nPeru,1,2\nChad,3,4",
        "a,b,y\n1,2,3" + "\n2,1,4\n3,3,1" * 9,
        "0,1,2,y\n5,3,2,1\n6,2,1,0",
        "a,b\nunknown,x\n2,y\n3,y\nunknown,x\n4,x",
        "from,to\nNew York,Los Angeles\nSan Jose,El Paso",
        ",,,y\n1,2,3,4\n5,6,7,8",
        "firm,staff,sales\nShell,5,3\nBP,4,9\nEni,2,4\nTotal Wine,140,2",
        "depth,y\n1,3\n2,4\nall,5\n3,4\n4,1\n5,2\nall,7",
        "no,a,y\n1,2,a\n#12-B,3,b\n# 5,3,a\n4,1,a\n5,1,b\n6,2,a\n7,3,b",
        "0,1,2\n1,1,0\n0,1,2\n2,1,0",
        "2020,y\n2020,y\n2021,y\n2020,n",
        "a,b,y\nb,a,y\na,b,n\nb,b,y\na,a,n",
        "size (m) net,y\n1 2 3,0\n4 5 6,1",
        "a,b,y\nlost,lost,u" + "\n1,2,u" * 6,
        "a,b\n<5,inf" + "\n1,2" * 6,
        "name,a,b,c,y\n" + "Bo,1,2,3,u\n" * 4 + "Ann Lee,lost,,,v",
    ],
)
def test_a_tidy_file_keeps_its_header_and_every_row(text):
    header, *rows = (line.split(",") for line in text.splitlines())
    assert read(text, targets=header[-1:]) == (names.column_names(header, ""), rows)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("  a   b\tc \n 1.5  2 \t3\n4 5 6", ["a", "b", "c"]),
        ("# a b c\n1.5 2 3\n4 5 6", ["a", "b", "c"]),
        ('"a x" "b"  "c"\n1.5 2 "3"\n4 5 6', ["a x", "b", "c"]),
        ("1.5 2 3\r4 5 6", NUMBERED[:3]),
        ("sep=:\na:b:c\n1.5:2:3\n4:5:6", ["a", "b", "c"]),
        ("Title\nRows:,2,\n\na,b,c\n1.5,2,3\n4,5,6", ["a", "b", "c"]),
    ],
)
def test_separators_and_titles(text, columns):
    assert read(text) == (columns, [["1.5", "2", "3"], ["4", "5", "6"]])


def test_decimal_commas_are_not_taken_for_delimiters():
    for space in "; ":
        assert read(f"1,5{space}2,5\n3,5{space}0,5")[1] == [["1,5", "2,5"], ["3,5", "0,5"]]


def test_r_leaves_out_the_name_above_its_row_numbers():
    assert read('"a" "b"\n"1" 5 6\n"2" 7 8')[0] == ["Unnamed: 0", "a", "b"]


@pytest.fixture(scope="module")
def numbered(prepare_once):
    return prepare_once(lambda: save(TABLE.set_axis(NUMBERED, axis=1)), "column_6")


@pytest.mark.parametrize("target", ["column_6", "last", "the last column", "-1", "6"])
def test_a_file_with_no_header_keeps_its_first_row(target, numbered):
    found = Prepared(write(["a title", *(f"{row}," for row in ROWS)]), target)
    found.assert_equals(numbered)
    assert "no header" in found.message("no-header")


def test_the_target_tells_numbers_that_are_names_from_a_row_of_data():
    assert read("1990,2005,2010\n1,2,3", targets=["2010"])[0] == ["1990", "2005", "2010"]
    assert read("3,4\n9,1", targets=["last"])[0] == ["column_1", "last"]


def test_a_first_row_that_is_mostly_blank_is_data():
    assert len(read("7,,,\n1,5,3,4\n2,6,3,1")[1]) == 3
    assert len(read("red,,,\nblue,5,3,4\nred,6,3,1")[1]) == 3


def test_the_header_setting_overrules_the_guess(clean_60):
    Prepared(write(ROWS), "price", header=list(TABLE)).assert_equals(clean_60)
    Prepared(write([HEADER.upper(), "", HEADER, *ROWS]), "price", header=3).assert_equals(clean_60)
    assert read("1,2,3\n9,4,7", header=False) == (NUMBERED[:3], [list("123"), list("947")])
    assert read("5,1,3\n9,4,7", header=True) == (list("513"), [list("947")])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "5"}, "Did you mean 'column_5' or, counting from 0, 'column_6'"),
        ({"target": "b", "header": ["a", "b"]}, "data.header has 2 names, but .* has 6 columns"),
        ({"target": "b", "header": 99}, "row 99 of .* is empty"),
        ({"target": "b", "sheet": "one"}, "no workbook"),
    ],
)
def test_a_mistake_about_columns_names_the_remedy(settings, message):
    with pytest.raises(InputError, match=message):
        require_data(Data(source=str(write(ROWS)), **settings))


def test_a_model_trained_without_a_header_predicts_with_or_without_one():
    inputs = Prepared(write(ROWS), "last").inputs
    frame = TABLE.set_axis(NUMBERED, axis=1)
    expected = encoded(frame, inputs)
    for rows, header in ((frame, False), (frame.iloc[:, :5], False), (frame.iloc[:, ::-1], True)):
        np.testing.assert_array_equal(encoded(save(rows, header=header), inputs), expected)
    np.testing.assert_array_equal(encoded(write(["| junk", ROWS[0]]), inputs), expected[:1])
    with pytest.raises(InputError, match="lacks columns"):
        encoded(save(TABLE), inputs)
    with pytest.raises(InputError, match="no header and 3 columns"):
        encoded(save(frame.iloc[:, :3], header=False), inputs)


@pytest.mark.parametrize("trained", ["%Y-%m-%d", "%d/%m/%Y"])
@pytest.mark.parametrize("pattern", ["%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"])
def test_dates_to_predict_from_may_be_written_in_another_way(trained, pattern):
    def dated(pattern):
        return TABLE.assign(sold=pd.to_datetime(TABLE.sold).dt.strftime(pattern))

    inputs = Prepared(save(dated(trained)), "price").inputs
    np.testing.assert_array_equal(encoded(dated(pattern), inputs), encoded(TABLE, inputs))


def test_names_in_capitals_and_dates_as_serial_numbers_predict_the_same(clean_60):
    inputs = clean_60.inputs
    serials = (pd.to_datetime(TABLE.sold) - pd.Timestamp("1899-12-30")).dt.days
    other = TABLE.assign(sold=serials).rename(columns=str.upper)
    for each in (other, save(other, "other.csv"), save(other, "other.parquet")):
        np.testing.assert_array_equal(encoded(each, inputs), encoded(TABLE, inputs))


_COLUMNS = st.sampled_from(
    [
        st.integers(-9, 3000).map(str),
        st.sampled_from(["", "", "NA", "0.25", "-1.5", "unknown"]),
        st.sampled_from(["red", "dark blue", "a;b", "x, y", "#1", "5 Main St", "Average", ""]),
        st.dates().map(str),
    ]
)


@given(st.lists(_COLUMNS, min_size=1, max_size=5), st.sampled_from(",;\t"), st.data())
def test_any_tidy_table_is_read_as_it_was_written(kinds, separator, data):
    rows = data.draw(st.lists(st.tuples(*kinds, st.sampled_from("01ab")), min_size=1, max_size=9))
    frame = pd.DataFrame(rows, columns=[*"abcde"[: len(kinds)], "y"])
    found = read(frame.to_csv(index=False, sep=separator), targets=["y"])
    assert found == (list(frame), frame.to_numpy().tolist())


def test_too_many_columns_are_refused_at_once():
    with pytest.raises(InputError, match="over 100,000 columns"):
        read("\n".join([",".join("1" * 100_001)] * 2))


def test_an_operation_called_subtotal_is_data_even_with_a_blank():
    frame = houses(300).assign(extent=["Total", "Subtotal", "Biopsy"] * 100)
    assert frame.age[frame.extent == "Subtotal"].isna().any()
    assert len(read(frame.to_csv(index=False))[1]) == 300


def test_subtotals_without_a_sum_are_known_by_their_blanks():
    lines = [HEADER, *ROWS[:5], "Subtotal,,,,,1", *ROWS[5:9], "Subtotal,,,,,2", *ROWS[9:]]
    assert len(read("\n".join(lines))[1]) == 60


@pytest.mark.parametrize(
    "rows",
    [
        [(step / 10, np.cos(step / 10)) for step in range(300)],
        [(day, day % 7 + 1) for day in range(1, 301)],
        [(day, 2 * day, 3 * day) for day in range(1, 301)],
        [np.roll(np.arange(1, 10), shift) for shift in range(9)]
        + [np.random.default_rng(seed).permutation(9) + 1 for seed in range(291)],
    ],
    ids=["curve", "days", "series", "rankings"],
)
def test_a_first_row_that_happens_to_count_up_is_data(rows):
    frame = pd.DataFrame(rows).add_prefix("c")
    assert len(read(frame.to_csv(index=False, float_format="%g"))[1]) == 300
