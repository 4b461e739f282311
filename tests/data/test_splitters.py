"""Splits by time and by a column, and what every kind of split has in common."""

import numpy as np
import pandas as pd
import pytest

from stepwell import InputError
from stepwell.spec import load_spec
from support import Prepared, houses, save

SPLITS = ["train", "validation", "test"]


def split_by(frame, target="price", file="table.csv", **split):
    prepared = Prepared(save(frame, file), target, split=split)
    return prepared, pd.Series(prepared.split_of_row).sort_index()


@pytest.mark.parametrize(
    ("written", "file"),
    [
        (lambda days: days.dt.strftime("%Y-%m-%d"), "t.csv"),
        (lambda days: days.dt.strftime("%d/%m/%Y"), "t.csv"),
        (lambda days: days.dt.strftime("%b %d, %Y"), "t.csv"),
        (lambda days: days.dt.strftime("%Y%m%d"), "t.csv"),
        (lambda days: (days - days.min()).dt.days - 100, "t.csv"),
        (lambda days: days.dt.tz_localize("UTC"), "t.parquet"),
    ],
)
def test_the_newest_rows_are_the_test_and_those_before_them_validation(written, file):
    days = pd.to_datetime(houses().sold)
    _, split = split_by(houses().assign(sold=written(days)), file=file, time="sold", test=0.2)
    spans = days.groupby(split).agg(["min", "max"]).loc[SPLITS].to_numpy()
    assert spans[0, 1] < spans[1, 0] <= spans[1, 1] < spans[2, 0]
    np.testing.assert_allclose(split.value_counts()[SPLITS], [195, 45, 60], atol=3)


def test_equal_times_stay_together_and_every_split_gets_one():
    year = pd.Series([2020] * 10 + [2021] * 10 + [2022] * 280)
    prepared, split = split_by(houses().assign(year=year), time="year")
    assert split.tolist() == year.map(dict(zip([2020, 2021, 2022], SPLITS, strict=True))).tolist()
    assert "begins at 2021 and the test split at 2022" in prepared.message("split-by-time")


def test_rows_without_a_time_are_trained_on_and_counted():
    frame = houses().assign(sold=lambda frame: frame.sold.where(frame.index >= 7))
    prepared, split = split_by(frame, time="sold")
    assert set(split[:7]) == {"train"}
    assert prepared.manifest.counts["rows-without-split"] == 7


def test_the_newest_rows_that_have_a_target_are_the_test():
    frame = houses().assign(day=range(300), price=lambda each: each.price.where(each.index < 200))
    _, split = split_by(frame, time="day")
    assert split[split == "test"].index.tolist() == list(range(170, 200))


@pytest.mark.parametrize(
    ("times", "reason"),
    [
        ([None] * 300, "is blank in every row"),
        (["01/02/2024", "01/03/2024", "02/03/2024"] * 100, "data.dayfirst"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_times_that_give_no_order_are_refused(times, reason):
    with pytest.raises(InputError, match=reason):
        split_by(houses().assign(t=times), time="t")


def test_a_column_gives_each_row_its_split_and_is_no_input():
    marks = ["Train", " training", "VAL", "valid", "dev", "validation", "test", "Testing", "", "?"]
    prepared, split = split_by(houses().assign(part=marks * 30), column="part")
    assert split.tolist() == [SPLITS[at] for at in (0, 0, 1, 1, 1, 1, 2, 2, 0, 0)] * 30
    assert prepared.columns["part"].reason == "split"
    assert prepared.manifest.counts["rows-without-split"] == 60


@pytest.mark.parametrize(("given", "taken"), [("test", "validation"), ("validation", "test")])
def test_a_split_that_the_column_lacks_is_taken_from_training(given, taken):
    prepared, split = split_by(houses().assign(part=["train"] * 250 + [given] * 50), column="part")
    assert split[split == given].index.tolist() == list(range(250, 300))
    assert set(split[:250]) == {"train", taken}
    assert f"no {taken} rows" in prepared.message("split-added")


def test_a_test_split_without_targets_counts_as_lacking():
    frame = houses().assign(part=["train"] * 250 + ["test"] * 50)
    _, split = split_by(frame.assign(price=frame.price[:250]), column="part")
    assert (len(split), set(split)) == (250, set(SPLITS))


@pytest.mark.parametrize(
    "split", [{}, {"group": "day"}, {"time": "day"}, {"column": "part"}], ids=str
)
def test_a_class_of_one_row_is_in_training_whatever_splits(split):
    kind = ["a", "b"] * 140 + [f"rare {n}" for n in range(20)]
    frame = houses().assign(kind=kind, day=range(300), part=np.repeat(SPLITS, 100))
    prepared, split = split_by(frame, "kind", **split)
    assert set(split[280:]) == {"train"}
    assert "'rare " in prepared.message("rare-class")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (
            {"split": {"time": "a", "group": "b"}},
            "one of group, time and column, not group and time",
        ),
        ({"split": {"time": "y"}}, "data.split.time: cannot name 'y', which is the target"),
        ({"weight": "z", "target": ["y", "z"]}, "data.weight: cannot name 'z'"),
        ({"target": ["y", "z"], "task": "classification"}, "several targets are a regression"),
        ({"target": []}, "data.target: should be a column's name, or a list"),
        ({"target": None, "split": {"column": "a"}}, "data.split.column: applies to tables only"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(data, reason):
    with pytest.raises(InputError, match=reason):
        load_spec({"data": {"source": "t.csv", "target": "y"} | data})


def test_of_the_time_only_what_repeats_is_an_input():
    table = save(houses().assign(day=np.arange(300) * 2))
    assert set(Prepared(table, "price", split={"time": "sold"}).columns["sold"].parts) == {
        "month",
        "weekday",
    }
    assert Prepared(table, "price", split={"time": "day"}).columns["day"].reason == "split"
    declared = Prepared(table, "price", split={"time": "day"}, types={"day": "numeric"})
    assert declared.columns["day"].kind == "numeric"


def test_duplicates_are_counted_and_those_across_splits_get_a_warning():
    once = houses().drop(columns="house_id").assign(part=np.repeat(SPLITS, 100))
    other_price = once[50:60].assign(price=1.0)
    frame = pd.concat([once, once[:20], once[:7].assign(part="test"), other_price])
    assert split_by(frame, column="part")[0].manifest.counts.items() >= {
        ("duplicate-rows", 27),
        ("duplicates", 7),
    }
    counts = split_by(frame.drop(columns="part"))[0].manifest.counts
    assert (counts["duplicate-rows"], counts.get("duplicates")) == (27, None)
    assert "duplicate-rows" not in split_by(once)[0].manifest.counts


def test_rows_sorted_by_class_give_every_split_every_class():
    prepared, _ = split_by(houses().sort_values("town"), "town")
    assert all(all(split.class_counts) for split in prepared.manifest.splits.values())


@pytest.mark.parametrize(
    ("split", "target"), [({"time": "sold"}, "price"), ({"column": "part"}, "town")], ids=str
)
def test_whole_chunks_without_a_target_change_nothing(monkeypatch, split, target):
    monkeypatch.setattr("stepwell.data.reading.csv_blocks.BLOCK_BYTES", 4000)
    frame = houses().assign(part=SPLITS * 100)
    unlabelled = frame[:200].assign(**{target: np.nan})
    padded, _ = split_by(pd.concat([unlabelled, frame, unlabelled]), target, **split)
    padded.assert_equals(split_by(frame, target, **split)[0])


@pytest.mark.parametrize("settings", [{"split": {"group": "house_id"}}, {"id": "house_id"}])
def test_rows_with_a_blank_group_or_id_are_counted(settings):
    table = houses(60)
    table.loc[:6, "house_id"] = None
    assert Prepared(save(table), "price", **settings).manifest.counts["rows-without-group"] == 7


def test_a_target_alone_is_not_taken_for_too_few_rows():
    with pytest.raises(InputError, match="No column is left"):
        Prepared(save(houses(60)[["price"]]), "price")
