"""The four ways to report metrics."""

import json
import math
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.summary import Writer

import stepwell
from stepwell.runner.metrics import ALL_SOURCES, Metrics
from stepwell.runner.metrics.curve import MAX_POINTS, Curve
from stepwell.storage.records.trial import Point
from support import write


def reader(name="loss", pattern=None, earlier=()):
    folders = {"result": Path("result"), "logs": Path("logs"), "work": Path("work")}
    space = SimpleNamespace(metric=name, pattern=pattern, reports=Path("logged"), **folders)
    return Metrics(space, ALL_SOURCES, earlier)


def write_list(text):
    write({"result/val_dict_list.json": text})


def heard(output, **options):
    metrics = reader(**options)
    metrics.feed(output)
    metrics.finish(output)
    return metrics


def steps(metrics):
    return {point.step: point.metrics[metrics.name] for point in metrics.curve.points()}


def board(folder, values):
    writer = Writer(f"logs/{folder}")
    for step, value in enumerate(values, start=1):
        writer.add_scalar("loss", value, step)
    writer.close()


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("loss=0.5", 0.5),
        ("Epoch 3/10 - loss: -1.5e-07, acc: 0.9", -1.5e-7),
        ("train_loss=9 loss = .25 val/loss=8 top.loss=7", 0.25),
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
        ("Test loss: 0.5  Train loss: 0.1", 0.5),
        ("Train loss: 0.1", 0.1),
    ],
)
def test_a_printed_value_is_read(line, value):
    assert heard(b"\xff\xfe\n" + line.encode()).curve.value == value


@pytest.mark.parametrize(
    "line",
    ["val_loss=1", "losses=1", "loss: 98/100", "loss=12:30", "loss=0,5", "loss=3rd", "loss: info"],
)
def test_what_only_looks_like_the_metric_is_not(line):
    assert heard(line.encode()).curve.reports == 0


@pytest.mark.parametrize("word", ["nan", "NaN", "-inf", "Infinity", "1e999"])
def test_a_value_that_is_not_finite_hides_no_earlier_one(word):
    curve = heard(f"loss=1\nloss={word}\n".encode()).curve
    assert (curve.values(), curve.value) == ([1, None], None)


@given(st.lists(st.integers(1, 40), min_size=1))
def test_it_does_not_matter_where_the_output_is_cut(sizes):
    output, metrics = b"".join(b"epoch %d: loss=0.%d5\n" % (n, n) for n in range(9)), reader()
    for size in [*sizes, len(output)]:
        metrics.feed(output[:size])
        output = output[size:]
    assert steps(metrics) == {n: float(f"0.{n}5") for n in range(9)}


def test_a_name_may_have_a_space_and_others_may_stand_on_their_own_lines():
    metrics = heard(b"train loss: 2\nval loss: 1\nf1=0.5\n", name="val loss")
    assert (metrics.curve.value, metrics.curve.latest["f1"]) == (1, 0.5)


@pytest.mark.parametrize("pattern", [r"scored (\S+) now", r"(\w+) scored (\S+)"])
def test_a_pattern_replaces_the_usual_forms(pattern):
    assert steps(heard(b"loss scored 3 now\nloss scored x now\nloss=1\n", pattern=pattern)) == {
        1: 3
    }


def test_the_first_way_that_has_the_metric_wins(monkeypatch):
    def value():
        return heard(b"loss=5\n").curve.value

    monkeypatch.setenv("STEPWELL_REPORTS", "logged")
    stepwell.log(1, other=9)
    write_list('[{"steps": 1, "other": 9}]')
    found = [value()]
    board("train/today", [4.0])
    found.append(value())
    board("val/today", [9.0, 3.0])
    found.append(value())
    write_list(json.dumps([{"steps": 7, "loss": "2", "note": "x"}]))
    found.append(value())
    stepwell.log(1, loss=1)
    assert [*found, value()] == [5, 4, 3, 2, 1]


def test_files_are_followed_as_they_grow():
    board("whole", [3.0, 2.0, 1.0])
    [file] = Path("logs/whole").iterdir()
    content, metrics, seen = file.read_bytes(), reader(), set()
    for size in range(len(content) + 1):
        file.write_bytes(content[:size])
        metrics.read()
        seen.add(metrics.curve.value)
    assert (seen, steps(metrics)) == ({None, 3, 2, 1}, {1: 3, 2: 2, 3: 1})


def test_a_missing_metric_is_explained_by_those_that_were_seen():
    write_list('[{"steps": 1, "loss": ')
    explanation = heard(b"val_loss=1\naccuracy: 0.5\n").explain_absence()
    assert "only 'val_loss', 'accuracy' (val_dict_list.json cannot be read" in explanation
    assert explanation.endswith("Did you mean 'val_loss'?")


def test_after_a_restart_the_curve_goes_on_from_the_checkpoint():
    earlier = [Point(step=step, metrics={"loss": 9}) for step in (1, 2, 3, 4)]
    assert steps(heard(b"epoch 3 loss=1\n", earlier=earlier)) == {1: 9, 2: 9, 3: 1}
    assert steps(heard(b"nothing was left to do\n", earlier=earlier))[4] == 9


@pytest.mark.parametrize("count", [1, MAX_POINTS, MAX_POINTS + 1, 20_001])
def test_a_long_curve_is_thinned_evenly_and_keeps_its_last_value(count):
    curve = Curve("loss")
    for step in range(1, count + 1):
        curve.add(None, {"loss": step, f"name{step}": math.pi})
    values = curve.values()
    assert (curve.reports, values[-1]) == (count, count)
    assert min(count, MAX_POINTS // 2) <= len(values) <= MAX_POINTS
    assert len({after - before for before, after in pairwise(values[:-1])}) <= 1
    assert len(curve.latest) <= 100


def test_outside_a_trial_log_prints_and_under_torchrun_only_the_first_process(capsys, monkeypatch):
    stepwell.log(3, loss=0.5)
    monkeypatch.setenv("RANK", "1")
    stepwell.log(4, loss=0.25)
    assert capsys.readouterr().out == "step 3: loss=0.5\n"
