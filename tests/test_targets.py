import pytest

from stepwell import InputError
from support import Prepared, houses, save


def with_target(values, file="table.csv", **settings):
    frame = houses().assign(y=(list(values) * 300)[:300])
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


def test_text_labels_in_parquet_stay_text():
    assert with_target(["1", "2"], "t.parquet").target.labels == ["1", "2"]


def test_a_few_whole_numbers_are_classes_unless_told_otherwise():
    assert "set data.task to regression" in with_target(range(5)).message("task-inferred")
    assert with_target(range(5), task="regression").target.task == "regression"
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
        ([*range(99), 1e308], "too large"),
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
