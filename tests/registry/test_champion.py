"""A challenger against the champion, on real trainings."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import stepwell
from stepwell.data.shards import Shards
from stepwell.registry.evaluation.shared_rows import shared_rows
from stepwell.registry.versions import Versions
from stepwell.storage import open_store
from support import ROOT, TINY, houses, last_run, pictures, run_command, save

WEAK = {"train.epochs": 1, "train.params": {"width": 8, "depth": 1, "lr": 1e-4}}
STRONG = {"train.epochs": 25, "train.params": {"width": 32, "depth": 1, "lr": 0.02}}


def train(frame, settings=(), target="price"):
    chosen = TINY | {"name": "m"} | dict(settings)
    return stepwell.run(save(frame), target=target, trials=0, set=chosen, quiet=True)


def champion():
    return Versions(open_store(".stepwell"), "m").champion_record()


def test_only_a_clearly_better_challenger_is_promoted():
    table = houses(600)
    train(table, WEAK)
    equal = train(table, WEAK)
    assert not equal["model"]["promoted"]
    assert equal["comparison"]["test"] == equal["test"]
    better = train(table, STRONG)
    assert better["model"]["promoted"]
    assert "by more than luck" in better["model"]["reason"]
    low, high = better["test_intervals"]["rmse"]
    assert low < better["test"]["rmse"] < high < better["comparison"]["test"]["rmse"]
    worse = train(table, WEAK | {"register.promote": "not-worse"})
    assert not worse["model"]["promoted"]
    assert worse["comparison"]["by_row"]["is_behind"]
    assert [each["champion"] for each in stepwell.models()] == [False, False, True, False]

    stepwell.promote("m", pin=True)
    pinned = train(table, STRONG | {"register.promote": "not-worse"})["model"]
    assert (pinned["promoted"], pinned["reason"][:14]) == (False, "m@3 is pinned,")
    stepwell.promote("m", pin=False)
    assert train(table, STRONG | {"register.promote": "not-worse"})["model"]["promoted"]


def learnt_rows(run):
    splits = (run.manifest.splits[name] for name in ("train", "validation"))
    return {int(row) for split in splits for row in Shards(run.store, split).source_rows}


@pytest.mark.filterwarnings("ignore::stepwell.DataWarning")
@pytest.mark.parametrize(
    ("settings", "change", "leaks"),
    [
        ({}, lambda table: table, False),
        ({"data.split.seed": 5}, lambda table: table, True),
        ({}, lambda table: table.assign(floor=np.arange(len(table)) % 7), True),
        ({}, lambda table: table.assign(sold=table.sold.str.replace("-", "/")), True),
    ],
    ids=["appended", "another seed", "another column", "dates spelt anew"],
)
def test_no_row_that_either_has_learnt_from_is_compared(settings, change, leaks):
    first = houses(400)
    train(first)
    theirs = learnt_rows(last_run())
    newer = houses(300, seed=1).assign(area=lambda table: 2 * table.area, town="Oslo")
    table = change(pd.concat([first, newer], ignore_index=True))
    summary = train(table, settings | {"register.promote": "never"})

    shared = shared_rows(run := last_run(), champion())
    compared = shared.test.source_rows[shared.positions]
    assert {*compared} == {*shared.test.source_rows} - theirs - learnt_rows(run)
    assert bool(summary["comparison"]["left_out"]) == leaks
    assert summary["comparison"]["by_row"]["rows"] == len(compared) > 30
    # Each reads the rows through its own transform, as it would in use.
    rows = table.iloc[compared]
    scores = (summary["comparison"]["test"], summary["comparison"]["ours"] or summary["test"])
    for model, scored in zip(("m@1", "m@2"), scores, strict=True):
        errors = stepwell.load(model).predict(rows) - rows.price
        assert scored["mae"] == pytest.approx(errors.abs().mean(), rel=1e-5)


def test_other_columns_or_classes_leave_the_champion_and_say_why():
    table = houses(300)
    train(table, target="town")
    changes = {
        "the champion needs the columns 'age'": table.drop(columns="age"),
        "the champion cannot read the columns 'age'": table.assign(age=table.age.map("~{}".format)),
        "their classes differ, in 'Basel', 'Zürich'": table.replace("Zürich", "Basel"),
    }
    for reason, changed in changes.items():
        summary = train(changed, target="town")
        assert (summary["status"], summary["model"]["promoted"]) == ("succeeded", False)
        assert reason in summary["model"]["reason"]
        assert "incomparable" in [each["code"] for each in summary["findings"]]


def test_a_champion_that_came_after_evaluate_is_compared_too(monkeypatch):
    table = houses(600)
    train(table, WEAK)
    settings = TINY | {"name": "m", "train.epochs": 6, "train.params": STRONG["train.params"]}
    waiting = stepwell.run("table.csv", target="price", trials=0, set=settings, until="evaluate")
    assert waiting["comparison"]["by_row"]["is_clear"]
    assert train(table, STRONG)["model"]["promoted"]
    ended = stepwell.resume(waiting["run"], quiet=True)
    assert (ended["comparison"]["version"], ended["model"]["promoted"]) == (2, False)


def test_a_champion_of_another_image_size_sees_its_own_size():
    folder = pictures("pictures", each=40)
    settings = {"name": "m", "train.epochs": 1, "register.export": [], "train.resources.gpu": 0}
    first = stepwell.run(folder, trials=0, set=settings | {"data.image_size": 12}, quiet=True)
    second = stepwell.run(folder, trials=0, set=settings | {"data.image_size": 8}, quiet=True)
    assert second["comparison"]["test"] == pytest.approx(first["test"])


SCORE = """
    import os, h5py, json, glob, numpy as np
    [file] = glob.glob(os.environ["TEST_DIR"] + "/*.h5")
    print("loss=" + str(float(np.abs(h5py.File(file)["x"][:, 0]).mean())))
    json.dump(h5py.File(file)["row"][:].tolist(), open(os.environ["RESULT_DIR"] + "/rows", "w"))
"""


def test_a_command_scores_the_champion_on_shards_in_its_own_scale():
    def run(table, **more):
        settings = {"data.source": str(save(table)), "data.target": "price", "data.format": "table"}
        settings |= {"evaluate.command": "python score.py"} | more
        return run_command("echo loss=1; touch $RESULT_DIR/model/weights", settings, score=SCORE)

    first = houses(400)
    run(first)
    theirs = learnt_rows(last_run())
    grown = pd.concat([first, houses(400, 1).assign(area=lambda table: 9 * table.area)])
    comparison = run(grown, **{"data.split.seed": 3})["comparison"]
    rows = {
        each.label: json.loads(each.store.read(f"{each.result_key}/rows"))
        for each in last_run().trials.scorings()
    }
    assert rows["test-v1"] == rows["test-baseline-v1"] == sorted({*rows["test-baseline"]} - theirs)
    assert comparison["test"]["loss"] > 1.5 * comparison["ours"]["loss"]


REGISTER = """
import sys
from stepwell.registry.versions import Versions
from stepwell.storage import open_store
from registry.test_registry import submit
versions = Versions(open_store(sys.argv[1]), "m")
versions.numbers()
print(flush=True)
sys.stdin.read()
print(submit(versions, f"run{sys.argv[2]}", float(sys.argv[2]))[0])
"""


def test_eight_processes_get_eight_versions_on_minio(s3):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT / "tests"}
    racers = [
        subprocess.Popen([sys.executable, "-c", REGISTER, s3.bucket, str(score)], **pipes)
        for score in range(8)
    ]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    numbers = []
    for racer in racers:
        with racer:
            numbers.append(int(racer.stdout.read()))
    assert sorted(numbers) == list(range(1, 9))
    assert Versions(open_store(s3.bucket), "m").champion_record().test == {"r2": 7}
