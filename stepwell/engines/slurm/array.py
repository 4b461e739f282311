"""A job of an array: it takes trial after trial, and leaves as soon as none is left to begin.

The jobs start whenever Slurm has room, so none of them leads. Each proposes from all the results
in the store, and claims an attempt before it starts it. The gate has a job of its own.
"""

import math
import random
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from stepwell.engines.local.srun.executor import Signalled
from stepwell.engines.slurm.attempts import Ending
from stepwell.engines.slurm.claims import Claims
from stepwell.engines.slurm.requeues import record_interruption
from stepwell.engines.slurm.shared_trials import SharedTrials
from stepwell.errors import StepwellError, StorageError
from stepwell.spec.slurm import in_minutes
from stepwell.spec.steps import stage_of
from stepwell.storage import retry
from stepwell.storage.jobs import jobs_prefix
from stepwell.storage.records.step import StepRecord
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial, progress_interval
from stepwell.tuning.baseline import baseline_of
from stepwell.tuning.confirmation import add_confirmations
from stepwell.tuning.evidence import Evidence
from stepwell.tuning.executor import Executor
from stepwell.tuning.gates import must_stop
from stepwell.tuning.gates.budget import seconds_left
from stepwell.tuning.history import earlier_history
from stepwell.tuning.samplers import History, make_sampler
from stepwell.tuning.stages import may_open_early, next_stage
from stepwell.workflow.callback import Callback

_SECONDS_TO_ASK_AGAIN = 0.5
_USABLE_SHARE = 0.9  # of a job's time
_SHARE_TO_WAIT, _MIN_SECONDS_TO_WAIT = 0.5, 10  # of a training's time, for a stage to open


class Element:
    """`steps` overlap: they are the ramp's, perhaps with the baseline's, or else a single one."""

    def __init__(
        self,
        run: Run,
        steps: Sequence[str],
        array: str,
        index: int,
        executor: Executor,
        callback: Callback,
    ) -> None:
        self._run, self._step, self._executor, self._callback = run, steps[0], executor, callback
        self._stages = [stage for step in steps if (stage := stage_of(step))]
        self._claims = Claims(run, f"{jobs_prefix(run)}/claims/{array}", index)
        self._shared = SharedTrials(run, f"{jobs_prefix(run)}/recent/{array}.json", index)
        self._running: set[str] = set()
        self._began, self._has_trained = time.monotonic(), False
        self._idle_since = self._began

    def work(self) -> Ending:
        run = self._run
        if run.step(self._step) is None:
            run.save_step(StepRecord(step=self._step))
        baseline = baseline_of(run) if self._step == "train" else run.trials.baseline()
        stage = min(self._stages, default=run.spec.tune.stages)
        self._known = Evidence.of(run, stage, self._executor, baseline)
        if self._step == "confirm":
            evidence = self._known.with_trials(run.trials.search())
            return self._run_given(add_confirmations(run, evidence), evidence)
        if self._step == "train" and baseline and self._run_given([baseline], None) == "stop":
            return "stop"
        ending = None
        try:
            while ending is None:
                ending = self._advance(self._read_evidence())
        except Signalled:
            with suppress(StorageError, OSError), retry.once():
                self._shared.release()
            raise
        self._shared.save()
        return ending

    def _run_given(self, trials: list[Trial], budgeted: Evidence | None) -> Ending:
        """Those that no sampler proposes: the baseline, or the confirmations."""
        while True:
            trials = [trial if trial.finished else trial.reread() for trial in trials]
            if all(trial.finished for trial in trials) and not self._running:
                has_failed = trials[0].kind == TrialKind.BASELINE and trials[0].cause
                is_fatal = has_failed and has_failed not in self._run.spec.tune.ignore
                return "stop" if is_fatal else "complete"
            begun = [trial for trial in trials if trial.attempt]
            timeout = seconds_left(budgeted.with_confirmations(begun)) if budgeted else math.inf
            if not timeout:
                return "stop"
            for trial in (t for t in trials if not (t.finished or t.label in self._running)):
                if self._executor.has_room and self._has_time() and self._claims.take(trial):
                    self._start(record_interruption(self._run, trial))
            if self._running:
                self._poll(timeout)
            elif self._has_time():
                return "spare"
            else:
                raise Signalled

    def _advance(self, evidence: Evidence) -> Ending | None:
        trials, last = evidence.trials, self._stages[-1]
        stage, timeout = next_stage(evidence, last), seconds_left(evidence)
        if stage is None and all(trial.finished for trial in trials):
            self._run.trials.save_finished()
            return "complete"
        if not timeout or evidence.on_target or must_stop(evidence):
            # A stop ends the whole array, and nothing may cut the baseline short.
            return "stop" if evidence.baseline and evidence.baseline.finished else self._leave()
        may_start = self._executor.has_room and self._has_time()
        if may_start and self._start_next(trials, stage) and self._executor.has_room:
            return None
        self._shared.save()
        waits = may_start and self._executor.has_room and self._waits_for_stage(evidence)
        pause = progress_interval(self._run.store, time.monotonic() - self._began) / 2
        if self._running:
            self._poll(min(timeout, pause) if waits else timeout)
        elif waits:
            time.sleep(pause)
        elif (stage or any(t.state == "interrupted" for t in trials)) and not self._has_time():
            raise Signalled
        else:
            return "spare"
        return None

    def _leave(self) -> Ending | None:
        if self._running:
            self._poll(math.inf)
        return None if self._running else "spare"

    def _waits_for_stage(self, evidence: Evidence) -> bool:
        """It holds a GPU meanwhile, so it gives up on a trial that is slow to show its health."""
        usual, idle = evidence.usual_training, time.monotonic() - self._idle_since
        patience = max(_SHARE_TO_WAIT * usual.seconds if usual else 0, _MIN_SECONDS_TO_WAIT)
        return may_open_early(evidence, self._stages[-1]) and idle < patience

    def _start_next(self, trials: Sequence[Trial], stage: int | None) -> bool:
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
        if stage is None:
            return False
        if (new := self._propose(trials, stage)) is None:
            self._shared.expect(len(trials))
            jobs = self._run.spec.tune.parallel_on_cluster  # which must not all try again at once
            time.sleep(_SECONDS_TO_ASK_AGAIN * random.uniform(1, 1 + jobs / 2))
        elif self._claims.take(new):
            self._start(new)
        return True

    def _propose(self, trials: Sequence[Trial], stage: int) -> Trial | None:
        """None if another job was quicker."""
        run, history = self._run, replace(self._history, baseline=self._known.baseline)
        if (params := make_sampler(run.spec, run.objective, history).ask(trials)) is None:
            return None
        try:
            return run.trials.add(len(trials), stage, params)
        except StorageError:
            raise
        except StepwellError:
            run.require_claim()
            return None

    def _start(self, trial: Trial) -> None:
        if not trial.finished:
            self._executor.start(trial)
            self._running.add(trial.label)
        if trial.kind == TrialKind.SEARCH:
            (self._shared.add if trial.finished else self._shared.add_started)(trial)

    def _poll(self, timeout: float) -> None:
        for trial in self._executor.poll(timeout):
            if trial.kind == TrialKind.SEARCH:
                self._shared.add(trial)
            self._running.remove(trial.label)
            self._has_trained, self._idle_since = True, time.monotonic()
            self._callback.on_trial(self._run, trial)

    def _read_evidence(self) -> Evidence:
        """A budget, and a job that finds nothing to begin, must know how the trials stand."""
        if (baseline := self._known.baseline) and not baseline.finished:
            self._known = replace(self._known, baseline=baseline.reread())
        evidence = self._known.with_trials(self._shared.read())
        has_budget = self._run.spec.tune.budget.model_dump(exclude_none=True)
        if has_budget or next_stage(evidence, self._stages[-1]) is None:
            return evidence.with_trials(self._shared.read_originals())
        return evidence

    @cached_property
    def _history(self) -> History:
        return earlier_history(self._run)

    def _has_time(self) -> bool:
        """A trial that the limit would cut off is better begun after a requeue."""
        limit, usual = self._run.spec.slurm.time, self._known.usual_training
        if not (limit and usual and self._has_trained):
            return True
        needed = time.monotonic() - self._began + usual.seconds
        return needed < _USABLE_SHARE * 60 * in_minutes(limit)
