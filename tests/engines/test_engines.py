"""What a user may count on, on every engine."""

import subprocess
from pathlib import Path

import pytest

import stepwell
from rig.programs import with_servers
from rig.servers import until
from rig.tasks import Tasks
from stepwell.spec.plugins import SAMPLERS
from stepwell.storage import open_store
from stepwell.storage.runs import find_run
from stepwell.tuning.samplers import make_sampler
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

    def cancel_once(self, ready, script, settings):
        command = [*COMMAND, "run", self.project(script, settings), f"--on={self.name}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as terminal:
            until(ready.exists)
            summary = stepwell.cancel("last", **self.where)
        assert terminal.returncode == 1
        return summary


class Kubeflow(Engine):
    """The stand-in for Argo runs what the stand-in for KFP's server is sent."""

    def __init__(self, cluster, server):
        super().__init__("kubeflow", cluster.settings)
        self._cluster, self._server = cluster, server

    def run(self, script, settings, **options):
        stepwell.run(self.project(script, settings), on=self.name, wait=False, **options)
        return self._wait()

    def resume(self, **options):
        super().resume(wait=False, **options)
        return self._wait()

    def _wait(self):
        failed = Tasks.sent_to(self._server).all()
        self._server.runs[-1]["state"] = "FAILED" if failed else "SUCCEEDED"
        return stepwell.status(**self.where)

    def cancel_once(self, ready, script, settings):
        stepwell.run(self.project(script, settings), on=self.name, wait=False)
        tasks = Tasks.sent_to(self._server)
        assert tasks("preprocess", "train") == 0
        with tasks.killed_in("tune-1"):
            until(ready.exists)
            summary = stepwell.cancel("last", **self.where)
        assert (tasks("finish"), self._cluster.node.falls_idle()) == (0, True)
        self._server.runs[-1]["state"] = "CANCELED"
        return summary


@pytest.fixture(params=["local", *with_servers("kubeflow", "slurm")])
def engine(request):
    if request.param == "kubeflow":
        return Kubeflow(*map(request.getfixturevalue, ("cluster", "kfp_server")))
    if request.param == "slurm":
        request.getfixturevalue("slurm")
    return Engine(request.param)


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


def test_a_gate_stops_a_broken_sweep_and_a_resume_goes_on_once_it_is_mended(engine):
    mended = Path("mended").resolve()
    script = f"[ $SUBID = baseline -o -e {mended} ] && echo loss=$1 || echo lost=$1"
    summary = engine.run(script, {"tune.space": {"x": [1, 2]}})
    assert (summary["status"], summary["model"], len(summary["trials"])) == ("stopped", None, 2)
    [stop] = (each for each in summary["findings"] if each["level"] == "stop")
    assert (stop["code"], "lost" in stop["message"]) == ("metric-missing", True)

    mended.touch()
    summary = engine.resume(until="tune")
    assert summary["status"] == "succeeded"
    assert sorted(trial["value"] for trial in summary["trials"]) == [1, 2]


def test_a_cancelled_run_goes_on_from_its_checkpoint(engine):
    ready = Path("ready").resolve()
    script = f"""
        if [ $SUBID = 0 -a ! -e $CHECKPOINT_DIR/saved ]; then
            trap 'echo 5 > $CHECKPOINT_DIR/saved; exit' TERM
            touch {ready}
            sleep 900 & wait
        fi
        echo loss=$(cat $CHECKPOINT_DIR/saved || echo $1)
    """
    summary = engine.cancel_once(ready, script, {"tune.space": {"x": [1]}, "train.restarts": 0})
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
    sampler, trials = make_sampler(run.spec, run.objective), run.trials.search()
    expected = [sampler.suggest(trials[:number]) for number in range(2)]
    assert [(t.record.params, t.value) for t in trials] == [(p, p["x"]) for p in expected]


def test_a_dry_run_starts_and_stores_nothing_and_a_wrong_spec_is_refused(engine):
    project = engine.project("echo loss=$1", {"tune.space": {"x": [1, 2]}})
    assert "bash train.sh" in cli("run", project, f"--on={engine.name}", "--dry-run").stdout
    refused = cli("run", project, f"--on={engine.name}", *as_flags({"tune.trails": 3}))
    assert (refused.returncode, "Did you mean 'trials'?" in refused.stderr) == (2, True)
    assert stepwell.runs(**engine.where) == []
