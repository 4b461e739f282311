"""What a user may count on, on every engine. `make e2e` runs it on a real Kubeflow.

So it does only what a user can, and shares no file with a training.
"""

import os
import subprocess
from contextlib import suppress

import pytest
import yaml

import stepwell
from rig.programs import with_servers
from rig.servers import until
from rig.tasks import running_each
from stepwell.engines.kubeflow import engine as kubeflow
from stepwell.engines.kubeflow.katib import lease
from stepwell.spec.plugins import SAMPLERS
from stepwell.storage import open_store
from stepwell.storage.runs import find_run
from stepwell.tuning.samplers import History, make_sampler
from support import COMMAND, as_flags, cli, command_spec, write

pytestmark = pytest.mark.filterwarnings("ignore:kubeflow.image is not set")
GRID = {"tune.algorithm": "grid", "tune.ramp": [1], "train.params": {"x": 9}}


class Engine:
    """Each method is a user's, on a project whose script is train.sh."""

    def __init__(self, name, settings=()):
        self.name, self.settings = name, dict(settings)
        self.where = {"store": self.settings.get("store")}

    def project(self, script, settings):
        write({"project/train.sh": script})
        return command_spec("bash train.sh {x}", GRID | settings | self.settings)

    def run(self, script, settings, **options):
        return stepwell.run(self.project(script, settings), on=self.name, quiet=True, **options)

    def resume(self, **options):
        return stepwell.resume(quiet=True, **self.where, **options)

    def cancel_once(self, said, script, settings):
        """As soon as trial 0 has printed this."""

        def has_said():
            assert terminal.poll() is None
            with suppress(stepwell.InputError):  # there is no such run or trial yet
                return said in stepwell.logs(trial=0, **self.where)

        command = [*COMMAND, "run", self.project(script, settings), f"--on={self.name}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as terminal:
            until(has_said, seconds=3600, pause=0.3)
            summary = stepwell.cancel("last", **self.where)
        assert terminal.returncode == 1
        return summary


def pytest_generate_tests(metafunc):
    ours = ["local", *with_servers("kubeflow", "slurm")]
    named = [pytest.param("e2e", marks=pytest.mark.timeout(4 * 3600))]
    engines = named if metafunc.config.getoption("e2e") else ours
    metafunc.parametrize("engine", engines, indirect=True)


@pytest.fixture
def engine(request, monkeypatch):
    if request.param == "e2e":
        yield from on_named_cluster(request.getfixturevalue("callers_spec"))
    elif request.param == "kubeflow":
        cluster, server = map(request.getfixturevalue, ("cluster", "kfp_server"))
        monkeypatch.setattr(kubeflow, "_POLL_SECONDS", 0.5)
        monkeypatch.setattr(lease, "SECONDS", 15)
        with running_each(server):
            yield Engine("kubeflow", cluster.settings)
    else:
        if request.param == "slurm":
            request.getfixturevalue("slurm")
        yield Engine(request.param)


def on_named_cluster(file):
    """Each test has a store of its own, below the spec's, and leaves no run going."""
    given = yaml.safe_load(file.read_text())
    if not {"store", "kubeflow"} <= set(given):
        pytest.fail(f"{file} should name a store, and have a kubeflow section.")
    store = f"{given['store'].rstrip('/')}/e2e/{os.urandom(4).hex()}"
    settings = {"store": store, "kubeflow": given["kubeflow"]}
    train = given.get("train", {})
    settings |= {f"train.{key}": train[key] for key in ("image", "resources") if key in train}
    yield Engine("kubeflow", settings)
    for run in stepwell.runs(store=store):
        stepwell.cancel(run["run"], store=store)


def test_a_search_survives_a_crash_and_registers_its_best_model(engine):
    script = """
        test "$(ls $DATA_DIR)" = offset || exit 1
        [ $1 != 3 ] || { echo "ValueError: three"; exit 1; }
        echo "loss=$(( $1 + $(cat $DATA_DIR/offset) ))"
        echo $1 > model.txt
    """
    write({"data/offset": "10", "data/test/offset": "100"})
    settings = {"data.source": "../data", "train.outputs": ["model.txt"]}
    settings["evaluate.command"] = "echo loss=$(( $(cat model.txt) + $(cat $TEST_DIR/offset) ))"
    summary = engine.run(script, settings | {"tune.space": {"x": [1, 2, 3]}})

    assert (summary["status"], summary["baseline"]["value"]) == ("succeeded", 19)
    outcomes = {t["params"]["x"]: t["cause"] or t["value"] for t in summary["trials"]}
    assert (outcomes, len(summary["trials"])) == ({1: 11, 2: 12, 3: "crashed"}, 3)
    assert [stage["verdict"] for stage in summary["stages"]] == ["pass", "pass"]
    assert [each["level"] for each in summary["findings"] if each["code"] == "crashed"] == [
        "warning"
    ]
    assert (summary["best"]["params"], summary["test"]) == ({"x": 1}, {"loss": 101})

    assert summary["model"]["promoted"]
    assert [
        path.read_text() for path in stepwell.export("own", **engine.where).rglob("model.txt")
    ] == ["1\n"]
    assert "ValueError: three" in stepwell.logs(**engine.where)
    assert f"on the {engine.name} engine" in stepwell.report(**engine.where).read_text()
    [listed] = stepwell.runs(**engine.where)
    assert (listed["engine"], listed["model"]) == (engine.name, "own@1")


def test_limits_and_new_seeds_pick_the_winner_and_another_trial_can_be_shipped(engine):
    """With the run's own seed, x = 3 is lucky. x = 1 is best, but too slow."""
    script = """
        echo $1 > model.txt
        seed=$STEPWELL_SEED
        echo "loss=$(( seed == 0 && $1 == 3 ? 0 : 10 * $1 + seed )) ms=$(( 9 - $1 ))"
    """
    settings = {"tune.space.x": [1, 2, 3], "tune.ramp": [], "train.outputs": ["model.txt"]}
    summary = engine.run(script, settings | {"tune.require": {"ms": "< 8"}, "tune.confirm": 2})
    means = [(each["params"]["x"], each["mean"]) for each in summary["confirmation"]]
    assert (means, summary["best"]["params"]) == ([(2, 21.5), (3, 31.5), (9, 91.5)], {"x": 2})
    [slow] = (trial["id"] for trial in summary["trials"] if trial["params"]["x"] == 1)
    shipped = stepwell.register(trial=slow, quiet=True, **engine.where)
    assert (shipped["model"]["version"], shipped["confirmation"]) == (2, summary["confirmation"])
    folder = stepwell.export("own@2", **engine.where)
    assert [path.read_text() for path in folder.rglob("model.txt")] == ["1\n"]


def test_a_gate_stops_a_broken_sweep_and_a_resume_goes_on_once_it_is_mended(engine):
    script = "[ $SUBID = baseline -o $OMP_NUM_THREADS = 2 ] && echo loss=$1 || echo lost=$1"
    engine.settings["train.resources.cpu"] = 1
    summary = engine.run(script, {"tune.space": {"x": [1, 2]}})
    assert (summary["status"], summary["model"], len(summary["trials"])) == ("stopped", None, 2)
    [stop] = (each for each in summary["findings"] if each["level"] == "stop")
    assert (stop["code"], "lost" in stop["message"]) == ("metric-missing", True)

    summary = engine.resume(until="tune", set={"train.resources.cpu": 2})
    assert summary["status"] == "succeeded"
    assert sorted(trial["value"] for trial in summary["trials"]) == [1, 2]


def test_a_stopped_baseline_begins_anew_with_the_edited_spec_and_code(engine):
    write({"project/data/n": "10"})
    settings = {"data.source": "data", "tune.space": {"x": [1]}}
    project = engine.project('echo 1 > "$CHECKPOINT_DIR/stale"; echo lost=$1', settings)
    assert cli("run", project, f"--on={engine.name}").returncode == 3

    script = "test ! -e $CHECKPOINT_DIR/stale && echo score=$(( $1 + $(cat data/n) ))"
    engine.project(script, settings | {"tune.metric": "score", "tune.goal": "maximize"})
    summary = engine.resume(until="train", set={"train.params.x": 5})
    assert (summary["baseline"]["params"], summary["baseline"]["value"]) == ({"x": 5}, 15)


def test_a_cancelled_run_goes_on_from_its_checkpoint(engine):
    script = """
        if [ $SUBID = 0 -a ! -e $CHECKPOINT_DIR/saved ]; then
            trap 'echo 5 > $CHECKPOINT_DIR/saved; exit' TERM
            echo training
            sleep 900 & wait
        fi
        echo loss=$(cat $CHECKPOINT_DIR/saved || echo $1)
    """
    summary = engine.cancel_once(
        "training", script, {"tune.space": {"x": [1]}, "train.restarts": 0}
    )
    assert (summary["status"], summary["trials"][0]["state"]) == ("cancelled", "cancelled")
    [trial] = engine.resume(until="tune-1")["trials"]
    assert (trial["state"], trial["attempts"], trial["value"]) == ("succeeded", 2, 5)


@pytest.mark.parametrize("algorithm", SAMPLERS)
def test_an_algorithm_gives_the_same_points_on_every_engine(engine, algorithm):
    """The points that its sampler gives for these results, when it is asked directly."""
    x = [1, 2, 3, 4] if algorithm == "grid" else {"min": 0.001, "max": 1.0, "log": True}
    search = {"tune.algorithm": algorithm, "tune.space": {"x": x, "y": ["a", "b"]}}
    search |= {"tune.trials": 2, "tune.ramp": [], "tune.parallel": 1}
    summary = engine.run("echo loss=$1", search, until="tune")
    run = find_run(open_store(engine.where["store"] or ".stepwell"), summary["run"])
    sampler = make_sampler(run.spec, run.objective, History(run.trials.baseline()))
    trials = run.trials.search()
    expected = [sampler.suggest(trials[:number]) for number in range(2)]
    assert [(t.record.params, t.value) for t in trials] == [(p, p["x"]) for p in expected]


def test_the_small_stages_overlap_and_on_a_repeat_the_baseline_does_too(engine):
    """A training goes on until it is cancelled, unless it is the first run's baseline."""

    def stages_once_three_run(*flags):
        def running():
            assert terminal.poll() is None
            with suppress(stepwell.InputError):
                summary = stepwell.status(**engine.where)
                every = [each for each in (summary["baseline"], *summary["trials"]) if each]
                return [each["stage"] for each in every if each["state"] == "running"]

        command = [*COMMAND, "run", project, f"--on={engine.name}", *flags]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as terminal:
            stages = until(lambda: len(found := running() or []) == 3 and found, 3600, pause=0.3)
            stepwell.cancel("last", **engine.where)
        return stages

    script = "for n in 5 4 3 2 1; do echo loss=$n$1; done; [ $1 = 9 ] || sleep 3600"
    settings = {"tune.space.x": [1, 2, 3], "tune.ramp": [1, 1, 1], "tune.parallel": 3}
    project = engine.project(script, settings)
    assert stages_once_three_run() == [1, 2, 3]
    assert stages_once_three_run("--set=train.params.x=8") == [0, 1, 2]


def test_a_dry_run_starts_and_stores_nothing_and_a_wrong_spec_is_refused(engine):
    project = engine.project("echo loss=$1", {"tune.space": {"x": [1, 2]}})
    assert "bash train.sh" in cli("run", project, f"--on={engine.name}", "--dry-run").stdout
    refused = cli("run", project, f"--on={engine.name}", *as_flags({"tune.trails": 3}))
    assert (refused.returncode, "Did you mean 'trials'?" in refused.stderr) == (2, True)
    assert stepwell.runs(**engine.where) == []
