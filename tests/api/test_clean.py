"""`stepwell clean` frees what it has shown, and nothing that is in use."""

from pathlib import Path

import pytest

import stepwell
from rig import warm
from rig.servers import until
from stepwell.api.cleaning import removable, remove
from stepwell.storage import open_store
from support import COMMAND, cli, command_spec, houses, save
from support.advice import finding, found

TRAIN = "echo state > $CHECKPOINT_DIR/state; echo w > $RESULT_DIR/model/w; echo loss=1"


def project(seed, command=TRAIN, **settings):
    data = {"source": str(save(houses(seed=seed))), "target": "price", "format": "table"}
    return command_spec(command, {"data": data, **settings})


def train(seed, command=TRAIN, **settings):
    return stepwell.run(project(seed, command, **settings), quiet=True)


def files(store=".stepwell"):
    return {
        entry.key: entry.size
        for top in ("runs", "datasets", "models")
        for entry in open_store(store).entries(top)
    }


def with_shards(store=".stepwell"):
    return {key.split("/")[1] for key in files(store) if key.endswith(".h5")}


def test_it_shows_first_and_then_frees_what_it_has_shown(bucket):
    champion, unused, newest = (train(seed, store=bucket) for seed in range(3))
    before = files(bucket)
    shown = cli("clean", "--store", bucket).stdout
    assert unused["data"]["dataset"] in shown
    assert "Nothing was removed" in shown
    planned = stepwell.clean(store=bucket)
    assert files(bucket) == before

    assert stepwell.clean(yes=True, store=bucket) == planned | {"removed": True}
    gone = before.keys() - files(bucket).keys()
    assert sum(before[key] for key in gone) == planned["bytes"]
    assert {key.split("/")[0] for key in gone} == {"datasets"}
    assert with_shards(bucket) == {each["data"]["dataset"] for each in (champion, newest)}
    assert stepwell.status(unused["run"], store=bucket) == unused
    assert stepwell.report(unused["run"], store=bucket).exists()
    assert train(1, store=bucket)["data"]["reused"] is False


def test_a_run_that_could_be_resumed_is_spared_unless_all_is_asked():
    train(0)
    paused = stepwell.run(project(1), until="train", quiet=True)
    train(2)
    stepwell.clean(yes=True)
    assert paused["data"]["dataset"] in with_shards()
    assert paused["run"] in {key.split("/")[1] for key in files() if "/checkpoints/" in key}
    assert cli("clean", "--all", "--yes").returncode == 0
    assert not with_shards()
    assert not [key for key in files() if "/checkpoints/" in key]


def holders(run, part):
    """The trials that still have their result, or their checkpoints."""
    keys = (key for key in files() if key.startswith(f"runs/{run['run']}/") and f"/{part}/" in key)
    return {key.split("/")[3] for key in keys}


def test_it_frees_the_results_of_trials_that_lost_and_nothing_that_is_still_needed():
    command = """
        cat $CHECKPOINT_DIR/x || true; echo from{x} > $CHECKPOINT_DIR/x
        echo {x} | tee $RESULT_DIR/model/x $RESULT_DIR/plot $LOG_DIR/notes; echo loss={x}
    """
    settings = {"tune": {"metric": "loss", "algorithm": "grid", "space": {"x": [1, 2, 3, 4]}}}
    settings |= {"train.params.x": 9, "evaluate.command": "echo loss=$(cat $MODEL_DIR/x)"}
    run = stepwell.run(command_spec(command, settings), quiet=True)
    label = {trial["params"]["x"]: str(trial["id"]) for trial in run["trials"]}
    stepwell.rerun(from_checkpoint=True, trial=label[3], until="train", quiet=True)
    planned = stepwell.clean(yes=True)
    assert [each["kind"] for each in planned["items"]] == ["checkpoints", "results"]
    assert holders(run, "result") == holders(run, "checkpoints") == {label[1], label[3]}
    assert len(holders(run, "logs")) == 5
    rerun = run["confirm_command"].replace("resume", "rerun")
    assert stepwell.status(run["run"]) == run | {"confirm_command": rerun}
    assert stepwell.report(run["run"]).exists()

    stepwell.rerun(run["run"], from_checkpoint=True, until="train", quiet=True)
    assert "from1" in stepwell.logs(trial="baseline")
    with pytest.raises(stepwell.InputError, match="no checkpoint"):
        stepwell.rerun(run["run"], from_checkpoint=True, trial=label[2])
    stepwell.clean(yes=True, all=True)
    assert (holders(run, "result"), holders(run, "checkpoints")) == ({label[1]}, set())
    again = {"evaluate.command": "echo loss=1$(cat $MODEL_DIR/x)"}
    assert stepwell.resume(run["run"], set=again, quiet=True)["test"] == {"loss": 11}


def test_it_frees_an_outdated_baseline_but_not_the_one_that_counts():
    stepwell.run(command_spec(TRAIN), until="train", quiet=True)
    run = stepwell.resume(set={"train.command": f"true; {TRAIN}"}, quiet=True)
    stepwell.clean(yes=True)
    assert holders(run, "result") == holders(run, "checkpoints") == {"1"}  # of baselines/1


def test_a_run_whose_starting_point_is_gone_can_start_afresh():
    stepwell.run(command_spec(TRAIN), quiet=True)
    stepwell.rerun(from_checkpoint=True, quiet=True)
    stepwell.clean(yes=True, all=True)
    message = finding(stepwell.rerun(quiet=True), "cannot-start")
    assert "Check train.command" not in message
    advised = found(r"clean has removed it\. To start afresh: (--set) ([\w.]+=\w+)", message)
    assert cli("resume", *advised.groups()).returncode == 0


def test_a_live_run_keeps_all_it_has_even_if_it_began_after_the_listing():
    dataset, flag = train(0)["data"]["dataset"], Path("flag").resolve()
    agreed = removable(store := open_store(".stepwell"), everything=True)
    assert f"dataset {dataset}" in [each.of for each in agreed]
    waiting = project(0, f"{TRAIN}; until [ -e {flag} ]; do sleep 0.05; done")
    with warm.Popen([*COMMAND, "run", waiting]) as live:
        try:
            until(lambda: sum(key.endswith("checkpoint.json") for key in files()) == 2)
            assert [each.kind for each in remove(store, agreed, True)] == ["checkpoints"]
            assert stepwell.clean(yes=True, all=True)["items"] == []
        finally:
            flag.touch()
    assert (live.returncode, with_shards()) == (0, {dataset})
