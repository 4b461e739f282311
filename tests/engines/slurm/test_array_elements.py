"""The jobs of an array, as threads: how they share out a stage, and what that costs."""

import random
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import pytest
from slurm_support import ONE_STAGE, begin_locally

from stepwell.engines.local.srun.executor import Signalled
from stepwell.engines.slurm import array
from stepwell.engines.slurm.array import Element
from stepwell.errors import Cause
from stepwell.storage.records.base import now
from stepwell.storage.run_folder import RunFolder
from stepwell.storage.trial import Failure
from stepwell.tuning.executor import Executor
from stepwell.workflow.callback import Callback
from support import last_run


class Instant(Executor):
    """Its trial's value is x, and the first attempt at every fifth trial is evicted."""

    parallelism = 4

    def __init__(self):
        self.running, self.started = [], []

    @property
    def has_room(self):
        return not self.running

    def start(self, trial):
        self.running.append(trial := trial.begin_attempt())
        self.started.append((trial.record.number, trial.attempts))

    def poll(self, timeout):
        time.sleep(0.01)
        trial = self.running.pop()
        if trial.record.number % 5 == 0 and trial.attempts == 1:
            return [trial.update(state="interrupted", cause="evicted")]
        return [trial.update(state="succeeded", value=trial.record.params["x"])]

    def cancel(self):
        raise AssertionError


def work_as(element, executor):
    return Element(last_run(), ["tune-1"], "7", element, executor, Callback()).work()


@pytest.mark.parametrize("lost_share", [0, 0.3])
def test_jobs_that_race_run_each_attempt_once_and_see_each_others_results(monkeypatch, lost_share):
    """Also if what one tells the others is overwritten."""
    write, chance = RunFolder.write, random.Random(0)

    def lossy(store, key, data):
        if "/recent/" not in key or chance.random() >= lost_share:
            write(store, key, data)

    monkeypatch.setattr(RunFolder, "write", lossy)
    monkeypatch.setattr(array, "_SECONDS_TO_ASK_AGAIN", 0.01)
    begin_locally("echo loss={x}", ONE_STAGE | {"tune.trials": 20})
    make_sampler, unseen = array.make_sampler, []

    def watched(*arguments):
        sampler = make_sampler(*arguments)
        suggest = sampler.suggest
        sampler.suggest = lambda trials: (
            unseen.append(sum(trial.value is None for trial in trials)) or suggest(trials)
        )
        return sampler

    monkeypatch.setattr(array, "make_sampler", watched)
    executors = [Instant() for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        endings = list(threads.map(work_as, range(4), executors))
    started = sorted(each for executor in executors for each in executor.started)
    assert started == sorted([(n, 1) for n in range(20)] + [(n, 2) for n in range(0, 20, 5)])
    assert "complete" in endings
    assert max(unseen) < 8
    assert len({trial.value for trial in last_run().trials.search()}) == 20


class Turns:
    """One job is at work at a time. Each waits for its trial behind the others, one for longer."""

    def __init__(self, jobs):
        self._line, self._moved = deque(range(jobs)), threading.Condition()

    def wait(self, job):
        with self._moved:
            assert self._moved.wait_for(lambda: self._line[0] == job, 60)

    def leave(self, job, returns):
        with self._moved:
            self._line.popleft()
            self._line.extend([job] * returns)
            self._moved.notify_all()


class InTurn(Instant):
    def __init__(self, turns, job):
        super().__init__()
        self.turns, self.job = turns, job

    def poll(self, timeout):
        for _ in range(1 if self.job else 6):
            self.turns.leave(self.job, returns=True)
            self.turns.wait(self.job)
        trial = self.running.pop()
        return [trial.save(state="succeeded", ended=now(), value=trial.record.params["x"])]

    def work(self):
        self.turns.wait(self.job)
        try:
            return work_as(self.job, self)
        finally:
            self.turns.leave(self.job, returns=False)


@pytest.mark.parametrize("jobs", [3, 8])
def test_one_more_trial_costs_as_little_however_many_jobs_there_are(monkeypatch, jobs):
    """With its harness and early stopping, that makes at most 16 requests."""
    request, seen, costs = RunFolder._request, [], []
    monkeypatch.setattr(RunFolder, "_request", lambda *args: seen.append(1) or request(*args))
    for trials in (6 * jobs, 12 * jobs):
        begin_locally("echo loss={x}", ONE_STAGE | {"tune.trials": trials, "tune.parallel": jobs})
        turns, before = Turns(jobs), len(seen)
        with ThreadPoolExecutor(jobs) as threads:
            endings = list(threads.map(InTurn.work, [InTurn(turns, job) for job in range(jobs)]))
        costs.append(len(seen) - before - 2 * trials)  # those of InTurn
        assert sorted(endings) == ["complete", *["spare"] * (jobs - 1)]
    assert costs[1] - costs[0] <= 6 * 6 * jobs


def test_the_jobs_that_start_after_one_has_found_the_sweep_broken_begin_no_trial():
    class Silent(Instant):
        def poll(self, timeout):
            return [self.running.pop().fail(Failure(Cause.METRIC_MISSING, "it printed no loss"))]

    begin_locally("echo loss={x}", ONE_STAGE | {"tune.trials": 40, "tune.max_failed": 1})
    first, second = Silent(), Silent()
    assert (work_as(0, first), work_as(1, second), second.started) == ("stop", "stop", [])


class Preempted(Instant):
    def poll(self, timeout):
        self.running.pop().update(state="interrupted", requeued=True)
        raise Signalled


def test_a_preempted_trial_goes_before_new_ones():
    begin_locally("echo loss={x}", ONE_STAGE | {"tune.trials": 3})
    with pytest.raises(Signalled):
        work_as(0, Preempted())
    assert work_as(1, other := Instant()) == "complete"
    assert other.started == [(0, 2), (1, 1), (2, 1)]


@pytest.mark.parametrize("first", [0, 1])
def test_a_preempted_trial_is_taken_up_once_by_its_own_job_or_another(first):
    class Slow(Instant):
        def poll(self, timeout):
            assert work_as(1 - first, second) == "spare"
            return super().poll(timeout)

    begin_locally("echo loss={x}", ONE_STAGE | {"tune.trials": 1})
    with pytest.raises(Signalled):
        work_as(0, Preempted())
    second, slow = Instant(), Slow()
    assert work_as(first, slow) == "complete"
    assert (slow.started, second.started) == ([(0, 2)], [])


def test_a_job_begins_no_trial_that_its_time_limit_would_cut_off():
    begin_locally("echo loss={x}", ONE_STAGE | {"tune.trials": 3, "slurm.time": "4h"})
    last_run().trials.baseline().update(earlier_seconds=3.7 * 3600)
    with pytest.raises(Signalled):
        work_as(0, executor := Instant())
    assert executor.started == [(0, 1)]


def test_a_target_cancels_the_other_jobs_trials_beside_a_baseline_that_goes_on():
    begin_locally("echo loss={x}", ONE_STAGE | {"tune.trials": 3, "tune.target": 9}, "preprocess")
    trials = last_run().trials
    baseline = trials.add_baseline({}).begin_attempt()
    elsewhere = trials.add(0, 1, {"x": 0.5}).begin_attempt()
    trials.add(1, 1, {"x": 0.25}).begin_attempt().update(state="succeeded", value=0.25)
    assert work_as(0, Instant()) == "spare"
    assert (baseline.is_asked_to_cancel(), elsewhere.is_asked_to_cancel()) == (False, True)
