"""Changing a run: by `--set` before its first trial, and by an edit of its spec's file."""

import json
import shlex
from pathlib import Path

import pytest

import stepwell
from stepwell import InputError
from stepwell.spec import load_spec, parse_overrides
from stepwell.storage.runs import create_run
from stepwell.workflow.changes import changed_spec
from stepwell.workflow.resuming import begins_anew, steps_to_redo
from support import TINY, as_flags, cli, cli_json, command_spec, houses, last_run, save, write

SAVE = 'echo {x} > "$RESULT_DIR/model/x"'
SEARCH = {"tune.space": {"x": [1, 2, 3]}, "tune.trials": 1, "tune.ramp": []}


def edit(settings, file="project/stepwell.yaml"):
    keys = json.loads(Path(file).read_text())
    for change in parse_overrides(settings):
        change.apply(keys)
    Path(file).write_text(json.dumps(keys))


def advised(text):
    """The arguments of the last command that a message gives."""
    return shlex.split([line for line in text.splitlines() if line.startswith("  ")][-1])[1:]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run that has its baseline and no trial. No test changes it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("trained"))
        settings = {"tune.space": {"x": [1, 2, 3], "y": [1, 2]}, "train.params": {"y": 1}}
        stepwell.run(command_spec("echo loss={x}", settings), until="train", quiet=True)
        return last_run()


@pytest.mark.parametrize(
    ("change", "first_step"),
    [
        ({"train.command": "echo loss=2"}, "preprocess"),
        ({"train.setup": "true"}, "preprocess"),
        ({"train.env.A": "b"}, "preprocess"),
        ({"train.outputs": ["model.pt"]}, "preprocess"),
        ({"train.params.y": 1.0}, "preprocess"),
        ({"train.code": "."}, "preprocess"),
        ({"train.image": "python:3"}, "preprocess"),
        ({"tune.metric": "error"}, "preprocess"),
        ({"tune.goal": "maximize"}, "preprocess"),
        ({"tune.pattern": "(.*)"}, "preprocess"),
        ({"tune.space.x": [4, 5, 6]}, "preprocess"),
        ({"data.source": "."}, "preprocess"),
        ({"seed": 1}, "preprocess"),
        ({"tune.space.y": [3, 4]}, "train"),
        ({"tune.algorithm": "random"}, "train"),
        ({"tune.ramp": [2]}, "train"),
        ({"name": "other"}, "train"),
        ({"train.command": "echo loss={x}"}, "tune-1"),
        ({"train.timeout": "1h", "tune.trials": 5}, "tune-1"),
    ],
    ids=str,
)
def test_a_change_costs_the_baseline_only_if_that_would_be_another(trained, change, first_step):
    spec = changed_spec(trained, parse_overrides(change))
    assert steps_to_redo(trained, spec)[0] == first_step
    assert begins_anew(trained, spec) == (first_step == "preprocess")


def test_the_defaults_of_a_stored_spec_follow_a_change():
    def changed(keys, change):
        return changed_spec(create_run(load_spec(keys), "local"), parse_overrides(change))

    command = {"train": {"command": "true"}, "tune": {"metric": "loss"}}
    table = {"data": {"source": "a.csv", "target": "y"}}
    assert changed(command, {"tune.space.x": [1, 2]}).trials == 2
    assert changed(command, {"data": table["data"]}).has_shards
    assert changed(table, {"tune.algorithm": "grid"}).points
    own = changed(table, {"train.command": "true", "tune.metric": "loss"})
    assert (own.model, own.space, own.early_stopping) == (None, {}, "none")


def test_a_new_baseline_has_nothing_of_the_old():
    write({"project/.gitignore": "new.sh", "data/n": "10"})
    write({"project/new.sh": 'ls "$CHECKPOINT_DIR"; echo score=$(( $1 + $(cat $DATA_DIR/n) ))'})
    command = 'echo 1 > "$CHECKPOINT_DIR/stale"; echo old; echo loss={x}'
    stepwell.run(command_spec(command, SEARCH), until="train", quiet=True)
    change = {"train.command": f"bash new.sh {{x}}; {SAVE}", "data.source": "data"}
    change |= {"tune.metric": "score", "tune.goal": "maximize", "tune.space.x": [5, 6, 7]}
    summary = stepwell.resume(set=change, quiet=True)
    assert (summary["status"], last_run().objective.goal) == ("succeeded", "maximize")
    assert (summary["baseline"]["params"], summary["baseline"]["value"]) == ({"x": 6}, 16)
    assert stepwell.logs(trial="baseline") == "score=16\n"

    with pytest.raises(InputError, match="once a trial has run") as refusal:
        stepwell.resume(set={"train.command": "echo 'score=1'"})
    assert cli_json(*advised(str(refusal.value)), "--until=train")["baseline"]["value"] == 1


def test_a_baseline_that_was_registered_gives_way_to_a_new_version():
    settings = {"train.params.x": 2, "evaluate.command": "bash test.sh"}
    write({"project/test.sh": "echo loss=$(cat $MODEL_DIR/x)"})
    stepwell.run(command_spec(f"echo loss={{x}}; {SAVE}", settings), quiet=True)
    write({"project/test.sh": "echo loss=$(cat $MODEL_DIR/x)0"})
    summary = stepwell.resume(set={"train.params.x": 1}, quiet=True)
    assert (summary["model"]["version"], summary["test"]) == (2, {"loss": 10})
    assert Path(summary["model"]["uri"], "x").read_text() == "1\n"


def test_another_target_gets_its_own_shards_and_objective():
    table = houses(200)
    source = save(table.assign(dear=table.price > table.price.median()))
    stepwell.run(source, target="price", set=TINY, until="preprocess", quiet=True)
    with pytest.raises(InputError, match="Did you mean 'dear'"):
        stepwell.resume(set={"data.target": "deer"})
    stepwell.resume(set={"data.target": "dear"}, until="preprocess", quiet=True)
    assert last_run().objective.metric == "log_loss"


def test_an_edit_is_taken_where_it_can_be_and_named_where_it_cannot():
    command_spec("exit 1", SEARCH | {"train.params": {"a": 1, "b": 1}, "train.setup": "false"})
    file = Path("project/stepwell.yaml").rename("project/sweep.yml")
    assert cli("run", file, "--set=train.params.a=100", "--trials=2").returncode == 3

    mended = {"train.command": "echo loss=$(({a} + {b} + {x}))", "train.params.b": 10}
    edit(mended | {"train.setup": None, "tune.trials": 3}, file)
    resumed = cli("resume", "--json")
    summary = json.loads(resumed.stdout)
    assert "Taking its train.command, train.params, train.setup." in resumed.stderr
    assert (summary["baseline"]["value"], len(summary["trials"])) == (112, 2)
    [trials] = (line for line in resumed.stderr.splitlines() if "--set tune.trials" in line)

    edit({"train.params.b": 20, "tune.parallel": 1}, file)
    resumed = cli(*advised(trials), "--json")
    assert "Taking its tune.parallel." in resumed.stderr
    assert [t["value"] - t["params"]["x"] for t in json.loads(resumed.stdout)["trials"]] == [
        110
    ] * 3
    again = cli("resume").stderr
    assert ("differs from the run's spec in train.params," in again, "Taking" in again) == (
        True,
        False,
    )

    copy = cli(*advised(again), "--until=train", "--json")
    assert "Taking its train.params." in copy.stderr
    assert json.loads(copy.stdout)["baseline"]["value"] == 122
    assert "edited" not in cli("resume", "--until=train").stderr


def test_an_edit_of_another_tools_file_is_converted():
    sweep = {
        "method": "grid",
        "program": "train.py",
        "metric": {"name": "loss", "goal": "minimize"},
    }
    write({"train.py": "import sys; print('loss=' + sys.argv[-1].rpartition('=')[2])"})
    write({"sweep.yaml": json.dumps(sweep | {"parameters": {"x": {"values": [1, 2, 3]}}})})
    cli_json("run", "sweep.yaml", "--until=preprocess")
    edit({"parameters.x.values": [4, 5, 6], "colour": "red"}, "sweep.yaml")
    resumed = cli("resume", "--until=train", "--json")
    assert ("Taking its tune.space." in resumed.stderr, "colour" in resumed.stderr) == (True, True)
    assert json.loads(resumed.stdout)["baseline"]["value"] == 5


def test_a_file_that_is_broken_or_gone_is_named():
    cli("run", command_spec("echo loss=1"), "--until=preprocess")
    edit({"tune.trails": 3})
    with pytest.raises(InputError, match="Did you mean 'trials'"):
        stepwell.rerun()
    write({"project/stepwell.yaml": "train: ["})
    with pytest.raises(InputError, match=r"stepwell\.yaml, line 1"):
        stepwell.resume()
    Path("project/stepwell.yaml").unlink()
    with pytest.warns(UserWarning, match="is not here, so the run keeps its own spec"):
        stepwell.resume(until="preprocess")


def test_a_run_that_knows_no_file_says_that_one_is_newer():
    create_run(load_spec(command_spec("echo loss=1")), "local").end("cancelled")
    edit({"train.command": "echo loss=2"})
    with pytest.warns(UserWarning, match="Give each change as --set"):
        stepwell.resume(until="preprocess", quiet=True)


def test_a_value_that_a_flag_hides_is_not_stored():
    spec = command_spec("true", {"train.env.API_TOKEN": "a-long-and-secret-value"})
    cli_json("run", spec, *as_flags({"train.env": {}}), "--until=preprocess")
    assert "secret-value" not in last_run().origin().encode().decode()


def test_an_edit_that_a_flag_had_already_made_is_no_difference():
    settings = SEARCH | {"tune.space": {"x": [1, 2, 3], "y": [1, 2]}}
    spec = command_spec("echo loss={x}", settings)
    stepwell.run(spec, set=["tune.space.y=null"], until="tune", quiet=True)
    edit({"tune.space.y": None})
    assert "differs" not in cli("resume", "--until=tune").stderr
    edit({"tune.space.x": [1, 2]})
    assert "differs from the run's spec in tune.space," in cli("resume", "--until=tune").stderr


def test_a_finished_run_is_judged_again_once_nothing_is_ignored():
    def codes(summary):
        return [finding["code"] for finding in summary["findings"]]

    settings = SEARCH | {"tune.ignore": ["infeasible"], "tune.require": {"size": "< 1"}}
    first = stepwell.run(command_spec(f"echo loss={{x}} size=5; {SAVE}", settings), quiet=True)
    again = stepwell.resume(set=["tune.ignore=[]"], quiet=True)
    assert (first["status"], again["status"]) == ("succeeded", "stopped")
    assert "infeasible" in codes(again)
    assert again["trials"] == first["trials"]
