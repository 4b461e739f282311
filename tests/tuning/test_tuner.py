"""The tuning loop, with an executor that ends each attempt at once and starts no process."""

import pytest

import stepwell
from stepwell.errors import Cause
from stepwell.storage.records.base import now
from stepwell.storage.records.standings import Standings
from stepwell.storage.records.trial import Point, TrialKind
from stepwell.storage.run import Run
from stepwell.storage.trial import Failure
from stepwell.tuning.executor import Executor
from stepwell.tuning.samplers import Sampler
from stepwell.tuning.tuner import Tuner
from support import command_spec, last_run


class Instant(Executor):
    """`outcome` gives a value or a Failure for a trial whose attempt has begun."""

    parallelism = 2

    def __init__(self, outcome=lambda trial: trial.record.params["x"]):
        self.outcome, self.running, self.most_at_once, self.timeouts = outcome, [], 0, []

    @property
    def has_room(self):
        return len(self.running) < self.parallelism

    def start(self, trial):
        self.running.append(trial.begin_attempt())
        self.most_at_once = max(self.most_at_once, len(self.running))

    def poll(self, timeout):
        self.timeouts.append(timeout)
        if not self.running:
            return []
        outcome = self.outcome(trial := self.running.pop(0))
        if isinstance(outcome, Failure):
            return [trial.fail(outcome, restarts=1)]
        return [trial.update(state="succeeded", value=outcome, ended=trial.attempt.started)]

    def cancel(self):
        self.running.clear()


@pytest.fixture
def run():
    settings = {"tune.space": {"x": {"min": 0.0, "max": 1.0}}, "tune.trials": 12, "seed": 7}
    stepwell.run(command_spec("true", settings), until="preprocess", quiet=True)
    return last_run()


def sweep(tuner):
    return [tuner.run_baseline(), *map(tuner.run_stage, (1, 2, 3, 4))]


def test_stages_grow_within_the_executors_room_and_trials_have_a_kind_and_a_seed(run):
    executor = Instant()
    assert [result.trials for result in sweep(Tuner(run, executor))] == [None, 1, 2, 4, 5]
    assert executor.most_at_once == 2
    stored = [(trial.kind, trial.record.seed) for trial in last_run().trials.trainings()]
    assert stored == [(TrialKind.BASELINE, 7), *[(TrialKind.SEARCH, 7)] * 12]


def test_an_interrupted_trial_starts_again_and_is_reported_as_finished_once(run):
    def outcome(trial):
        evicted = Failure(Cause.EVICTED, "the node went", from_outside=True)
        return evicted if (trial.label, trial.attempts) == ("1", 1) else 1 + int(trial.record.stage)

    heard = []
    sweep(Tuner(run, Instant(outcome), heard.append))
    assert [trial.attempts for trial in run.trials.search()] == [1, 2, *[1] * 10]
    assert [trial.state for trial in heard if trial.label == "1"].count("succeeded") == 1


def test_a_sampler_that_cannot_say_yet_is_asked_again(run):
    answers = iter([None, None, {"x": 0.25}])

    class Slow(Sampler):
        def suggest(self, trials):
            return next(answers)

    executor = Instant()
    tuner = Tuner(run, executor, sampler=Slow)
    tuner.run_baseline()
    assert (tuner.run_stage(1).trials, run.trials.get(0).value) == (1, 0.25)
    assert executor.timeouts[1:3] == [1, 1]


def test_the_standings_follow_the_curves_of_trials_that_still_run(monkeypatch):
    class Reporting(Instant):
        def start(self, trial):
            self.running.append(trial.begin_attempt(curve=curve))

        def poll(self, timeout):
            standings = Standings.find(run.store, run.standings_key)
            seen.append(list(standings.rungs[2]) if standings else [])
            return super().poll(timeout)

    monkeypatch.setattr("stepwell.tuning.pool.progress_interval", lambda *_: 0)
    tune = {"tune.space.x": [1, 2], "tune.ramp": [], "tune.early_stopping": "median"}
    stepwell.run(command_spec("true", tune | {"tune.trials": 2}), until="preprocess", quiet=True)
    run, seen, curve = last_run(), [], [Point(step=n, metrics={"loss": 1}) for n in range(8)]
    tuner = Tuner(run, Reporting(lambda _: 1))
    tuner.run_baseline()
    tuner.run_stage(1)
    assert seen == [[], ["baseline"], ["baseline", "0", "1"]]


def test_a_stop_cancels_the_trials_that_still_run(run):
    def outcome(trial):
        return 1 if trial.kind == TrialKind.BASELINE else Failure(Cause.CRASHED, "it broke")

    tuner = Tuner(run, executor := Instant(outcome))
    tuner.run_baseline()
    [stop] = (each for each in tuner.run_stage(4).findings if each.level == "stop")
    assert (stop.code, executor.running) == ("crashed", [])
    assert [trial.state for trial in run.trials.search()] == ["failed"] * 6 + ["cancelled"]


def test_a_trial_that_ends_while_it_is_cancelled_for_a_target_is_not_spared():
    class Late(Instant):
        def cancel(self):
            while self.running:
                self.poll(0)

    tune = {"tune.space.x": [1, 2, 3], "tune.ramp": [], "tune.target": 1}
    stepwell.run(command_spec("true", tune), until="preprocess", quiet=True)
    tuner = Tuner(last_run(), Late(lambda trial: 1 if trial.record.stage else 9))
    tuner.run_baseline()
    [note] = (each for each in tuner.run_stage(1).findings if each.code == "target-reached")
    assert note.message.endswith("spares 1 trial.")


class BaselineLast(Instant):
    """After so many trials have ended, the budget is spent. The others obey what they are asked."""

    parallelism = 8

    def __init__(self, in_time):
        super().__init__()
        self.in_time = in_time

    def poll(self, timeout):
        if (trial := self.running.pop()).is_asked_to_cancel():
            return [trial.cancel()]
        self.in_time -= 1
        ending = {"ended": now(), "earlier_seconds": 7200 * (self.in_time == 0)}
        return [trial.update(state="succeeded", value=2 + self.in_time / 10, **ending)]


@pytest.mark.parametrize(
    ("trials", "in_time", "level", "done"),
    [(3, 3, None, 3), (3, 1, "warning", 1), (12, 1, "stop", 1)],
)
def test_a_budget_that_is_spent_beside_the_baseline_is_judged_with_the_trials(
    monkeypatch, trials, in_time, level, done
):
    tune = {"space": {"x": {"min": 0.0, "max": 1.0}}, "ramp": [3], "budget": {"gpu_hours": 1}}
    settings = {f"tune.{key}": value for key, value in tune.items()} | {"tune.trials": trials}
    stepwell.run(command_spec("echo loss={x}", settings), until="preprocess", quiet=True)
    monkeypatch.setattr(Run, "has_precedent", True)
    monkeypatch.setattr("stepwell.tuning.spending.gpus_per_trial", lambda _: 1)
    tuner = Tuner(run := last_run(), BaselineLast(in_time), steps=["train", "tune-1"])
    findings = [*tuner.run_baseline().findings, *tuner.run_stage(1).findings]
    said = [each for each in findings if each.code == "over-budget"]
    assert [each.level for each in said] == [level] * bool(level)
    assert all(f"with {done} of {trials} trials finished" in each.message for each in said)
    states = [trial.state for trial in run.trials.search()]
    assert states == ["cancelled"] * (3 - done) + ["succeeded"] * done


def test_a_resume_runs_a_trial_whose_driver_was_killed_while_it_cancelled_it():
    project = command_spec("echo loss={x}", {"tune.space.x": [1, 2, 3], "tune.ramp": []})
    stepwell.run(project, until="train", quiet=True)
    begun = [last_run().trials.add(n, 1, {"x": n + 1}).begin_attempt() for n in range(3)]
    begun[2].ask_to_cancel()
    for trial in begun:
        trial.ask_to_cancel_until_resumed()
    for trial, state in zip(begun, ("interrupted", "cancelled", "cancelled"), strict=True):
        trial.update(state=state)
    states = [trial["state"] for trial in stepwell.resume(quiet=True)["trials"]]
    assert states == ["succeeded", "succeeded", "cancelled"]
