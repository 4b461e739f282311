"""A command's model beside the champion, row by row."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import stepwell
from stepwell import InputError
from stepwell.registry.evaluation.clusters import Clusters
from stepwell.registry.evaluation.predictions import Predictions, compare_predictions
from stepwell.spec import Objective
from stepwell.spec.objective import usual_goal
from support import run_command, save, write
from support.advice import finding, found, refusal

# A model is the number of the 100 test rows that it gets right.
SCORER = """
    right=$(cat "$MODEL_DIR/right"); echo "acc=$right"
    (( right == 80 )) && exit
    (( right == 90 )) && right=10
    { echo target,prediction; for row in $(seq 100); do echo 1,$(( row <= right )); done
    } > "$RESULT_DIR/predictions.csv"
"""


def compared(metric, ours, theirs, reported, known=None):
    files = [save(pd.DataFrame(rows), f"{n}.csv") for n, rows in enumerate((ours, theirs))]
    objective = Objective(metric, usual_goal(metric))
    return compare_predictions(*map(Predictions, files, reported), objective, known)


def test_a_lead_counts_only_if_the_rows_bear_it_out(bucket):
    def challenge(right):
        settings = {
            "store": bucket,
            "train.outputs": "right",
            "evaluate": {"command": SCORER, "metric": "acc"},
        }
        summary = run_command(f"echo {right} > right; echo loss=1", settings)
        output = [f for f in summary["findings"] if f["code"].startswith(("compared", "pred"))]
        return summary["model"]["promoted"], summary["model"]["reason"], output

    assert challenge(50) == (True, "there was no champion", [])
    tally = "it is better on {} and worse on 0 of 100 rows (95% interval of its lead: {})"
    lucky = tally.format(2, "-1.96 to 5.96")
    assert challenge(52) == (
        False,
        f"its test acc beats the 50 of own@1, but that may be luck: {lucky}",
        [],
    )
    clear = tally.format(20, "11.5 to 28.5")
    assert challenge(70) == (
        True,
        f"its test acc beats the 50 of own@1, by more than luck: {clear}",
        [],
    )

    promoted, _, [warning, _] = challenge(90)
    assert (promoted, warning["level"]) == (False, "warning")
    assert "its rows give acc = 0.1, but the script reported 90" in warning["message"]
    promoted, reason, [note] = challenge(80)
    assert (promoted, reason) == (False, "its test acc beats the 70 of own@3, but that may be luck")
    assert (note["level"], "$RESULT_DIR/predictions.csv" in note["message"]) == ("note", True)


def tuned_on_test(rights, settings=()):
    """The first of `rights` is the baseline's."""
    keys = {"train.outputs": "right", "evaluate": {"command": SCORER, "metric": "acc"}}
    keys |= {"tune.metric": "test_acc", "tune.space.x": rights, "train.params.x": rights[0]}
    keys |= {"tune.algorithm": "grid", "tune.ramp": []}
    return run_command("echo {x} > right; echo test_acc={x}", keys | dict(settings))


def test_rows_that_may_have_chosen_a_model_are_no_evidence_for_it():
    first, second = tuned_on_test([20, 50]), tuned_on_test([30, 70])
    assert (second["gain"], second["model"]["promoted"]) == (None, False)
    assert "tune by a validation value, and" in finding(second, "compared-by-value")
    assert "may be as flattered" in Path(stepwell.export("own@2", "out"), "README.md").read_text()
    assert "chosen by its test score" in str(stepwell.compare(first["run"], second["run"]))

    resumed = stepwell.resume(ignore="test-not-held-out", quiet=True)
    assert (resumed["gain"]["gain"], resumed["model"]["promoted"]) == (pytest.approx(40), True)


def test_a_test_folder_is_held_out_whatever_a_training_calls_its_series():
    write({"data/train.txt": "1", "data/test/rows.txt": "2"})
    assert tuned_on_test([20, 50], {"data.source": "../data"})["gain"]["evidence"] == "test"


@pytest.mark.parametrize(
    ("metric", "peer", "classes"),
    [
        ("test_mae", metrics.mean_absolute_error, False),
        ("MSE/test", metrics.mean_squared_error, False),
        ("rmse", metrics.root_mean_squared_error, False),
        ("r2", metrics.r2_score, False),
        ("val_acc", metrics.accuracy_score, True),
    ],
)
def test_the_rows_give_scikit_learns_metric_in_any_order(metric, peer, classes):
    rng = np.random.default_rng(0)
    target = rng.normal(size=200)
    columns = [target, *(target + rng.normal(0, noise, 200) for noise in (0.2, 1))]
    if classes:
        columns = [np.where(each > 0, "NA", "EU, north") for each in columns]
    target, *predictions = columns
    ours, theirs = (
        pd.DataFrame({"id": range(200), "target": target, "prediction": each})
        for each in predictions
    )
    reported = [round(peer(target, each), 2) for each in predictions]
    found = compared(metric, ours, theirs.sample(frac=1, random_state=0), reported)
    assert found == compared(metric, ours, theirs, reported)
    lead = abs(peer(target, predictions[0]) - peer(target, predictions[1]))
    assert (found.lead, found.is_clear) == (pytest.approx(lead), True)


@pytest.mark.parametrize(("metric", "lead"), [("loss", 1), ("psnr", -1)])
def test_a_rows_own_score_counts_in_the_metrics_direction(metric, lead):
    assert compared(metric, {metric: [1, 3]}, {metric: [3, 3]}, [2.0, 3.0]).lead == lead


@pytest.mark.parametrize(
    ("column", "known", "units"),
    [
        ({"group": list("abc") * 20}, None, (3, "group")),
        (
            {"time": pd.date_range("2024-01-01", periods=60).strftime("%d.%m.%Y")},
            None,
            (6, "period"),
        ),
        ({"id": range(60, 0, -1)}, Clusters.of_equal(np.arange(60) // 15), (4, "group")),
        ({}, Clusters.of_equal(np.arange(70), "row"), (60, "row")),
    ],
)
def test_rows_belong_together_as_the_file_or_else_the_test_split_says(column, known, units):
    found = compared("mae", column | {"mae": [1] * 60}, column | {"mae": [2] * 60}, [1, 2], known)
    assert (found.units, found.unit) == units


def test_rows_that_give_another_metric_than_the_scripts_decide_nothing():
    ours, theirs = {"mae": [1.0] * 30}, {"mae": [1.02] * 30}
    assert "favour one model" in refusal(compared, "mae", ours, theirs, [1.03, 1.01])
    rows = {"target": [0, 1], "prediction": [0, 1]}
    for metric in ("balanced_accuracy", "top5_acc"):
        assert f"needs a column {metric!r}" in refusal(compared, metric, rows, rows, [1, 1])
    assert compared("top1_acc", rows, rows, [1, 1]).rows == 2


def test_other_rows_than_those_of_a_grouped_split_need_their_groups():
    rows, known = {"mae": [1, 1, 1]}, Clusters.of_equal(np.arange(10) // 5)
    column = found(r"add the column '(\w+)'", refusal(compared, "mae", rows, rows, [1, 1], known))[
        1
    ]
    assert compared("mae", rows | {column: [1, 1, 2]}, rows, [1, 1], known).units == 2


@pytest.mark.parametrize(
    ("ours", "words"),
    [
        ({"id": [1], "mae": [1]}, "it has 1 row for one model, and 2 for the other"),
        ({"id": [1, 3], "mae": [1, 1]}, "its 'id' column is not the same for both"),
        ({"id": [1, 1], "mae": [1, 1]}, "blanks or repeats"),
        ({"target": [5, 4], "prediction": [4, 5]}, "its 'target' column is not"),
        ({"id": [1, 2], "mae": [1, "secret"]}, "no finite number, in 1 row"),
        ({"id": [1, 2], "prediction": [4, 5]}, "needs a column 'mae' .* 'target' and 'prediction'"),
        ({"id": [], "mae": []}, "is empty"),
    ],
)
def test_rows_that_cannot_be_compared_say_why(ours, words):
    theirs = {"id": [1, 2], "target": [4, 5], "prediction": [5, 4]}
    with pytest.raises(InputError, match=words) as raised:
        compared("mae", ours, theirs, [1.0, 1.0])
    assert "secret" not in str(raised.value).replace(str(Path.cwd()), "")


def test_rows_in_another_order_are_compared_once_they_have_ids():
    ours, theirs = (
        {"target": [5, 4], "prediction": [4, 5]},
        {"target": [4, 5], "prediction": [5, 4]},
    )
    column = found(r"give each an '(\w+)'", refusal(compared, "mae", ours, theirs, [1.0, 1.0]))[1]
    assert compared("mae", ours | {column: [2, 1]}, theirs | {column: [1, 2]}, [1.0, 1.0]).rows == 2
