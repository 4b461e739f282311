"""A store that is away for a while, or for too long."""

import errno
import multiprocessing
import os
import signal
import tempfile
import threading
from datetime import datetime
from pathlib import Path

import pytest

import stepwell
from rig import warm
from stepwell.engines.local.processes import Exited, ProcessExecutor
from stepwell.runner import outputs
from stepwell.runner.harness import run_attempt
from stepwell.runner.request import TrialRequest
from stepwell.spec import load_spec
from stepwell.storage import open_store, retry
from stepwell.storage.folder import FolderStore
from stepwell.storage.records.base import now
from stepwell.storage.run_folder import RunFolder
from stepwell.storage.runs import create_run, find_run, open_run
from stepwell.tuning.pruning import Pruner
from stepwell.workflow.callback import Callback
from stepwell.workflow.steps import run_steps
from support import COMMAND, command_spec, last_run

SEARCH = {"tune.space": {"x": [1, 2, 3]}, "tune.algorithm": "grid", "tune.ramp": []}
SEARCH |= {"tune.parallel": 1, "train.outputs": ["model.pt"]}


def script(text):
    """`reach NAME` tells the test how far it is, and `await NAME` waits for the test."""
    here = Path.cwd()
    return f"""
        reach() {{ touch {here}/$1; }}
        await() {{ until [ -e {here}/$1 ]; do sleep 0.05; done; }}
        echo $SUBID >> {here}/trainings
        {text}"""


def reached(name):
    assert retry.wait_until(Path(name).exists, 120), name


def trainings():
    return Path("trainings").read_text().split()


class Forking(ProcessExecutor):
    """Its harnesses are forks of the test, and so share its patches."""

    parallelism = 1

    @property
    def has_room(self):
        return not self._running

    def _launch(self, trial):
        request = TrialRequest(self._run.uri, trial.label, "cpu")
        arguments = (request, Path(tempfile.mkdtemp(dir=Path.cwd())), Pruner)
        self._harness = multiprocessing.get_context("fork").Process(
            target=run_attempt, args=arguments, name=trial.label
        )
        self._harness.start()

    def _interrupt(self, label):
        self._harness.terminate()

    def _next_exit(self, timeout):
        self._harness.join()
        return Exited(self._harness.name, self._harness.exitcode)


class Clock(threading.local):
    """For tenacity. Only sleeping makes its time pass."""

    seconds, back_at = 0, None

    def monotonic(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += 20 * seconds


def test_ten_minutes_away_at_every_request_lose_and_repeat_nothing(monkeypatch):
    def away_first(request):
        def answer(store, *arguments):
            if isinstance(store, RunFolder) and retry.is_at_work():
                clock.back_at = clock.back_at or clock.seconds + 600
                if clock.seconds < clock.back_at:
                    if request.__name__ == "create":  # only its answer is lost
                        request(store, *arguments)
                    raise OSError(errno.EIO, "Input/output error")
                if request.__name__ != "create":  # which reads what it has made
                    clock.back_at = None
            return request(store, *arguments)

        return answer

    monkeypatch.setattr("tenacity.time", clock := Clock())
    monkeypatch.setattr("tenacity.nap.time", clock)
    for name in ("read", "size", "children", "entries", "write", "create", "_send", "_receive"):
        monkeypatch.setattr(FolderStore, name, away_first(getattr(FolderStore, name)))
    command = script("echo > $CHECKPOINT_DIR/state; echo {x} > model.pt; echo loss={x}")
    settings = {"train.params": {"x": 9}, "evaluate.command": "echo loss=$(cat model.pt)"}
    spec = load_spec(command_spec(command, SEARCH | settings | {"tune.early_stopping": "asha"}))
    run = create_run(spec, "local")
    for step in run.record.steps:
        run_steps(again := open_run(run.uri), [step], Forking(again), Callback())
    summary = stepwell.status()
    assert (summary["status"], summary["test"]) == ("succeeded", {"loss": 1})
    assert trainings() == ["baseline", "0", "1", "2"]
    assert [trial.attempts for trial in last_run().trials.trainings()] == [1] * 4
    assert "became the champion" in Path(summary["report"]).read_text()


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.servers)])
def store(request, monkeypatch):
    """One that can `leave` and `come_back`."""
    monkeypatch.setenv("STEPWELL_TIMEOUT", "1")

    class Unmounted:
        url = str(Path("store").resolve())

        def leave(self):
            Path("store").rename("elsewhere")

        def come_back(self):
            # A write that was under way may have made the folders anew.
            os.system("cp -rT store elsewhere 2> /dev/null; rm -rf store; mv elsewhere store")

    class Disconnected:
        def __init__(self):
            self.proxy = request.getfixturevalue("s3")
            self.url, self.leave = self.proxy.bucket, self.proxy.disconnect

        def come_back(self):
            self.proxy.intercept = None

    return Unmounted() if request.param == "folder" else Disconnected()


def start(store, command, settings=()):
    project = command_spec(script(command), SEARCH | {"store": store.url} | dict(settings))
    with Path("said").open("w") as said:
        return warm.Popen([*COMMAND, "run", project], stdout=said, stderr=said)


FINISHES_IN_THE_OUTAGE = """
    if [ $SUBID = 1 ]; then
        reach training; await outage
        sleep 0.6; seq 200000  # more than a pipe holds
    fi
    echo > model.pt; echo loss=1$SUBID | tr -d a-z | sed s/^/loss/; reach finished-$SUBID
"""


def test_a_training_goes_on_and_then_waits_and_the_driver_says_so(store):
    driver = start(store, FINISHES_IN_THE_OUTAGE)
    reached("training")
    store.leave()
    Path("outage").touch()
    reached("finished-1")
    assert retry.wait_until(lambda: "store has been away" in Path("said").read_text(), 120)
    back = now()
    store.come_back()
    assert driver.wait(120) == 0, Path("said").read_text()
    assert trainings() == ["baseline", "0", "1", "2"]
    trials = find_run(open_store(store.url), "last").trials.search()
    assert [(trial.value, trial.attempts) for trial in trials] == [(10, 1), (11, 1), (12, 1)]
    assert back < trials[1].attempt.updated


def test_the_wait_for_the_store_is_no_part_of_a_trainings_time(monkeypatch):
    def timed(*arguments):
        marked.write_text(now().isoformat())
        return upload(*arguments)

    upload, marked = outputs.upload, Path("uploading").resolve()
    monkeypatch.setattr(outputs, "upload", timed)
    stepwell.run(command_spec("echo loss=1"), until="preprocess", quiet=True)
    executor = Forking(run := last_run())
    executor.start(run.trials.add_baseline({}))
    [trial] = executor.poll(0)
    assert trial.attempt.ended < datetime.fromisoformat(marked.read_text()) < trial.attempt.updated


@pytest.mark.parametrize("store", ["folder"], indirect=True)
def test_after_too_long_nothing_is_blamed_and_resume_runs_it_again(store, monkeypatch):
    monkeypatch.setenv("STEPWELL_PATIENCE", "1")
    driver = start(store, FINISHES_IN_THE_OUTAGE)
    reached("training")
    store.leave()
    Path("outage").touch()
    assert driver.wait(120) == 1
    assert "Gave up after 1 s, which STEPWELL_PATIENCE sets" in Path("said").read_text()
    store.come_back()
    summary = stepwell.resume("last", store=store.url, quiet=True)
    assert [trial["value"] for trial in summary["trials"]] == [10, 11, 12]
    assert trainings() == ["baseline", "0", "1", "1", "2"]


def test_a_harness_that_gave_up_alone_is_no_crash():
    stepwell.run(command_spec("true", {"train.restarts": 0}), until="preprocess", quiet=True)

    class GivingUp(Forking):
        def _launch(self, trial):
            trial.begin_attempt()

        def _next_exit(self, timeout):
            return Exited("baseline", os.EX_IOERR)

    executor = GivingUp(run := last_run())
    executor.start(run.trials.add_baseline({}))
    assert [trial.cause for trial in executor.poll(0)] == ["storage"]


def test_points_and_sigterm_are_passed_on_while_the_store_hangs(monkeypatch):
    def hang(*arguments):
        Path("hanging").touch()
        reached("back")
        write(*arguments)

    def harness():
        monkeypatch.setattr(FolderStore, "write", hang)
        request, scratch = TrialRequest(run.uri, "baseline", "cpu"), Path("scratch").resolve()
        run_attempt(request, scratch, Pruner, lambda point: Path(f"point-{point.step}").touch())

    command = "trap 'reach heard; exit' TERM; await hanging; echo epoch 7 loss=1; await never"
    stepwell.run(command_spec(script(command)), until="preprocess", quiet=True)
    write, run = FolderStore.write, last_run()
    trial = run.trials.add_baseline({})
    (process := multiprocessing.get_context("fork").Process(target=harness)).start()
    try:
        reached("point-7")
        os.kill(process.pid, signal.SIGTERM)
        reached("heard")
    finally:
        Path("back").touch()
        process.terminate()
        process.join()
    assert (trial.reread().state, trial.reread().values("loss")) == ("interrupted", [1])
