"""Which printed number is the metric."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell.runner.metrics import printed
from stepwell.storage.records.trial import SeriesName
from support import run_command
from support.metrics import advised, heard, reader, result, steps

KERAS = "6/6 - 0s - 6ms/step - accuracy: 0.9 - loss: 0.1 - val_accuracy: 0.5 - val_loss: 0.7"
MNIST = (
    "Train Epoch: 1 [0/60000 (0%)]\tLoss: 2.3\nTest set: Average loss: 0.1, Accuracy: 97/100 (97%)"
)
KATIB = "2026-01-02T03:04:05Z INFO     {metricName: acc, metricValue: 0.1};{metricName: loss, metricValue: 0.5}"  # noqa: E501
BOOSTING = "[7]\tvalidation_0-logloss:0.1\tvalidation_1-logloss:0.5"


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("loss=0.5", 0.5),
        ("Epoch 3/10 - loss: -1.5e-07, acc: 0.9", -1.5e-7),
        ("train_loss=9 loss = .25 top.loss=7", 0.25),
        ('{"loss": 2, "epoch": 1}', 2),
        ("{'loss': np.float64(0.125)}", 0.125),
        ("loss: tensor(0.75, grad_fn=<Mean>)", 0.75),
        ("The final loss: 1,234.5.", 1234.5),
        ("loss=1,acc=2", 1),
        ("loss: 93%", 93),
        ("\x1b[1mloss\x1b[0m: \x1b[32m0.5\x1b[0m", 0.5),
        (" 10%|█| [loss=3]\r 20%|██| [loss=2]\r", 2),
        ("loss=0\r\n", 0),
        ("loss=3.e-05", 3e-5),
        ("loss: tensor([0.25])", 0.25),
        ("loss: 0.5, best loss: 0.1", 0.5),
        ("loss 0.5", 0.5),
        ("step 10 loss 2 lr 0.1", 2),
        ("The loss was 0.5.", 0.5),
        ("loss -> 0.5", 0.5),
        ("loss - 0.5", 0.5),
        ("loss=\N{MINUS SIGN}0.5", -0.5),
        ("Loss after epoch 3: 0.5", 0.5),
        ("│   loss   │   0.5   │", 0.5),
        ("INFO:train:loss=0.5", 0.5),
        ("[2026-01-02 03:04:05,678][train][INFO] - loss: 0.5", 0.5),
        ("Training finished. Loss: 0.5", 0.5),
        ("Training...\nloss=1\nloss=0.5", 0.5),
        ("train samples: 100, test samples: 20, loss: 0.5", 0.5),
        ('{"metric": "loss", "value": 0.5}', 0.5),
        ('{"global_step": "1", "loss": "0.5", "timestamp": 1798622222.6, "trial": "0"}', 0.5),
    ],
)
def test_a_printed_value_is_read(line, value):
    assert result(b"\xff\xfe\n" + line.encode()) == value


@pytest.mark.parametrize(
    "line",
    [
        *("losses=1", "aux_loss=1", "loss_weight: 0.5", "loss scale: 1024", "loss: 98/100"),
        *("loss=12:30", "loss=0,5", "loss=3rd", "loss: info", "Target loss: 0.01"),
        *("loss improved from 0.8 to 0.7", "Epochs without a lower loss: 3"),
        *("Will log the loss 10 times", "loss 3 epochs in a row", "loss at epoch 3"),
        *("Stopping when loss 0.01", "Resumed from a checkpoint with loss 0.01"),
        *("loss: 500 samples", "loss: 100%|██| 10/10", "runs/lr=0.1,loss=0.3/x", "a loss=0.4.pt"),
        *("a.py:3: UserWarning: slow\n  loss = 0.1 * aux", '  File "a.py", line 3\n    loss = 0'),
        *("Monitoring loss, patience=5", "loss 0.01 is the aim", "saved to loss-0.5.pt"),
    ],
)
def test_what_only_mentions_the_metric_is_no_value(line):
    assert result(line) == "metric-missing"


@pytest.mark.parametrize(
    ("metric", "output"),
    [
        ("accuracy", "Validation accuracy: 0.5\nTraining accuracy: 0.99"),
        ("accuracy", "Train acc 0.99 | Val acc 0.5\nTest acc 0.7"),
        ("accuracy", "Accuracy (val): 0.5\nAccuracy (train): 0.99"),
        ("accuracy", "Accuracy on the validation set: 0.5\nAccuracy on the test set: 0.9"),
        ("accuracy", "[valid] loss=1 accuracy=0.5\n[train] loss=1 accuracy=0.9"),
        ("accuracy", "Val loss: 1, acc: 0.5 | Train loss: 1, acc: 0.9"),
        ("accuracy", "val Loss: 1.0 Acc: 0.5\ntrain Loss: 1.0 Acc: 0.9\nBest val Acc: 0.7"),
        ("accuracy", "Validation results:\n  accuracy: 0.5\nTest results:\n  accuracy: 0.9"),
        ("accuracy", "=== Validation ===\naccuracy: 0.5\nepoch 2 accuracy: 0.9"),
        ("accuracy", "{'val': {'loss': 1, 'accuracy': 0.5}, 'train': {'accuracy': 0.9}}"),
        ("accuracy", "epoch=1 phase=val accuracy=0.5\nepoch=1 phase=train accuracy=0.9"),
        ("accuracy", '{"accuracy": 0.5, "split": "val"}\n{"accuracy": 0.9, "split": "train"}'),
        ("accuracy", "accuracy: 0.5\nTraining accuracy: 0.99"),
        ("accuracy", "Accuracy: 0.5\nAccuracy for class 3: 0.9\nTop-5 accuracy: 0.9"),
        ("accuracy", "Fold 1 accuracy: 0.1\nFold 2 accuracy: 0.9\nMean accuracy: 0.5"),
        ("accuracy", "Accuracy of the network on the 10000 test images: 0.5"),
        ("accuracy", "Accuracy: 48/96"),
        ("accuracy", "    accuracy                           0.5       100"),
        ("accuracy", "Valid. accuracy: 0.5\nTrain. accuracy: 0.9"),
        ("accuracy", "acc 0.5 (val), acc 0.9 (train)"),
        ("accuracy", "accuracy: val=0.5 train=0.9"),
        ("accuracy", "Val set: 100 images, accuracy: 0.5\nTest set: 100 images, accuracy: 0.9"),
        ("accuracy", "Training accuracy: 0.99\nAccuracy: 0.5\nTest accuracy: 0.7"),
        ("accuracy", "Cross-validation accuracy: 0.5 ± 0.03\naccuracy: 0.99"),
        ("accuracy", "Accuracy: 48 out of 96"),
        ("test_accuracy", "Test Error:\n Accuracy: 0.5, Avg loss: 2.1"),
        ("test_loss", "Test: [1/196]\tLoss 0.5 (1.0)\nEpoch: [0][1/5]\tLoss 6.9 (6.9)"),
        ("reward", "Episode 10\tLast reward: 20.00\tAverage reward: 0.5"),
        ("r2", "R^2: 0.5"),
        ("val_loss", "val_loss=2.3\n\r 50%|█ | 1/2 [00:01<00:01, 1.0it/s]Epoch 1 val_loss=0.5"),
        ("val_loss", "Epoch 0 val_loss=2.3\nEpoch 1 batch 500 val_loss=0.5"),
        ("val_acc", "Epoch 1 val_acc=0.1\nNew best! Epoch 2 val_acc=0.5"),
        ("val_loss", "Epoch 5 val_loss: 1\nEpoch 6 [BEST] val_loss: 0.5"),
        ("val_loss", "Epoch 5 val_loss: 0.5\nBest epoch 3, val_loss: 0.1"),
        ("val_loss", "val_loss=1\nval_loss=0.5 WARNING: overfitting"),
        ("val_acc", "val_acc: 0.5\nval_acc 0.4 -> 0.5, saving"),
        (
            "accuracy",
            "Validation results:\n---\naccuracy: 0.5\nTraining results:\n---\naccuracy: 1",
        ),
        ("accuracy", "Validation:\nMatrix:\n[[1 2]\n [3 4]]\naccuracy: 0.5\nTest:\naccuracy: 1"),
        (
            "accuracy",
            "Val set performance\n- Accuracy: 0.5\nTraining set performance\n- Accuracy: 1",
        ),
        ("val_loss", "val_loss=0.5 train_eval_loss=0.1"),
        ("val_acc", "val_acc: 0.5\nval_acc: 0.9 (EMA)\nval_acc: 0.1 (random guess)"),
        ("val_acc", "val_acc: 0.1\nval_acc: 0.5 (new best)"),
        ("val_acc", "val_acc: 0.5 (EMA)"),
        ("accuracy", "accuracy: 0.5\nTop-5: accuracy=0.9\n[Majority-class] accuracy: 0.1"),
        ("accuracy", "Held-out: accuracy=0.5\nIn-sample: accuracy=0.9"),
        ("loss", "[rank0] train.py:12 my-project - loss: 0.5"),
        ("accuracy", "Held-out accuracy: 0.5\nAccuracy: 0.99"),
        ("loss", "vloss=0.5 loss=0.1"),
        ("loss", "  batch 1000 loss: 0.3\nLOSS train 0.3 valid 0.5"),
        ("loss", "Epoch 1 Loss: train 0.1, val 0.5 | Acc: train 0.9, val 0.8"),
        ("loss", "Loss after mini-batch   500: 0.5"),
        ("accuracy", "Accuracy for seed 3: 0.5"),
        ("accuracy", "Model accuracy score with 10 trees : 0.1\naccuracy: 0.5"),
        ("accuracy", '{"accuracy": 0.5, "per_class": {"cat": {"accuracy": 0.3}}}'),
        ("val_loss", "epoch=1|val_acc=50.0%|val_loss=0.5"),
        ("latency", "latency: 0.5 ms"),
        ("rmse", "target: price, rmse: 0.5"),
        ("f1", "[train] epoch=1 val_loss=0.3 f1=0.5"),
        ("val_loss", "val_loss=0.5 epoch" + " " * 8000 + "x"),
        ("accuracy", KERAS),
        ("top1_accuracy", "Top 1 accuracy: 0.5, Top 5 accuracy: 0.9"),
        ("acc@1", " * Acc@1 0.5 Acc@5 0.9"),
        ("loss", f"Train Epoch: 1 [0/60 (0%)]\tloss=2.2\n{KATIB}\nloss=2.2"),
        ("loss", "{'loss': '1', 'epoch': '0.5'}\n{'eval_loss': '0.5'}\n{'train_loss': '2'}"),
        ("val_loss", "Val Loss: 0.5"),
        ("val_loss", "epoch 1 train_loss 0.1 val_loss 0.5"),
        ("val_loss", "VALLOSS=0.5"),
        ("val_loss", "Loss/validation: 0.5"),
        ("val_loss", "val_loss=0.5 eval_loss=1"),
        ("val_loss", "val_loss=0.5\nBest epoch: 3, val_loss: 0.1\nbest_val_loss=0.1"),
        ("val_loss", "val_loss=0.5\nLoaded the checkpoint (val_loss=0.1)"),
        ("val_loss", "Epoch 1: val_loss=1\nEpoch 2 (improved): val_loss=0.5"),
        ("val_loss", "val_loss=1\nFinal val_loss: 0.5"),
        ("val_loss", "val_loss=0.5\nEpoch 2: 50%|█| 1/2 [00:01<00:01, 1.0it/s, val_loss=1]"),
        ("Val Loss", "train loss: 2\nval_loss: 0.5"),
        ("final_loss", "Final loss: 0.5\nloss: 1"),
        ("f1_score", "F1 score: 0.5"),
        ("f1", "F1-score: 0.5"),
        ("score", "Score: 0.5\nBest score: 1"),
        ("mAP", "map=0.5"),
        ("точность", "Точность: 0.5"),
        ("validation_1-logloss", BOOSTING),
        ("logloss", "[3]\ttraining's binary_logloss: 0.1\tvalid_1's binary_logloss: 0.5"),
        ("test-rmse", "[1]\ttrain-rmse:0.2+0.01\ttest-rmse:0.5+0.03"),
    ],
)
def test_the_metric_picks_one_series(metric, output):
    assert result(output, metric) == 0.5


@pytest.mark.parametrize(
    "other", ["Holdout", "Held-out", "CV", "OOB", "Out-Of-Sample", "out_of_fold"]
)
def test_another_kind_of_validation_is_a_series_of_its_own(other):
    own = f"{other} accuracy: 0.7\n"
    both = f"Validation accuracy: 0.5\n{own}"
    assert result(both, "accuracy") == "metric-ambiguous"
    assert (result(both, "val_accuracy"), result(both, f"{other} accuracy")) == (0.5, 0.7)
    assert result(f"{own}Training accuracy: 1", "val_accuracy") == 0.7


@given(st.randoms(use_true_random=False))
def test_validation_wins_in_any_spelling_and_order(rng: random.Random):
    words = {0.5: ("val", "Valid", "validation", "eval", "dev"), 0.9: ("train", "Training")}
    words[0.7] = ("test", "Testing")
    form = rng.choice(["{s} {m}", "{s}_{m}", "{s}/{m}", "{m}/{s}", "{m} ({s})", "[{s}] {m}"])
    name, sign = rng.choice(["acc", "Accuracy", "ACC"]), rng.choice(["=", ": ", " = ", " "])
    pairs = [form.format(s=rng.choice(s), m=name) + sign + str(v) for v, s in words.items()]
    rng.shuffle(pairs)
    output = rng.choice(["", "Epoch 3: "]) + rng.choice(["\n", ", ", " | ", "  "]).join(pairs)
    assert result(output, rng.choice(["accuracy", "val_acc", "Validation Accuracy"])) == 0.5


@pytest.mark.parametrize(
    ("metric", "output", "values"),
    [
        ("accuracy", "Train accuracy: 0.9\nTest accuracy: 0.5", [0.9, 0.5]),
        ("accuracy", "Training accuracy: 0.9", [0.9]),
        ("loss", "Epoch 1 loss: 0.9\nTest loss: 0.5", [0.9, 0.5]),
        ("loss", MNIST, [2.3, 0.1]),
        ("accuracy", "Teacher: accuracy=0.9\nStudent: accuracy=0.5", [0.9, 0.5]),
        ("accuracy", "Top-1 accuracy: 0.5\nTop-5 accuracy: 0.9", [0.5, 0.9]),
        ("accuracy", "accuracy: 0.5\nMean accuracy: 0.9", [0.5, 0.9]),
        ("accuracy", "accuracy: 0.9\nBest val accuracy: 0.5", [0.9, 0.5]),
        ("accuracy", "Train evaluation: acc 0.9\nTest evaluation: acc 0.5", [0.9, 0.5]),
        ("accuracy", "Fold 2 val accuracy: 0.9\nMean accuracy: 0.5", [0.9, 0.5]),
        ("logloss", BOOSTING, [0.1, 0.5]),
    ],
)
def test_an_unclear_choice_lists_the_candidates_each_with_a_setting_that_takes_it(
    metric, output, values
):
    cause, error, _ = heard(output, metric).outcome()
    assert cause == "metric-ambiguous"
    assert all(" ".join(line.split()) in error for line in output.split("\n"))
    settings = [{"metric": metric} | advised(line) for line in error.splitlines()[1:]]
    assert [result(output, **each) for each in settings] == values


@pytest.mark.parametrize(
    ("metric", "output"),
    [
        ("val_loss", "loss=0.5"),
        ("los", "val_loss=0.5"),
        ("error", "epoch 1 train_loss=0.9 val_loss=0.5"),
        ("val_f1", "val_f1_macro: 0.5"),
        ("val_loss", "Epoch 3 [7s] val_loss ~ 0.5 (lr 0.1)"),
        ("val_loss", "Epoch 3: the model got a val_loss around 0.5"),
        ("val_loss", "epoch  train_loss  valid_loss  time\n0  0.9  0.8  00:01\n1  0.7  0.5  00:01"),
        ("val_loss", "0.5"),
        ("accuracy", "Accuracy for k=5: 0.5"),
        ("auc", "Test AUC-ROC: 0.7 Val AUC-ROC: 0.5"),
        ("loss", "loss: train ~ 0.7, val ~ 0.5"),
        ("val_loss", "{'val_loss': [0.9, 0.7, 0.5]}"),
        ("rmse", "RMSE: 0,5"),
        ("loss", "train/val loss: 0.9, 0.5"),
        ("val_loss", "Training loss: 0.9\nTest loss: 0.5"),
        ("accuracy", "0.5 accuracy"),
    ],
)
def test_a_miss_quotes_the_nearest_line_and_gives_a_setting_that_reads_it(metric, output):
    cause, error, _ = heard(f"Loading\n{output}", metric).outcome()
    assert cause == "metric-missing"
    assert " ".join(output.splitlines()[-1].split()) in error
    assert result(output, **{"metric": metric} | advised(error.splitlines()[-1])) == 0.5


def test_a_scoring_takes_the_test_value():
    assert result("Val accuracy: 0.9\nTest accuracy: 0.5", "accuracy", is_scoring=True) == 0.5


def test_a_trial_is_measured_by_the_baselines_series_or_not_at_all():
    pinned = heard("adam val loss: 1\nloss_scale=2").progress["series"]
    assert pinned == SeriesName(name="adam val loss")
    assert result("sgd val loss: 0.5\nloss: 0.1", pinned=pinned) == 0.5
    assert result("loss: 0.1", pinned=pinned) == "metric-missing"
    assert result("loss=0.1", pinned=heard(KATIB).progress["series"]) == "metric-missing"


def test_settings_are_no_metrics():
    config = (
        "seed: 1\nmodel:\n  hidden: 64\n  loss_weight: 0.5\nlatency_ms: 3\noptimizer:\n  lr: 0.1\n"
    )
    output = config + "epoch 1 loss=0.5 depth=2 f1=0.25\nTraining accuracy: 0.75\nseconds: 4\n"
    metrics = heard(output, params=("depth",), required=("latency_ms",)).outcome().metrics
    assert metrics == {
        "loss": 0.5,
        "f1": 0.25,
        "Training accuracy": 0.75,
        "seconds": 4,
        "latency_ms": 3,
    }


def test_each_value_names_its_line():
    origins = heard("epoch 1 loss=1\nepoch 2   loss=0.5\nf1: 0.25\n").progress["origins"]
    assert origins == {"loss": 'the line "epoch 2 loss=0.5"', "f1": 'the line "f1: 0.25"'}


@pytest.mark.parametrize(
    "epochs", [[1, 1, 1, 2, 2, 2], [1, 2, 3, 1, 2, 3]], ids=["within an epoch", "folds"]
)
def test_each_report_is_a_step(epochs):
    output = "".join(f"epoch {epoch} loss={9 - at}\n" for at, epoch in enumerate(epochs))
    assert steps(heard(output)) == {1: 9, 2: 8, 3: 7, 4: 6, 5: 5, 6: 4}


def test_the_best_value_comes_with_the_metrics_of_its_step():
    output = "epoch 1 loss=2 f1=1\nepoch 2 loss=1 f1=2\nepoch 3 loss=nan f1=3\nsize: 7"
    assert heard(output, takes_best=True).outcome() == (1, {"loss": 1, "f1": 2, "size": 7}, 2)
    apart = "epoch 0 loss=2\nf1=1\nepoch 1 loss=1\nf1=2\nepoch 2 loss=3\nf1=3"
    assert heard(apart, takes_best=True).outcome().metrics == {"loss": 1, "f1": 2}


@pytest.mark.parametrize("word", ["nan", "NaN", "-inf", "Infinity", "1e999"])
def test_a_value_that_is_not_finite_hides_no_earlier_one(word):
    metrics = heard(f"loss=1\nloss={word}\n")
    assert (metrics.curve.values(), metrics.outcome().cause) == ([1, None], "diverged")


@given(st.lists(st.integers(1, 40), min_size=1))
def test_it_does_not_matter_where_the_output_is_cut(sizes):
    output, metrics = b"".join(b"epoch %d: loss=0.%d5\r\n" % (n, n) for n in range(9)), reader()
    for size in [*sizes, len(output)]:
        metrics.feed(output[:size])
        metrics.read()
        output = output[size:]
    assert steps(metrics) == {n: float(f"0.{n}5") for n in range(9)}


@pytest.mark.parametrize("pattern", [r"scored (\S+) now", r"(\w+) scored (\S+)"])
def test_a_pattern_replaces_the_usual_forms(pattern):
    output = "loss scored 3 now\nloss scored x now\nloss=1\n"
    assert steps(heard(output, patterns=(pattern,))) == {1: 3}


@pytest.mark.parametrize("end", ["\r", "\n"])
def test_a_flood_of_progress_bars_is_thinned_and_loses_no_other_line(end, monkeypatch):
    monkeypatch.setattr(printed, "_FLOOD", 1000)
    bars = "".join(f"{at % 100}%|██| {at}/9 [1it/s, loss=0.{at}]{end}" for at in range(1, 5000))
    metrics = heard("".join(f"{bars}\nepoch {at} val_loss={at}\n" for at in range(1, 10)))
    assert metrics.curve.values() == list(range(1, 10))


@given(st.text(alphabet=st.sampled_from([*"loss valtrin=:/.,-_()[]{}'\"%|1e\t\n\r"]), max_size=60))
def test_no_output_breaks_the_reader(output):
    outcome = heard(f"loss {output}").outcome()
    assert not isinstance(outcome[1], str) or re.match("it ", outcome[1])


def test_a_spec_may_have_several_patterns():
    patterns = [r"(\w+) is about (\S+)", r"(\w+) ~ (\S+)"]
    summary = run_command("echo 'f1 ~ 2'; echo loss is about 1", {"tune.pattern": patterns})
    assert summary["baseline"]["origins"].keys() == {"loss", "f1"}
