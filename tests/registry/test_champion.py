"""A challenger against the champion, on real trainings."""

import contextlib
import json
import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import stepwell
from stepwell.data.shards import Shards
from stepwell.registry.evaluation.shared_rows import shared_rows
from stepwell.registry.versions import Versions
from stepwell.storage import open_store
from support import TINY, houses, last_run, pictures, run_command, save

WEAK = {"train.epochs": 1, "train.params": {"width": 8, "depth": 1, "lr": 1e-4}}
STRONG = {"train.epochs": 6, "train.params": {"width": 16, "depth": 1, "lr": 0.02}}


@pytest.fixture(scope="module", autouse=True)
def no_boosting_baseline():
    """It takes longer than these trainings, and has no say in who is champion."""
    with mock.patch("stepwell.training.boosting.MAX_OUTPUTS", 0):
        yield


@pytest.fixture(scope="module")
def first_store(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("first")):
        train(houses(400), WEAK)
    return folder / ".stepwell"


@pytest.fixture
def first(first_store):
    """The table of m@1, a weak champion that is now in this test's store."""
    shutil.copytree(first_store, ".stepwell")
    return houses(400)


def train(frame, settings=(), target="price"):
    chosen = TINY | {"name": "m"} | dict(settings)
    return stepwell.run(save(frame), target=target, trials=0, set=chosen, quiet=True)


def champion():
    return Versions(open_store(".stepwell"), "m").champion_record()


def test_only_a_clearly_better_challenger_is_promoted(first):
    equal = train(first, WEAK)
    assert not equal["model"]["promoted"]
    assert equal["comparison"]["test"] == equal["test"]
    better = train(first, STRONG)
    assert better["model"]["promoted"]
    assert "by more than luck" in better["model"]["reason"]
    low, high = better["test_intervals"]["rmse"]
    assert low < better["test"]["rmse"] < high < better["comparison"]["test"]["rmse"]
    worse = train(first, WEAK | {"register.promote": "not-worse"})
    assert not worse["model"]["promoted"]
    assert worse["comparison"]["by_row"]["is_behind"]
    assert [each["champion"] for each in stepwell.models()] == [False, False, True, False]

    stepwell.promote("m", pin=True)
    pinned = train(first, STRONG | {"register.promote": "not-worse"})["model"]
    assert (pinned["promoted"], pinned["reason"][:14]) == (False, "m@3 is pinned,")
    stepwell.promote("m", pin=False)
    assert train(first, STRONG | {"register.promote": "not-worse"})["model"]["promoted"]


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
        ({}, lambda table: table.assign(sold=table.sold.str.replace("-", "/")), False),
        ({}, lambda table: table.assign(age=table.age.where(table.index % 3 > 0, 99.5)), True),
        ({}, lambda table: table.assign(house_id=table.house_id.str.lower()), True),
    ],
    ids=["appended", "another seed", "another column", "dates spelt anew", "edited", "renamed"],
)
def test_no_row_that_either_has_learned_from_is_compared(first, settings, change, leaks):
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


@pytest.mark.filterwarnings("ignore::stepwell.DataWarning")
def test_without_the_champions_shards_no_row_that_may_be_an_edit_is_compared(first):
    run = last_run()
    theirs = learnt_rows(run)
    for shard in run.manifest.shards:
        run.store.path(shard.key).unlink()
    train(first.assign(area=first.area + (first.index % 2)), {"register.promote": "never"})
    shared = shared_rows(last_run(), champion())
    compared = {*shared.test.source_rows[shared.positions]}
    assert compared == {row for row in shared.test.source_rows if row % 2 == 0} - theirs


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


def test_a_champion_that_came_after_evaluate_is_compared_too(first):
    settings = TINY | {"name": "m", "train.epochs": 1, "train.params": STRONG["train.params"]}
    waiting = stepwell.run(save(first), target="price", trials=0, set=settings, until="evaluate")
    assert waiting["comparison"]["by_row"]["is_clear"]
    assert train(first, STRONG)["model"]["promoted"]
    ended = stepwell.resume(waiting["run"], quiet=True)
    assert (ended["comparison"]["version"], ended["model"]["promoted"]) == (2, False)


def test_a_champion_of_another_image_size_sees_its_own_size():
    folder = pictures("pictures", each=40)
    settings = TINY | {"name": "m", "train.epochs": 1}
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
        return run_command("echo loss=1; echo 1 >$RESULT_DIR/model/weights", settings, score=SCORE)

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
