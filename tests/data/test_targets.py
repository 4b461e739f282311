import re
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from stepwell import InputError
from stepwell.data.datasets import prepare
from stepwell.spec import Data
from stepwell.storage import open_store
from support import Prepared, houses, real_data, save


def with_target(values, file="table.csv", **settings):
    frame = houses()[["area", "age"]].assign(y=(list(values) * 300)[:300])
    return Prepared(save(frame, file), "y", **settings)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (["Yes", "No"], ["No", "Yes"]),
        ([10, 9, -1], [-1, 9, 10]),
        ([0.0, 1.0], [0.0, 1.0]),
        ([True, False], [False, True]),
        (["TRUE", "FALSE"], ["FALSE", "TRUE"]),
        (["01", "02", "10"], ["01", "02", "10"]),
        (["None", "Mild"], ["Mild", "None"]),
    ],
    ids=str,
)
def test_labels_keep_their_spelling_and_type(values, labels):
    prepared = with_target(values)
    assert list(map(repr, prepared.target.labels)) == list(map(repr, labels))
    rows, classes = prepared.array("train", "row"), prepared.array("train", "y")
    assert [labels[at] for at in classes] == [values[row % len(values)] for row in rows]


def test_labels_of_any_type_in_parquet_come_back_as_text():
    ids = [uuid.UUID(int=number) for number in (1, 2)]
    labels = pa.array([each.bytes for each in ids] * 150, pa.uuid())
    pyarrow.parquet.write_table(pa.table({"x": houses().area, "y": labels}), "t.parquet")
    assert Prepared("t.parquet", "y").target.labels == list(map(str, ids))


def test_text_labels_in_parquet_stay_text():
    assert with_target(["1", "2"], "t.parquet").target.labels == ["1", "2"]


def test_many_whole_numbers_are_values_unless_told_otherwise():
    assert with_target(range(50)).target.task == "regression"
    assert len(with_target(range(50), task="classification").target.labels) == 50


def test_rows_without_a_target_are_dropped_and_counted():
    prepared = with_target([1.5, 2.5, 3.5, 4.5, None, -200], missing=[-200])
    assert len(prepared.split_of_row) == 200
    assert "Left out 100 rows" in prepared.message("rows-without-target")


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (["same"], "has only one value"),
        ([1, "1.0", None], "has only one value"),
        ([None], "blank in every row"),
        ([f"name {n}" for n in range(300)], "too many for classes"),
        ([*range(99), "tbd"], "3 cells with no finite number, the first in row 100"),
        ([*range(90), *"-" * 10], "30 cells with no finite number"),
        ([*range(99), "inf"], "no finite number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_target_that_cannot_be_learnt_is_refused(values, reason):
    with pytest.raises(InputError, match=reason):
        with_target(values)


def test_every_class_is_in_training_however_rare():
    values = [f"rare {n}" for n in range(12)] + ["a", "b"] * 144
    prepared = with_target(values)
    assert all(prepared.manifest.splits["train"].class_counts)
    assert "'rare " in prepared.message("rare-class")
    assert "The test split has no 'rare " in prepared.message("unscored-class")


def test_too_many_classes_are_refused_before_the_rest_is_read():
    path = save(pd.DataFrame({"x": 1, "y": [f"name {n}" for n in range(110_000)]}))
    shares = []
    with pytest.raises(InputError, match="There may be 100,000"):
        prepare(
            Data(source=str(path), target="y"), open_store("s"), lambda _, at: shares.append(at)
        )
    assert not shares


def test_numbers_that_are_said_to_be_classes_are_all_told_apart(monkeypatch):
    monkeypatch.setattr("stepwell.data.reading.csv_blocks.BLOCK_BYTES", 500)
    monkeypatch.setattr("stepwell.data.tables.targets._MAX_DISTINCT_VALUES", 30)
    path = save(pd.DataFrame({"x": np.arange(400) / 2, "y": np.arange(400) // 4}))
    assert Prepared(path, "y", task="classification").target.labels == list(range(100))


@pytest.mark.parametrize("kind", [pa.string_view(), pa.binary_view(), pa.binary()])
def test_text_in_parquet_may_be_views_or_bytes(kind):
    words = pa.array(["no", "sí"] * 30).cast(kind)
    tags = pa.array([["a"], ["b"], ["c"]] * 20, pa.list_(pa.string_view()))
    columns = {"x": np.arange(60) / 2, "tags": tags, "y": words}
    pyarrow.parquet.write_table(pa.table(columns), "views.parquet")
    assert Prepared("views.parquet", "y").target.labels == ["no", "sí"]


def test_na_among_regions_is_north_america():
    kept = with_target(["EU", "NA", "APAC", "", "NULL"])
    assert kept.target.labels == ["APAC", "EU", "NA"]
    assert kept.manifest.counts["rows-without-target"] == 120
    assert set(kept.array("train", "row")[kept.array("train", "y") == 2] % 5) == {1}


def test_na_is_a_blank_in_a_file_whose_numbers_have_it_too():
    table = houses().assign(price=["male", "female", None] * 100)
    prepared = Prepared(save(table, na_rep="NA"), "price")
    assert prepared.target.labels == ["female", "male"]
    assert prepared.manifest.counts["rows-without-target"] == 100


def test_classes_that_look_alike_are_kept_apart_with_a_warning():
    twin = "lowrisk"
    prepared = with_target(["low risk", twin, "high risk"])
    assert len(prepared.target.labels) == 3
    assert repr(twin) in prepared.message("similar-classes")
    assert "high" not in prepared.message("similar-classes")


@pytest.mark.parametrize(
    "values",
    [
        ["yes", "yes", " yes", "no"],
        ["TRUE", "TRUE", "true", "0"],
        ["1", "1", "1.0", "0"],
        *(
            ["low risk", "low risk", twin, "high"]
            for twin in ("Low risk", "low risk.", "low  risk", "\uff4cow risk")
        ),
    ],
)
def test_spellings_that_are_taken_as_one_class_are_counted(values):
    prepared = with_target(values)
    assert len(prepared.target.labels) == 2
    assert prepared.manifest.counts["classes-merged"] == 75
    assert repr(values[2]) in prepared.message("classes-merged")


def test_imbalanced_classes_get_their_shares():
    assert not with_target("aab").message("imbalanced-classes")
    prepared = with_target("aaaaaaaaab")
    common, rare = prepared.manifest.splits["train"].class_counts
    message = prepared.message("imbalanced-classes")
    assert f"{100 * rare / (common + rare):.3g}% are 'b'" in message


def test_several_targets_are_values_in_the_order_given_and_no_inputs():
    frame = houses().assign(rooms=np.arange(300) % 3)
    prepared = Prepared(save(frame), ["rooms", "price", "age"])
    assert prepared.target.columns == ["rooms", "price", "age"]
    assert set(prepared.columns) == {"house_id", "area", "town", "sold"}
    y = frame[["rooms", "price", "age"]].to_numpy()[prepared.array("train", "row")]
    np.testing.assert_array_equal(prepared.array("train", "y"), y)
    np.testing.assert_allclose([prepared.target.mean, prepared.target.std], [y.mean(0), y.std(0)])
    assert prepared.manifest.counts["rows-without-target"] == frame.age.isna().sum()
    assert "in which 'age' is blank" in prepared.message("rows-without-target")


def test_a_list_of_one_target_is_that_target():
    Prepared(save(houses()), "price")
    assert Prepared(save(houses()), ["price"]).reused


@pytest.mark.parametrize(
    ("other", "reason"), [("town", "must all be numbers.*'town'"), ("none", "'none' is blank in")]
)
def test_several_targets_must_each_hold_numbers(other, reason):
    with pytest.raises(InputError, match=reason):
        Prepared(save(houses().assign(none=None), "t.parquet"), ["price", other])


def test_weights_are_written_beside_their_rows_and_are_no_input(clean):
    weights = np.array([0.5, 2, 0, np.nan, 7, 0] * 50)
    prepared = Prepared(save(houses().assign(w=weights)), "price", weight="w")
    for split in ("train", "validation", "test"):
        assert (
            prepared.shards(split).weights.tolist()
            == weights[prepared.array(split, "row")].tolist()
        )
    assert sorted(prepared.split_of_row) == np.flatnonzero(weights > 0).tolist()
    assert {
        "zero-weights": 100,
        "rows-without-weight": 50,
    }.items() <= prepared.manifest.counts.items()
    assert "w" not in [column.name for column in prepared.inputs.features]
    assert prepared.split_of_row.items() <= clean.split_of_row.items()


@pytest.mark.parametrize(
    ("weights", "reason"),
    [
        ([1, 1, "inf"], "row 3 .* no finite number"),
        ([0, 0, None], "No row is left.* 100 rows .* blank.* 200 rows .* is 0"),
    ],
)
def test_weights_that_cannot_be_used_are_refused(weights, reason):
    with pytest.raises(InputError, match=reason):
        Prepared(save(houses().assign(w=weights * 100)), "price", weight="w")


@pytest.mark.parametrize("rate", [0.01, 0.15])
def test_flags_whose_or_is_the_target_are_named(rate):
    random = np.random.default_rng(0)
    flags = pd.DataFrame(random.random((3000, 12)) < rate, columns=list("abcdefghijkl")).astype(int)
    frame = pd.concat([houses(3000), flags], axis=1)
    failed = flags[list("bdfh")].any(axis=1)
    message = Prepared(save(frame.assign(y=failed)), "y").message("leak")
    assert set(re.findall(r"'(\w+)'", message)) == set("bdfh")
    noisy = failed & (random.random(3000) < 0.7)
    assert not Prepared(save(frame.assign(y=noisy)), "y").message("leak")


def test_factors_of_the_target_are_named():
    frame = houses(400).assign(rate=np.random.default_rng(1).uniform(2, 9, 400).round(2))
    frame["price"] = (frame.area * frame.rate).round(2)
    assert "product or ratio of 'area', 'rate'" in Prepared(save(frame), "price").message("leak")


def test_a_leak_is_found_for_each_of_several_targets():
    frame = houses(600).assign(rent=lambda frame: np.sqrt(frame.area))
    message = Prepared(save(frame), ["price", "rent"]).message("leak")
    assert "'rent' follows almost exactly from 'area' alone" in message
    assert "'price'" not in message


@pytest.mark.parametrize("blanks", [0, 30])
def test_parts_that_add_up_to_the_target_are_a_leak(blanks):
    frame = houses(600)
    land = (frame.price * np.random.default_rng(0).uniform(0.1, 0.9, 600)).round()
    frame = frame.assign(land=land[blanks:], building=frame.price - land)
    assert "sum of 'land', 'building', in" in Prepared(save(frame), "price").message("leak")
    assert not Prepared(save(frame), "price", drop=["land"]).message("leak")


def test_a_target_that_is_mostly_zero_is_no_sum():
    frame = houses(600).assign(price=lambda frame: frame.price.where(frame.index % 10 == 0, 0))
    assert not Prepared(save(frame), "price").message("leak")


def test_casual_and_registered_rides_give_the_count_away():
    message = Prepared(real_data("bike/hour.csv"), "cnt").message("leak")
    assert "sum of 'casual', 'registered', in" in message
