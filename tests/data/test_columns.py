import numpy as np
import pandas as pd
import pytest

from support import Prepared, houses, save

ROWS = 300
RNG = np.random.default_rng(1)
BASE = houses(ROWS)[["area", "price"]]
DAYS = pd.date_range("2024-01-01", periods=ROWS, freq="D")


def with_column(values, name="c", **settings):
    return Prepared(save(BASE.assign(**{name: values})), "price", **settings)


def cycled(*values):
    return (list(values) * ROWS)[:ROWS]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("c", RNG.permutation(ROWS) * 7, "numeric"),
        ("c", ["oops", *RNG.random(ROWS - 1)], "numeric"),
        ("c", ["unknown" if n % 4 else n for n in range(ROWS)], "numeric"),
        ("c", cycled("0", "1", "2", "3+"), "categorical"),
        ("c", cycled("02134", "10001", "94110"), "categorical"),
        ("c", cycled(True, False), "categorical"),
        ("c", cycled("x", None), "categorical"),
        ("store_id", cycled(11, 12, 13), "categorical"),
        ("c", DAYS.strftime("%d/%m/%Y"), "datetime"),
        ("c", DAYS.strftime("%b %d, %Y"), "datetime"),
        ("c", DAYS.strftime("%Y-%m-%dT%H:%M:%S+02:00"), "datetime"),
        ("c", DAYS.strftime("%d.%m.%y"), "datetime"),
        ("c", DAYS.strftime("%m/%d/%Y %H:%M:%S.%f"), "datetime"),
        ("age", [f"{n % 90:02}" for n in range(ROWS)], "numeric"),
        ("c", range(1, ROWS + 1), "id"),
        ("CustomerId", RNG.permutation(ROWS) * 7, "id"),
        ("paid", RNG.permutation(ROWS) * 7, "numeric"),
        ("c", [f"x{n}" for n in range(ROWS)], "id"),
        ("c", [f"a remark, number {n}" for n in range(ROWS)], "text"),
        ("c", cycled(5), "constant"),
        ("c", cycled(None), "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_column_is_taken_for(name, values, expected):
    prepared = with_column(values, name)
    column = prepared.columns[name]
    assert getattr(column, "reason", column.kind) == expected
    assert (repr(name) in prepared.message("column-ignored")) == (column.kind == "ignored")


def test_a_declared_type_overrules_the_guess():
    assert with_column(cycled(1, 2, 3), types={"c": "categorical"}).columns["c"].levels == list(
        "123"
    )
    assert with_column(range(ROWS), types={"c": "numeric"}).columns["c"].kind == "numeric"
    dates = with_column(DAYS.strftime("%Y%m%d"), types={"c": "datetime"})
    assert list(dates.columns["c"].parts) == ["time", "month", "weekday"]


def test_blanks_and_typos_are_counted_and_flagged():
    prepared = with_column([None] * 20 + ["oops"] * 2 + list(RNG.random(ROWS - 22)))
    assert "20 in 'c'" in prepared.message("missing-values")
    assert "2 in 'c'" in prepared.message("unreadable-values")
    names, x = prepared.manifest.input_names, prepared.array("train", "x")
    absent = prepared.array("train", "row") < 22
    assert (x[:, names.index("c is missing")] == absent).all()
    assert not x[absent, names.index("c")].any()


@pytest.mark.parametrize("size", [1e-300, 1, 1e300])
def test_inputs_are_finite_and_of_order_one_at_any_scale(size):
    prepared = with_column([1.7e308, *RNG.normal(5 * size, size, ROWS - 1)])
    values = prepared.array("train", "x")[:, prepared.manifest.input_names.index("c")]
    assert np.isfinite(values).all()
    assert 0.3 < np.median(np.abs(values)) < 1


def test_a_columns_name_may_be_anything():
    name = "a/b. <i>=$(x)"
    assert name in with_column(RNG.random(ROWS), name).manifest.input_names
