"""`train.timeout` is the time of all of a trial's attempts together."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import stepwell
from stepwell.runner import timer
from stepwell.storage import open_store
from support import command_spec, last_run, run_command

HOUR = 3600


@pytest.mark.parametrize(
    ("spent", "resumes", "has_checkpoint", "timeout", "left"),
    [
        ([2, 3], 0, True, "6h", 1),
        ([2, 3], 0, False, "6h", 1),
        ([7], 0, True, "6h", -1),
        ([4], 1, True, "6h", 2),
        ([6], 1, True, "10h", 4),
        ([6], 1, True, "6h", 6),
        ([4], 1, False, "6h", 6),
    ],
)
def test_the_time_that_is_left(monkeypatch, spent, resumes, has_checkpoint, timeout, left):
    clock, trial = SimpleNamespace(now=1), SimpleNamespace(prefix="trial", attempts=0)
    monkeypatch.setattr(timer, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def attempt(hours, resumes=0, timeout="6h"):
        trial.attempts += 1
        spec = SimpleNamespace(train=SimpleNamespace(timeout=timeout))
        run = SimpleNamespace(store=open_store("store"), resumes=resumes, spec=spec)
        made = timer.Timer(run, trial, has_checkpoint)
        clock.now += 9 * HOUR  # in a queue, or copying data
        made.start()
        clock.now += hours * HOUR
        return made

    for hours in spent:
        attempt(hours).save()
    assert not attempt(left, resumes, timeout).is_up
    assert attempt(left + 0.01, resumes, timeout).is_up


def test_restarts_bring_no_more_time_and_raising_the_timeout_does():
    mark = Path("enough").resolve()
    command = f"[ -e {mark} ] || {{ sleep 0.6; kill $$; }}; echo loss=1"
    baseline = run_command(command, {"train.timeout": "2s", "train.restarts": 9})["baseline"]
    assert baseline["cause"] == "timeout"
    mark.touch()
    assert stepwell.resume(set={"train.timeout": "1m"}, quiet=True)["status"] == "succeeded"


def test_the_time_of_a_harness_that_was_killed_counts():
    store = Path(".stepwell").resolve()
    command = f"until ls {store}/runs/*/trials/*/timer.json; do sleep 0.1; done; kill -9 $PPID"
    spec = command_spec(command, {"train.timeout": "1h", "train.restarts": 0})
    stepwell.run(spec, quiet=True)
    run = last_run()
    trial = run.trials.baseline()
    again = SimpleNamespace(prefix=trial.prefix, attempts=2)
    assert timer.Timer(run, again, has_checkpoint=False).earlier >= 0.5
