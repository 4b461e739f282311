"""A command's model beside the champion, row by row."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from stepwell import InputError
from stepwell.registry.evaluation.bootstrap import compare
from stepwell.registry.evaluation.predictions import Predictions, paired_losses
from stepwell.spec import Objective
from stepwell.spec.objective import usual_goal
from support import run_command, save
from support.advice import found, refusal

# A model is the number of the 100 test rows that it gets right.
SCORER = """
    right=$(cat "$MODEL_DIR/right"); echo "acc=$right"
    (( right == 80 )) && exit
    (( right == 90 )) && right=10
    { echo target,prediction; for row in $(seq 100); do echo 1,$(( row <= right )); done
    } > "$RESULT_DIR/predictions.csv"
"""


def losses(metric, ours, theirs, reported):
    files = [save(pd.DataFrame(rows), f"{n}.csv") for n, rows in enumerate((ours, theirs))]
    return paired_losses(*map(Predictions, files, reported), Objective(metric, usual_goal(metric)))


def test_a_lead_counts_only_if_the_rows_bear_it_out(bucket):
    def challenge(right):
        settings = {
            "store": bucket,
            "train.outputs": "right",
            "evaluate": {"command": SCORER, "metric": "acc"},
        }
        summary = run_command(f"echo {right} > right; echo loss=1", settings)
        output = [f for f in summary["findings"] if f["code"] == "compared-by-value"]
        return summary["model"]["promoted"], summary["model"]["reason"], output

    assert challenge(50) == (True, "there was no champion", [])
    tally = "it is better on {} and worse on 0 of 100 rows"
    lucky = f"its test acc beats the 50 of own@1, but that may be luck: {tally.format(2)}"
    assert challenge(52) == (False, lucky, [])
    clear = f"its test acc beats the 50 of own@1, by more than luck: {tally.format(20)}"
    assert challenge(70) == (True, clear, [])

    promoted, _, [warning] = challenge(90)
    assert (promoted, warning["level"]) == (True, "warning")
    assert "its rows give acc = 0.1, but the script reported 90" in warning["message"]
    promoted, reason, [note] = challenge(80)
    assert (promoted, reason) == (False, "its test acc does not beat the 90 of own@4")
    assert (note["level"], "$RESULT_DIR/predictions.csv" in note["message"]) == ("note", True)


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
    found = losses(metric, ours, theirs.sample(frac=1, random_state=0), reported)
    np.testing.assert_array_equal(found, losses(metric, ours, theirs, reported))
    assert (compare(*found, 0).is_clear, compare(*found[::-1], 0).is_clear) == (True, False)


@pytest.mark.parametrize(("metric", "expected"), [("loss", [1, 3]), ("psnr", [-1, -3])])
def test_a_rows_own_score_is_turned_so_that_lower_is_better(metric, expected):
    ours, _ = losses(metric, {metric: [1, 3]}, {metric: [2, 2]}, [2.0, 2.0])
    assert ours.tolist() == expected


@pytest.mark.parametrize(
    ("ours", "words"),
    [
        ({"id": [1], "mae": [1]}, "it has 1 row, and the champion's 2"),
        ({"id": [1, 3], "mae": [1, 1]}, "its 'id' column is not that of the champion"),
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
        losses("mae", ours, theirs, [1.0, 1.0])
    assert "secret" not in str(raised.value).replace(str(Path.cwd()), "")


def test_rows_in_another_order_are_compared_once_they_have_ids():
    ours, theirs = (
        {"target": [5, 4], "prediction": [4, 5]},
        {"target": [4, 5], "prediction": [5, 4]},
    )
    column = found(r"give each an '(\w+)'", refusal(losses, "mae", ours, theirs, [1.0, 1.0]))[1]
    paired, _ = losses("mae", ours | {column: [2, 1]}, theirs | {column: [1, 2]}, [1.0, 1.0])
    assert paired.tolist() == [1, 1]
