"""A job of an array: it takes trial after trial, and leaves as soon as none is left to begin.

The jobs start whenever Slurm has room, so none of them leads. Each proposes from all the results
in the store, and claims an attempt before it starts it. The gate has a job of its own.
"""

import random
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from stepwell.engines.local.srun.executor import Signalled
from stepwell.engines.slurm.attempts import Ending
from stepwell.engines.slurm.claims import Claims
from stepwell.engines.slurm.shared_trials import SharedTrials
from stepwell.engines.slurm.slots import Slots
from stepwell.errors import StepwellError, StorageError
from stepwell.spec.steps import stage_of
from stepwell.storage import retry
from stepwell.storage.jobs import jobs_prefix
from stepwell.storage.records.step import StepRecord
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial, progress_interval
from stepwell.tuning.baseline import baseline_of
from stepwell.tuning.confirmation import add_confirmations
from stepwell.tuning.cutting_short import cancel_beside_baseline, is_cut_short
from stepwell.tuning.evidence import Evidence
from stepwell.tuning.executor import Executor
from stepwell.tuning.gates.budget import seconds_left
from stepwell.tuning.history import earlier_history
from stepwell.tuning.samplers import History, make_sampler
from stepwell.tuning.stages import may_open_early, next_stage
from stepwell.workflow.callback import Callback

_SECONDS_TO_ASK_AGAIN = 0.5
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
        self._run, self._step, self._executor = run, steps[0], executor
        self._stages = [stage for step in steps if (stage := stage_of(step))]
        claims = Claims(run, f"{jobs_prefix(run)}/claims/{array}", index)
        self._slots = Slots(run, claims, executor, callback)
        self._shared = SharedTrials(run, f"{jobs_prefix(run)}/recent/{array}.json", index)

    def work(self) -> Ending:
        run = self._run
        if run.step(self._step) is None:
            run.save_step(StepRecord(step=self._step))
        if self._step == "confirm":
            known = self._known.with_trials(run.trials.search())
            trials = add_confirmations(run, known)
            return self._slots.share_out(
                trials, lambda t: seconds_left(known.with_confirmations(t))
            )
        if self._step == "train":
            self._slots.share_out([baseline_of(run)])
        return self._search()

    def _search(self) -> Ending:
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

    def _advance(self, evidence: Evidence) -> Ending | None:
        trials, slots, baseline = evidence.trials, self._slots, evidence.baseline
        stage, timeout = next_stage(evidence, self._stages[-1]), seconds_left(evidence)
        if baseline and baseline.cause and baseline.cause not in evidence.spec.tune.ignore:
            return "stop"
        if stage is None and all(trial.finished for trial in trials):
            self._run.trials.save_finished()
            return "complete"
        is_ending = is_cut_short(evidence)
        # A stop ends the whole array, and nothing may cut the baseline short.
        if is_ending and baseline and baseline.finished:
            return "stop"
        if is_ending:
            cancel_beside_baseline(evidence)
        may_start = slots.may_start and not is_ending
        if may_start and self._start_next(trials, stage) and slots.may_start:
            return None
        self._shared.save()
        waits = may_start and slots.may_start and self._waits_for_stage(evidence)
        pause = progress_interval(self._run.store, time.monotonic() - slots.began) / 2
        if slots.running:
            for trial in slots.poll(pause if waits or is_ending else timeout):
                self._shared.add(trial)
        elif waits:
            time.sleep(pause)
        elif (stage or any(t.state == "interrupted" for t in trials)) and not slots.has_time:
            raise Signalled
        else:
            return "spare"
        return None

    def _waits_for_stage(self, evidence: Evidence) -> bool:
        """It holds a GPU meanwhile, so it gives up on a trial that is slow to show its health."""
        usual, idle = evidence.usual_training, time.monotonic() - self._slots.idle_since
        patience = max(_SHARE_TO_WAIT * usual.seconds if usual else 0, _MIN_SECONDS_TO_WAIT)
        return may_open_early(evidence, self._stages[-1]) and idle < patience

    def _start_next(self, trials: Sequence[Trial], stage: int | None) -> bool:
        """Whether there may be more to start."""
        for copy in (each for each in trials if not each.finished):
            if copy.label in self._slots.running or self._shared.is_running_elsewhere(copy):
                continue
            if (trial := copy.reread()).finished:
                self._shared.add(trial)
                return True
            if self._take(trial):
                return True
        if stage is None:
            return False
        if (new := self._propose(trials, stage)) is None:
            self._shared.expect(len(trials))
            jobs = self._run.spec.tune.parallel_on_cluster  # which must not all try again at once
            time.sleep(_SECONDS_TO_ASK_AGAIN * random.uniform(1, 1 + jobs / 2))
        else:
            self._take(new)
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

    def _take(self, trial: Trial) -> bool:
        if taken := self._slots.take(trial):
            (self._shared.add if taken.finished else self._shared.add_started)(taken)
        return bool(taken)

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
    def _known(self) -> Evidence:
        """All but the trials."""
        run, stage = self._run, min(self._stages, default=self._run.spec.tune.stages)
        return Evidence.of(run, stage, self._executor, run.trials.baseline())

    @cached_property
    def _history(self) -> History:
        return earlier_history(self._run)
