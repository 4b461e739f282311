"""Metrics in files, and the curve that is kept of them."""

import json
import os
import shutil
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest
from tensorboard.summary import Writer

import stepwell
from stepwell.runner.metrics.curve import MAX_POINTS, Series
from stepwell.storage.records.trial import Point
from support import write
from support.metrics import advised, heard, reader, result, steps


def write_list(text):
    write({"result/val_dict_list.json": text})


def board(folder, values):
    writer = Writer(f"logs/{folder}")
    for step, value in enumerate(values, start=1):
        writer.add_scalar("loss", value, step)
    writer.close()


def test_the_first_way_that_has_the_metric_wins(monkeypatch):
    monkeypatch.setenv("STEPWELL_REPORTS", "logged")
    metrics, found = reader(), []
    for add in (
        lambda: write({"work/history.csv": "epoch,loss\n1,6\n"}),
        lambda: metrics.feed(b"loss=5\n"),
        lambda: board("today", [4.0]),
        lambda: board("val/today", [9.0, 3.0]),
        lambda: write_list(json.dumps([{"steps": 7, "loss": "2", "note": "x"}])),
        lambda: stepwell.log(1, loss=1, val_loss=9),
    ):
        add()
        metrics.finish(b"")
        found.append(metrics.curve.value)
    assert found == [6, 5, 4, 3, 2, 1]


def test_a_log_that_agrees_with_the_printed_value_gives_its_digits_and_its_curve():
    log = partial(write, {"work/history.csv": "epoch,loss\n1,0.9\n2,0.51234\n"})
    assert steps(heard("loss=0.51", writing=log)) == {1: 0.9, 2: 0.51234}


@pytest.mark.parametrize(
    ("folders", "value"),
    [
        (["val", "test", "train"], 0),
        (["tb/test", "tb/train"], 0),
        (["version_0", "version_1"], 1),
        (["train"], "metric-ambiguous"),
    ],
)
def test_a_folders_name_qualifies_its_events(folders, value):
    assert result(writing=lambda: [board(n, [at]) for at, n in enumerate(folders)]) == value


def test_of_two_folders_with_the_metric_each_can_be_chosen():
    def writing():
        shutil.rmtree("logs")
        board("teacher/2026-01-02", [1.0])
        board("student/2026-01-02", [2.0])

    lines = heard(writing=writing).outcome().error.splitlines()[1:]
    assert [result(writing=writing, **advised(line)) for line in lines] == [1, 2]


def test_files_are_followed_as_they_grow():
    metrics, seen = reader(), set()
    board("whole", [3.0, 2.0, 1.0])
    [file] = Path("logs/whole").iterdir()
    content = file.read_bytes()
    for size in range(len(content) + 1):
        file.write_bytes(content[:size])
        metrics.read()
        seen.add(metrics.curve.value)
    assert (seen, steps(metrics)) == ({None, 3, 2, 1}, {1: 3, 2: 2, 3: 1})


def test_a_log_may_grow_by_half_lines_or_be_written_anew_with_another_column():
    metrics, seen = reader("val_loss"), []
    wider = "step,a,val_loss\n1,,3\n2,9,\n2,,2"
    for text in ("step,val_loss\n1,3", "step,val_loss\n1,3\n", wider, wider + "5\n"):
        write({"work/metrics.csv": text})
        metrics.read()
        seen.append(metrics.curve.values())
    assert seen == [[], [3], [3], [3, 25]]


def test_logs_that_came_with_the_project_are_not_read():
    board("old", [1.0])
    write({"work/old.csv": "epoch,loss\n1,2\n"})
    assert result() == "metric-missing"
    more = partial(write, {"work/old.csv": "epoch,loss\n1,2\n1,3\n"})
    assert heard(writing=more).curve.values() == [3]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("log.csv", "epoch,phase,loss\n1,val,0.5\n1,train,0.2\n1,test,0.1\n"),
        ("val_log.tsv", "\ufeffEpoch\tloss\r\n1\t0.5\r\n"),
        ("a.json", json.dumps({"loss": 0.5, "cat": {"loss": 0.1}, "predictions": [0.25] * 3000})),
        ("history.json", json.dumps({"loss": [0.3, 0.2], "val_loss": [0.9, 0.5]}, indent=1)),
    ],
    ids=lambda each: each[:12],
)
def test_a_file_of_rows_gives_its_validation_value(name, text):
    assert result(writing=partial(write, {f"work/{name}": text}), file=name) == 0.5


@pytest.mark.parametrize("file", [None, "log.csv"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "above",
    [[], ["Run 3"], ["Results, lab A, May", ""], ["Title,,", "seed,42,", ",,"], ["sep=;", "# a"]],
)
def test_a_table_may_have_titles_and_any_line_ends(above, end, file):
    metrics, text = reader(file=file), ""
    for line in [*above, "epoch,loss", "1,0.9", "2,0.5"]:
        write({"work/log.csv": (text := text + line + end)})
        metrics.read()
    metrics.finish(b"")
    assert (steps(metrics), metrics.outcome().metrics) == ({1: 0.9, 2: 0.5}, {"loss": 0.5})


@pytest.mark.parametrize(
    "text", ["Results\nloss\n0.5\n", "Results\nloss;acc\n0,5;1\n", "loss,acc\nnats,%\n0.5,1\n"]
)
def test_the_header_of_a_table_without_steps_is_found(text):
    assert result(writing=partial(write, {"work/a.csv": text}), file="a.csv") == 0.5


def test_a_pipe_is_not_opened():
    assert result("loss=1", writing=partial(os.mkfifo, "work/pipe.log")) == 1


def test_predictions_are_no_log():
    predictions = partial(write, {"result/predictions.csv": "id,loss\n1,2\n"})
    assert result(writing=predictions) == "metric-missing"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "work/out/metrics.json",
            '{\n "train": {\n  "loss": 9\n },\n "val": {\n  "loss": 2\n }\n}',
        ),
        ("logs/run.log", "2026-01-02T03:04:05Z INFO {metricName: loss, metricValue: 2}\n"),
        ("result/scores.jsonl", '{"loss": "3", "global_step": "1"}\n{"loss": "2"}'),
    ],
)
def test_a_miss_names_a_file_that_has_the_metric_and_the_setting_that_reads_it(name, text):
    error = heard(writing=partial(write, {name: text})).outcome().error
    Path(name).unlink()
    assert result("loss=7", writing=partial(write, {name: text}), **advised(error)) == 2


@pytest.mark.parametrize("bad", ["// a comment", '{"loss": 5,}', '{"loss": 5'])
def test_a_bad_line_does_not_hide_the_rows_after_it(bad):
    files = {"work/log.jsonl": f'{{"loss": 3}}\n{bad}\n{{"loss": 2}}\n'}
    assert result("", writing=partial(write, files), file="log.jsonl") == 2


def test_a_list_that_cannot_be_read_is_named():
    error = heard("f1=1", writing=partial(write_list, '[{"steps": 1, "loss": ')).outcome().error
    assert "only 'f1' (val_dict_list.json cannot be read" in error


def test_after_a_restart_the_curve_goes_on_from_the_checkpoint():
    earlier = [Point(step=step, metrics={"loss": 9}) for step in (1, 2, 3, 4)]
    assert steps(heard(b"epoch 3 loss=1\n", earlier=earlier)) == {1: 9, 2: 9, 3: 1}
    assert steps(heard(b"nothing was left to do\n", earlier=earlier))[4] == 9


@pytest.mark.parametrize("count", [1, MAX_POINTS, MAX_POINTS + 1, 20_001])
def test_a_long_curve_is_thinned_evenly_and_keeps_its_last_value(count):
    series = Series()
    for step in range(1, count + 1):
        series.add(None, step)
    values = [report.value for report in series]
    assert (series.count, values[-1], series.best["minimize"].value) == (count, count, 1)
    assert min(count, MAX_POINTS // 2) <= len(values) <= MAX_POINTS
    assert len({after - before for before, after in pairwise(values[:-1])}) <= 1


def test_outside_a_trial_log_prints_and_under_torchrun_only_the_first_process(capsys, monkeypatch):
    stepwell.log(3, loss=0.5)
    monkeypatch.setenv("RANK", "1")
    stepwell.log(4, loss=0.25)
    assert capsys.readouterr().out == "step 3: loss=0.5\n"
