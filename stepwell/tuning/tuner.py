"""The tuning loop, the same on every engine: ask the sampler, hand the trial to the executor,
and let the gate look whenever a trial ends.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from stepwell.spec.steps import ramp_steps, stage_of, stage_step
from stepwell.storage.records.base import Finding, now
from stepwell.storage.records.step import ConfirmResult, StageResult
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial
from stepwell.tuning.baseline import baseline_notes, baseline_of
from stepwell.tuning.confirmation import add_confirmations, confirmation_result
from stepwell.tuning.cutting_short import cancel_beside_baseline, is_cut_short
from stepwell.tuning.evidence import Evidence, is_healthy
from stepwell.tuning.executor import Executor
from stepwell.tuning.forecast import forecast
from stepwell.tuning.gates import gate
from stepwell.tuning.gates.budget import seconds_left
from stepwell.tuning.gates.new_findings import new_findings
from stepwell.tuning.history import earlier_history, history_notes
from stepwell.tuning.pool import TrialPool
from stepwell.tuning.pruning import standings_of
from stepwell.tuning.samplers import History, MakeSampler, Sampler, make_sampler
from stepwell.tuning.stages import is_complete, may_open_early, next_stage, space_notes

_SECONDS_TO_ASK_AGAIN = 1  # a sampler that cannot say yet
_LOOKS_WHILE_OPENING = 4


class Tuner:
    """`steps` are those that it will be asked for. It opens their small stages early."""

    def __init__(
        self,
        run: Run,
        executor: Executor,
        on_trial: Callable[[Trial], object] = lambda _: None,
        sampler: MakeSampler = make_sampler,
        steps: Sequence[str] = (),
    ) -> None:
        self._run, self._executor, self._make_sampler = run, executor, sampler
        self._pool = TrialPool(run, executor, on_trial)
        self._last_to_open = max((stage_of(s) or 0 for s in ramp_steps(run.spec, steps)), default=0)

    def run_alone(self, trial: Trial) -> Trial:
        """Take a scoring to its end."""
        while not (trial := self._pool.latest(trial)).finished:
            if not self._pool.is_running(trial):
                self._pool.start(trial)
            self._pool.poll(math.inf)
        return trial

    def run_baseline(self) -> StageResult:
        run, baseline = self._run, baseline_of(self._run)
        evidence = self._search(0, baseline, self._last_to_open if run.has_precedent else 0)
        evidence = replace(evidence, usual_training=run.trials.usual_training())
        baseline = self._pool.latest(baseline)
        notes = [*baseline_notes(run, baseline), *history_notes(run, self._history)]
        alone = replace(evidence.with_trials([]), omits_trials=bool(run.trials.search()))
        findings = [*notes, *gate(alone)]
        if _has_stop(findings) and evidence.trials:
            self._pool.cancel(evidence.trials)
        ahead = forecast(evidence) if is_healthy(baseline) else None
        return StageResult(findings=findings, forecast=ahead)

    def run_stage(self, stage: int) -> StageResult:
        """The gate judges the records that ended the stage, not what ends while it is cancelled."""
        run = self._run
        evidence = self._search(stage, run.trials.baseline(), max(self._last_to_open, stage))
        if evidence.on_target:  # one that ends meanwhile is not spared, and may win
            self._cancel_unfinished(evidence)
            evidence = evidence.with_trials(list(map(self._pool.latest, evidence.trials)))
        judged = map(evidence.steps.get, map(stage_step, range(stage)))
        earlier = [finding for step in judged if step for finding in step.findings]
        findings = new_findings([*space_notes(run.spec), *gate(evidence)], earlier, evidence)
        if _has_stop(findings) or not is_complete(evidence):
            self._cancel_unfinished(evidence)
        run.trials.save_finished()
        return StageResult(
            findings=findings,
            stage=stage,
            trials=sum(trial.record.stage == stage for trial in evidence.trials),
            forecast=forecast(evidence) if is_complete(evidence) or evidence.on_target else None,
        )

    def run_confirmation(self) -> ConfirmResult:
        run, pool = self._run, self._pool
        evidence = Evidence.of(run, run.spec.tune.stages, self._executor, run.trials.baseline())
        evidence = evidence.with_trials(run.trials.search())
        trials = add_confirmations(run, evidence)
        while not all(trial.finished for trial in trials):
            begun = [trial for trial in trials if trial.attempt or pool.is_running(trial)]
            if timeout := seconds_left(evidence.with_confirmations(begun)):
                pool.start_waiting(trials)
                pool.poll(timeout, looks=int(run.spec.tune.budget.gpu_hours is not None))
            else:
                pool.cancel(trials)
            trials = list(map(pool.latest, trials))
        return confirmation_result(evidence, trials)

    def _search(self, stage: int, baseline: Trial | None, last: int) -> Evidence:
        """Until the stage is complete or cut short. Nothing cuts the baseline short."""
        run, pool = self._run, self._pool
        evidence = Evidence.of(run, stage, self._executor, baseline)
        trials = run.trials.search() if last else []
        history = replace(self._history, baseline=baseline)
        sampler = self._make_sampler(run.spec, run.objective, history) if last else None
        while True:
            trials, baseline = list(map(pool.latest, trials)), baseline and pool.latest(baseline)
            evidence = replace(evidence, baseline=baseline, trials=trials, moment=now())
            timeout, is_ending = seconds_left(evidence), is_cut_short(evidence)
            if is_complete(evidence) or (stage and is_ending):
                return evidence
            pool.start_waiting([baseline] if baseline and not stage else [])
            if is_ending or sampler is None:
                cancel_beside_baseline(evidence)
                pool.poll(math.inf)
                continue
            if not self._start_trials(evidence, trials, sampler, last):
                timeout = min(timeout, _SECONDS_TO_ASK_AGAIN)
            pool.poll(timeout, self._looks(evidence.with_trials(trials), last))

    def _start_trials(
        self, evidence: Evidence, trials: list[Trial], sampler: Sampler, last: int
    ) -> bool:
        """The interrupted, and then new ones, which it appends. False if the sampler waits."""
        run = self._run
        if run.spec.early_stopping != "none":
            standings = standings_of(run, last, evidence.baseline, trials)
            run.store.write(run.standings_key, standings.encode())
        self._pool.start_waiting(trial for trial in trials if trial.record.stage <= last)
        while self._executor.has_room and (stage := next_stage(evidence.with_trials(trials), last)):
            if (params := sampler.ask(trials)) is None:
                return False
            trials.append(run.trials.add(len(trials), stage, params))
            self._pool.start(trials[-1])
        return True

    def _cancel_unfinished(self, evidence: Evidence) -> None:
        if not all(trial.finished for trial in evidence.trials):
            self._pool.cancel(evidence.trials)

    def _looks(self, evidence: Evidence, last: int) -> int:
        """Early stopping compares the running trials' curves, and a budget counts their hours."""
        spec = self._run.spec
        if self._executor.has_room and may_open_early(evidence, last):
            return _LOOKS_WHILE_OPENING
        return int(spec.early_stopping != "none" or spec.tune.budget.gpu_hours is not None)

    @cached_property
    def _history(self) -> History:
        return earlier_history(self._run)


def _has_stop(findings: list[Finding]) -> bool:
    return any(finding.level == "stop" for finding in findings)
