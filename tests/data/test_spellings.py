"""Cells that people and programs spell in several ways mean the same in each."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import InputError
from stepwell.data.arrays.inputs import array_batches
from stepwell.data.reading import compression
from stepwell.data.reading.cells import Cells
from stepwell.data.reading.table import Table
from stepwell.data.tables import spelling
from stepwell.data.tables.encoding import TableEncoder
from stepwell.data.tables.inputs import table_batches
from stepwell.spec import load_spec
from support import Prepared, houses, save, save_in_parts

TABLE = houses(120).assign(area=lambda table: (table.area - 60).round(1))
ROW = np.arange(len(TABLE))
WIDE = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


@pytest.fixture(scope="module")
def plain(prepare_once):
    return prepare_once(lambda: save(TABLE), "price")


def encoded(rows, inputs):
    return np.concatenate([batch.x for batch in table_batches(rows, inputs, TableEncoder(inputs))])


def spelt(column, form):
    return TABLE.assign(**{column: TABLE[column].map(form)})


def dated(pattern):
    return TABLE.assign(sold=pd.to_datetime(TABLE.sold).dt.strftime(pattern))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("word", ["Größe", "à la", "£5", "Þór", "µg", "it\u2019s 12 €"])
def test_a_word_that_comes_late_in_a_file_is_read_right(word, encoding, monkeypatch):
    monkeypatch.setattr(compression, "HEAD_BYTES", 1024)
    Path("t.csv").write_text("town,y\n" + "Bern,1\n" * 2000 + f"{word},2\n", encoding)
    *_, (last, _) = Table(Path("t.csv")).chunks()
    assert (last.table.column_names, last.table["town"][-1].as_py()) == (["town", "y"], word)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16"])
def test_a_spec_may_be_saved_by_notepad(encoding):
    Path("stepwell.yaml").write_text(f"data: {{source: {save(TABLE)}, target: Größe}}\n", encoding)
    assert load_spec("stepwell.yaml").data.target == "Größe"


SAME_TABLE = {
    "brackets": spelt("area", lambda n: f"({-n})" if n < 0 else str(n)),
    "minus last": spelt("area", lambda n: f"${-n}-" if n < 0 else f"${n}"),
    "unit": spelt("area", "{} m²".format),
    "units alike": spelt("area", lambda n: f"{n}kg" if n < 50 else f"{n} Kgs"),
    "target's unit": spelt("price", "EUR {:,.0f}".format),
    "full width": spelt("area", lambda n: str(n).translate(WIDE)),
    "wide dates": spelt("sold", lambda text: text.translate(WIDE)),
    **{
        each: dated(each) for each in ("%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%Y-%m-%dT%H:%M:%S.000Z")
    },
}


@pytest.mark.parametrize("kind", SAME_TABLE)
def test_another_spelling_gives_the_same_splits_and_inputs(kind, plain):
    found = Prepared(save(SAME_TABLE[kind]), "price")
    found.assert_equals(plain)
    expected = encoded(TABLE, plain.inputs)
    for rows in (SAME_TABLE[kind], "table.csv", TABLE):
        np.testing.assert_array_equal(encoded(rows, found.inputs), expected)


@pytest.mark.parametrize(("name", "types"), [("sale_date", {}), ("sold", {"sold": "datetime"})])
@pytest.mark.parametrize(("start", "unit"), [("1899-12-30", "1D"), ("1970-01-01", "1ms")])
def test_numbers_are_dates_in_a_column_named_or_declared_so(name, types, start, unit):
    counts = (pd.to_datetime(TABLE.sold) - pd.Timestamp(start)) // pd.Timedelta(unit)
    counted, written = (
        Prepared(save(table.rename(columns={"sold": name})), "price", types=types)
        for table in (TABLE.assign(sold=counts), TABLE)
    )
    counted.assert_equals(written)


def test_a_unit_does_not_hide_the_decimal_comma(plain):
    table = spelt("area", lambda n: f"{n} m²".replace(".", ","))
    Prepared(save(table, sep=";", float_format="%.0f"), "price").assert_equals(plain)


def test_another_unit_than_in_training_is_refused(plain):
    inputs = Prepared(save(SAME_TABLE["unit"]), "price").inputs
    feet = spelt("area", "{} sq ft".format)
    with pytest.raises(InputError, match="different units: 'm²', 'sq ft'"):
        encoded(feet, inputs)
    np.testing.assert_array_equal(
        encoded(feet, plain.inputs.replace(spelling=None)),
        encoded(TABLE.assign(area=None), plain.inputs),
    )


def test_dates_keep_their_groups_when_the_first_ones_are_ambiguous(monkeypatch):
    monkeypatch.setattr("stepwell.data.reading.csv_blocks.BLOCK_BYTES", 500)
    monkeypatch.setattr(spelling, "_HEAD_CELLS", 60)
    monkeypatch.setattr(spelling, "_MIN_HEAD_ROWS", 10)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(ROW // 3, "D")
    iso, american = (
        Prepared(save(TABLE.assign(sold=days.strftime(each))), "price", split={"group": "sold"})
        for each in ("%F", "%m/%d/%Y")
    )
    american.assert_equals(iso)


@given(st.decimals(0, 10**9, places=2), st.sampled_from(["({})", "{}-", "$({})", "(€{})", "-{}"]))
def test_any_accountants_negative_is_read(amount, form):
    assert Cells.of([form.format(f"{amount:,}")]).numbers[0] == -float(amount)


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (["Bath", "Bath", "BATH", "bath ", "Bath".translate(WIDE), "Ely"], ["Bath", "Ely"]),
        (["St Ives", "St Ives", "ST  IVES", "y", "y", "Y"], ["St Ives", "y"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["mW", "MW"], ["MW", "mW"]),
        (list("abcdefABCDEF"), list("ABCDEFabcdef")),
    ],
)
def test_case_counts_only_in_codes(values, levels):
    table = TABLE.assign(town=values * (len(TABLE) // len(values)))
    found = Prepared(save(table), "price")
    assert found.columns["town"].levels == levels
    flags = [name.startswith("town=") for name in found.manifest.input_names]
    assert (encoded(table, found.inputs)[:, flags].sum(axis=1) == 1).all()
    classes = Prepared(save(table), "town")
    assert classes.target.labels == levels
    rows = classes.array("train", "row")
    expected = encoded(table, found.inputs)[rows][:, flags].argmax(axis=1)
    np.testing.assert_array_equal(classes.array("train", "y"), expected)


def test_a_model_without_a_spelling_reads_cells_literally(plain):
    inputs = plain.inputs.replace(spelling=None)
    respelt = TABLE.assign(town=TABLE.town.str.upper(), area="(12)")
    unknown = TABLE.assign(town="Ely", area=None)
    np.testing.assert_array_equal(encoded(respelt, inputs), encoded(unknown, inputs))


@pytest.mark.parametrize("number", [-200, 999, -999.9])
def test_a_placeholder_is_a_blank(number):
    age = TABLE.age.mask(ROW % 9 == 0)
    table = TABLE.assign(age=age.fillna(number), area=TABLE.area.mask(ROW == 0, number))
    found = Prepared(save(table), "price")
    assert found.inputs.spelling.placeholders == {"age": [str(number)]}
    assert found.columns["age"].flag_missing
    blank = table.assign(age=age)
    np.testing.assert_array_equal(encoded(table, found.inputs), encoded(blank, found.inputs))


LONG_TAIL = np.geomspace(100, 40_000, len(TABLE)).round()


@pytest.mark.parametrize(
    ("values", "number", "is_blank"),
    [(LONG_TAIL, 99_999, False), (LONG_TAIL, 9_999_999, True), (18 + ROW % 28, 99, True)],
)
def test_nines_within_reach_of_a_long_tail_are_a_cap(values, number, is_blank):
    found = Prepared(save(TABLE.assign(gain=np.where(ROW % 9, values, number))), "price")
    assert found.inputs.spelling.placeholders == ({"gain": [str(number)]} if is_blank else {})


def test_the_placeholder_of_several_inputs_is_a_blank_where_it_would_be_doubtful():
    def table(blank):
        steps = {"area": 7, "age": 8, "price": 11, "gain": 9}
        full = TABLE.assign(gain=LONG_TAIL, price=TABLE.price / 1000, number=ROW)
        return full.assign(**{n: full[n].mask(ROW % steps[n] == 0, blank) for n in steps})

    found, clean = (Prepared(save(table(x)), "price", id="number") for x in (99_999, np.nan))
    found.assert_equals(clean)
    assert found.manifest.counts["rows-without-target"] == 11
    kept = Prepared(save(table(99_999)), "price", not_missing=[99_999])
    assert len(kept.split_of_row) == len(TABLE)


BOOLEANS = [(True, False), (1, 0), ("yes", "no"), ("Y", "N")]


@pytest.mark.parametrize("trained", BOOLEANS)
def test_booleans_to_predict_from_may_be_written_in_another_way(trained):
    def flagged(words):
        return TABLE.assign(new=np.where(ROW % 3, *words))

    inputs = Prepared(save(flagged(trained)), "price").inputs
    for words in BOOLEANS:
        expected = encoded(flagged(trained), inputs)
        np.testing.assert_array_equal(encoded(flagged(words), inputs), expected)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_dates_to_predict_from_may_count_from_1970(unit, plain):
    counts = pd.to_datetime(TABLE.sold).dt.as_unit(unit).astype("int64")
    TABLE.assign(sold=counts).to_json("t.json", orient="records")
    np.testing.assert_allclose(encoded("t.json", plain.inputs), encoded(TABLE, plain.inputs))


@pytest.mark.parametrize("kinds", [["f2", "f2"], ["f2", "f4"], ["f4", "f8"]], ids="+".join)
def test_a_fractional_marker_is_found_in_floats_of_any_width(kinds):
    x = np.random.default_rng(0).normal(size=(120, 2))
    x[::4, 0] = -7.7
    halves = [half.astype(kind) for half, kind in zip(np.split(x, 2), kinds, strict=True)]
    np.savez(
        "a.npz", x_train=halves[0], x_test=halves[1], y_train=ROW[:60] / 7, y_test=ROW[60:] / 7
    )
    Path("parts").mkdir()
    for number, half in enumerate(halves):
        save(pd.DataFrame(half, columns=["x0", "y"]), f"parts/{number}.parquet")
    for source in ("parts", "a.npz"):
        found = Prepared(source, "y", missing=[-7.7], format="table")
        assert found.manifest.counts["missing-values"] == 30
    [batch] = array_batches(halves[0], found.inputs, TableEncoder(found.inputs))
    assert batch.x[:, found.manifest.input_names.index("x0 is missing")].sum() == 15


def test_a_small_first_file_does_not_decide_the_spelling():
    table = spelt("price", "{} EUR".format).assign(
        area=SAME_TABLE["unit"].area.mask(ROW < 10), sold=dated("%d %b %Y").sold.mask(ROW < 10)
    )
    parts = Prepared(save_in_parts(table, [10]), "price")
    assert parts.inputs.spelling.units == {"area": "m²", "price": "eur"}
    parts.assert_equals(Prepared(save(table), "price"))


def test_files_with_different_units_are_refused():
    table = TABLE.assign(area=[f"{row} {'kg' if row < 60 else 'lb'}" for row in ROW])
    with pytest.raises(InputError, match=r"different units: 'kg'.* 'lb'"):
        Prepared(save_in_parts(table, [60]), "price")


@pytest.mark.parametrize(
    ("unit", "rows"),
    [("k", 100), ("k", 2), (" million", 30), (" months", 3), (" lb", 3), (" g", 1)],
)
def test_a_unit_that_sets_some_numbers_apart_is_not_dropped(unit, rows):
    table = TABLE.assign(age=[f"{row + 1}{unit if row < rows else ''}" for row in ROW])
    with pytest.raises(InputError, match=r"'age' have different units: .* and none"):
        Prepared(save(table), "price")


@pytest.mark.parametrize(
    ("name", "unit", "rows"), [("mass", "kg", 110), ("mass_kg", "kg", 3), ("Mass (g)", "g", 3)]
)
def test_plain_numbers_have_the_unit_of_most_others_or_of_the_name(name, unit, rows):
    table = TABLE.assign(**{name: [f"{row + 7} {unit if row < rows else ''}" for row in ROW]})
    clean = Prepared(save(TABLE.assign(**{name: ROW + 7})), "price")
    Prepared(save(table), "price").assert_equals(clean)


@pytest.mark.parametrize(("first", "named"), [(" kg", "'kg', 'lb'"), ("", "'lb' and none")])
@pytest.mark.parametrize("start", [40, 90, 119])
def test_a_unit_that_comes_after_the_first_rows_is_refused(first, named, start, monkeypatch):
    monkeypatch.setattr(spelling, "_HEAD_CELLS", 60)
    monkeypatch.setattr(spelling, "_MIN_HEAD_ROWS", 30)
    table = TABLE.assign(mass=[f"{row + 7}{first if row < start else ' lb'}" for row in ROW])
    with pytest.raises(InputError, match=f"'mass' have different units: {named}"):
        Prepared(save(table), "price")


@pytest.mark.parametrize(
    ("cells", "named"), [(["$5", "€7", "9"], r"'\$', '€'"), (["50%", "0.25"], "'%' and none")]
)
def test_signs_that_differ_are_refused(cells, named):
    with pytest.raises(InputError, match=f"'fee' have different units: {named}"):
        Prepared(save(TABLE.assign(fee=np.resize(cells, len(TABLE)))), "price")


def test_a_sign_that_some_cells_lack_and_a_houses_letter_stop_nothing():
    table = TABLE.assign(
        rate=["50%", "25", "0"] * 40, house=[f"{row + 7}{'' if row % 50 else 'a'}" for row in ROW]
    )
    columns = Prepared(save(table), "price").columns
    assert (columns["rate"].kind, columns["house"].kind) == ("numeric", "numeric")


def test_a_suffix_of_an_id_a_model_or_a_day_is_no_unit():
    table = TABLE.assign(
        house_id=[f"{1000 + row}{'CA' if row % 2 else 'NY'}" for row in ROW],
        car=["320", "320Ci", "330"] * 40,
        day=[f"{row % 28 + 1} {'Jan' if row < 60 else 'Feb'}" for row in ROW],
    )
    found = Prepared(save(table), "price")
    assert found.inputs.spelling.units == {}
    assert found.columns["car"].levels == ["320", "320Ci", "330"]


def test_amounts_to_date_and_digits_run_together_are_no_counted_dates():
    table = TABLE.assign(paid_to_date=20_000 + 99 * ROW, date=dated("%Y%m%d%H").sold)
    columns = Prepared(save(table), "price").columns
    assert (columns["paid_to_date"].kind, columns["date"].kind) == ("numeric", "numeric")


def test_one_counted_date_is_read_in_the_light_of_the_training_dates(plain):
    born = pd.Timestamp("1960-01-01") + pd.to_timedelta(100 * ROW, "D")
    old = Prepared(save(TABLE.assign(sold=born)), "price")
    near_1970 = [(old, day, "1ms") for day in ("1969-11-05", "1970-01-01", "1970-01-21")]
    for found, day, unit in [*near_1970, (plain, "2024-10-04", "1s")]:  # the same number
        count = (pd.Timestamp(day) - pd.Timestamp(0)) // pd.Timedelta(unit)
        written, counted = (encoded(TABLE[:1].assign(sold=x), found.inputs) for x in (day, count))
        np.testing.assert_array_equal(counted, written)


def test_a_header_may_spell_the_target_in_another_case(plain):
    Prepared(save(TABLE.rename(columns={"price": "PRICE"})), "price").assert_equals(plain)


@pytest.mark.parametrize("units", [",m2,years,,", ",-,-,,-"])
def test_units_above_two_rows_to_predict_are_left_out(units, plain):
    header, *rows = TABLE[:2].drop(columns="price").to_csv(index=False).splitlines()
    Path("new.csv").write_text("\n".join([header, units, *rows]))
    expected = encoded(TABLE[:2], plain.inputs)
    np.testing.assert_array_equal(encoded("new.csv", plain.inputs), expected)
