"""Nobody records a failure over a trial that has finished, or starts it again."""

from pathlib import Path

import pytest

import stepwell
from stepwell.engines.local.processes import Exited, ProcessExecutor
from stepwell.errors import Cause, InputError
from stepwell.storage.folder import FolderStore
from stepwell.storage.trial import Failure
from stepwell.workflow.resuming import reopen
from support import command_spec, last_run

DEAD = Failure(Cause.EVICTED, "it vanished", from_outside=True)


@pytest.fixture
def run():
    project = command_spec("true", {"tune.space.x": [1, 2], "tune.trials": 2})
    stepwell.run(project, until="preprocess", quiet=True)
    return last_run()


@pytest.mark.parametrize(
    "act",
    [
        lambda unbegun, running: unbegun.begin_attempt().fail(DEAD, 3),
        lambda unbegun, running: unbegun.cancel(),
        lambda unbegun, running: running.begin_attempt(),
        lambda unbegun, running: running.fail(DEAD, 3),
        lambda unbegun, running: running.cancel(),
        lambda unbegun, running: running.update(state="interrupted", requeued=True),
    ],
)
@pytest.mark.parametrize("state", ["succeeded", "pruned", "failed"])
def test_whoever_acts_on_old_news_gets_the_finished_trial(run, act, state):
    running = (unbegun := run.trials.add(0, 1, {})).begin_attempt()
    finished = running.save(state=state, value=1)
    assert act(unbegun, running) == finished == run.trials.get(0)
    assert run.store.children(f"{finished.prefix}/attempts") == ["1"]


def test_old_news_of_an_attempt_does_not_end_the_next(run):
    first = run.trials.add(0, 1, {}).begin_attempt()
    second = first.fail(DEAD, 3).begin_attempt()
    assert first.fail(DEAD, 3) == second == run.trials.get(0)


class Ended(ProcessExecutor):
    parallelism = has_room = 1
    _launch = _interrupt = lambda *_: None

    def _next_exit(self, timeout):
        return Exited("0", 0)


@pytest.mark.parametrize("seen", ["nothing", "running"])
def test_an_executor_waits_for_a_success_that_a_shared_folder_hides(run, monkeypatch, seen):
    (executor := Ended(run)).start(trial := run.trials.add(0, 1, {}))
    running = trial.begin_attempt()
    finished = running.save(state="succeeded", value=1)
    stale, read = [running.attempt.encode() if seen == "running" else None] * 3, FolderStore.read
    monkeypatch.setattr(
        FolderStore, "read", lambda store, key: stale.pop() if stale else read(store, key)
    )
    assert executor.poll(0) == [finished]


def test_copies_of_finished_trials_hold_until_a_resume_may_have_changed_them(run):
    for number, state in enumerate(["succeeded", "cancelled"]):
        run.trials.add(number, 1, {}).begin_attempt().save(state=state)
    trials = run.trials.search()
    run.trials.save_finished()
    Path(run.uri, "trials/0/trial.json").write_text("it is not read")
    assert [each.attempt for each in last_run().trials.search()] == [t.attempt for t in trials]
    reopen(run, run.spec, "local")
    assert [trial.state for trial in last_run().trials.search()] == ["succeeded", "interrupted"]


@pytest.mark.parametrize("label", ["7", "", "../trials/0", "0/", "x" * 999])
def test_a_trial_is_found_by_its_label_only(run, label):
    run.trials.add(0, 1, {})
    with pytest.raises(InputError, match="has no trial"):
        run.trials.named(label)
