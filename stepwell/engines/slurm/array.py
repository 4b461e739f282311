"""A job of an array: it takes trial after trial, and leaves as soon as none is left to begin.

The jobs start whenever Slurm has room, so none of them leads. Each proposes from all the results
in the store, and claims an attempt before it starts it. The gate has a job of its own.
"""

import random
import time
from collections.abc import Sequence
from contextlib import suppress

from stepwell.engines.local.srun.executor import Signalled
from stepwell.engines.slurm.attempts import Ending
from stepwell.engines.slurm.requeues import record_interruption
from stepwell.engines.slurm.shared_trials import SharedTrials
from stepwell.errors import StepwellError, StorageError
from stepwell.spec.slurm import in_minutes
from stepwell.storage import retry
from stepwell.storage.jobs import jobs_prefix
from stepwell.storage.records.step import StepRecord
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial
from stepwell.tuning.evidence import Evidence
from stepwell.tuning.executor import Executor
from stepwell.tuning.gates import must_stop
from stepwell.tuning.gates.budget import seconds_left
from stepwell.tuning.samplers import make_sampler
from stepwell.tuning.stages import trials_wanted
from stepwell.workflow.callback import Callback

_SECONDS_TO_ASK_AGAIN = 0.5
_USABLE_SHARE = 0.9  # of a job's time


class Claims:
    """Which of an array's jobs runs which attempt. A job keeps its claims when it is requeued."""

    def __init__(self, run: Run, prefix: str, element: int) -> None:
        self._store, self._prefix = run.store, prefix
        self._me = f"{element}\n".encode()
        self._known: dict[str, bool] = {}

    def take(self, trial: Trial) -> bool:
        """Its next attempt. One that seems to run was left by this job, or by an earlier array."""
        if trial.attempt and trial.state == "running" and not self._own(trial, trial.attempts):
            return False
        return self._own(trial, trial.attempts + 1)

    def _own(self, trial: Trial, attempt: int) -> bool:
        key = f"{self._prefix}/{trial.label}-{attempt}"
        if key not in self._known:
            # It is read only once it exists: a network's disk would remember that it was missing.
            self._known[key] = (
                self._store.create(key, self._me) or self._store.read(key) == self._me
            )
        return self._known[key]


class Element:
    def __init__(
        self, run: Run, step: str, array: str, index: int, executor: Executor, callback: Callback
    ) -> None:
        self._run, self._step, self._stage = run, step, int(step.removeprefix("tune-"))
        self._executor, self._callback = executor, callback
        self._claims = Claims(run, f"{jobs_prefix(run)}/claims/{array}", index)
        self._shared = SharedTrials(run, f"{jobs_prefix(run)}/recent/{array}.json", index)
        self._baseline = run.trials.baseline()
        self._running: set[str] = set()
        self._began, self._has_trained = time.monotonic(), False

    def work(self) -> Ending:
        if self._run.step(self._step) is None:
            self._run.save_step(StepRecord(step=self._step))
        evidence = Evidence.of(self._run, self._stage, self._executor, self._baseline)
        ending = None
        try:
            while ending is None:
                ending = self._advance(evidence.with_trials(self._read_trials()))
        except Signalled:
            with suppress(StorageError, OSError), retry.once():
                self._shared.release()
            raise
        self._shared.save()
        return ending

    def _advance(self, evidence: Evidence) -> Ending | None:
        trials, wanted = evidence.trials, self._wanted(evidence.trials)
        if len(trials) >= wanted and all(trial.finished for trial in trials):
            self._run.trials.save_finished()
            return "complete"
        if not (timeout := seconds_left(evidence)) or must_stop(evidence):
            return "stop"
        may_start = self._executor.has_room and self._has_time()
        if may_start and self._start_next(trials) and self._executor.has_room:
            return None
        self._shared.save()
        if self._running:
            self._poll(timeout)
            return None
        are_left = len(trials) < wanted or any(each.state == "interrupted" for each in trials)
        if are_left and not self._has_time():
            raise Signalled
        return "spare"

    def _start_next(self, trials: Sequence[Trial]) -> bool:
        """Whether there may be more to start."""
        for copy in (each for each in trials if not each.finished):
            if copy.label in self._running or self._shared.is_running_elsewhere(copy):
                continue
            if (trial := copy.reread()).finished:
                self._shared.add(trial)
                return True
            if self._claims.take(trial):
                self._start(record_interruption(self._run, trial))
                return True
        if len(trials) >= self._wanted(trials):
            return False
        if (new := self._propose(trials)) is None:
            self._shared.expect(len(trials))
            jobs = self._run.spec.tune.parallel_on_cluster  # which must not all try again at once
            time.sleep(_SECONDS_TO_ASK_AGAIN * random.uniform(1, 1 + jobs / 2))
        elif self._claims.take(new):
            self._start(new)
        return True

    def _propose(self, trials: Sequence[Trial]) -> Trial | None:
        """None if another job was quicker."""
        run = self._run
        if (params := make_sampler(run.spec, run.objective).suggest(trials)) is None:
            return None
        try:
            return run.trials.add(len(trials), self._stage, params)
        except StorageError:
            raise
        except StepwellError:
            run.require_claim()
            return None

    def _start(self, trial: Trial) -> None:
        if trial.finished:
            self._shared.add(trial)
        else:
            self._executor.start(trial)
            self._running.add(trial.label)
            self._shared.add_started(trial)

    def _poll(self, timeout: float) -> None:
        for trial in self._executor.poll(timeout):
            self._shared.add(trial)
            self._running.remove(trial.label)
            self._has_trained = True
            self._callback.on_trial(self._run, trial)

    def _read_trials(self) -> list[Trial]:
        """A budget, and a job that may be about to leave, must know which trials really run."""
        trials, budget = self._shared.read(), self._run.spec.tune.budget
        if len(trials) >= self._wanted(trials) or budget.model_dump(exclude_none=True):
            return self._shared.read_originals()
        return trials

    def _wanted(self, trials: Sequence[Trial]) -> int:
        return trials_wanted(self._run.spec, self._stage, trials)

    def _has_time(self) -> bool:
        """A trial that the limit would cut off is better begun after a requeue."""
        limit, needed = self._run.spec.slurm.time, self._baseline and self._baseline.seconds
        if not (limit and needed and self._has_trained):
            return True
        return time.monotonic() - self._began + needed < _USABLE_SHARE * 60 * in_minutes(limit)
