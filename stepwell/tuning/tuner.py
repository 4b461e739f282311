"""The tuning loop, the same on every engine: ask the sampler, hand the trial to the executor,
and let the gate look whenever a trial ends.
"""

import math
import time
from collections.abc import Callable

from stepwell.spec.steps import stage_step
from stepwell.storage import in_parallel
from stepwell.storage.records.step import StageResult
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial, progress_interval
from stepwell.tuning.baseline import baseline_notes, baseline_params
from stepwell.tuning.evidence import Evidence, is_healthy
from stepwell.tuning.executor import Executor
from stepwell.tuning.forecast import forecast
from stepwell.tuning.gates import gate, must_stop
from stepwell.tuning.gates.budget import seconds_left
from stepwell.tuning.gates.new_findings import new_findings
from stepwell.tuning.pruning import standings_of
from stepwell.tuning.samplers import History, MakeSampler, make_sampler
from stepwell.tuning.stages import space_notes, trials_wanted

_SECONDS_TO_ASK_AGAIN = 1  # a sampler that cannot say yet


class Tuner:
    """`on_trial` hears of each trial when it starts, and when it has finished."""

    def __init__(
        self,
        run: Run,
        executor: Executor,
        on_trial: Callable[[Trial], object] = lambda _: None,
        sampler: MakeSampler = make_sampler,
    ) -> None:
        self._run, self._executor, self._on_trial = run, executor, on_trial
        self._make_sampler, self._began = sampler, time.monotonic()
        self._next_look = self._began + progress_interval(run.store)

    def run_alone(self, trial: Trial) -> Trial:
        """Take the baseline or a scoring to its end."""
        while not trial.finished:
            self._start(trial)
            [trial] = self._poll(math.inf)
        return trial

    def run_baseline(self) -> StageResult:
        run = self._run
        baseline = run.trials.baseline() or run.trials.add_baseline(baseline_params(run))
        baseline = self.run_alone(baseline)
        evidence = Evidence.of(run, 0, self._executor, baseline)
        return StageResult(
            findings=[*baseline_notes(run, baseline), *gate(evidence)],
            forecast=forecast(evidence) if is_healthy(baseline) else None,
        )

    def run_stage(self, stage: int) -> StageResult:
        """Run what the stage still lacks, beginning with the trials that were interrupted."""
        run = self._run
        sampler = self._make_sampler(run.spec, run.objective, History(run.trials.baseline()))
        evidence = Evidence.of(run, stage, self._executor, run.trials.baseline())
        trials = run.trials.search()
        queue = [trial for trial in trials if not trial.finished]
        while True:
            seconds_to_look = self._look_at_running(trials)
            evidence = evidence.with_trials(trials)
            wanted, timeout = trials_wanted(run.spec, stage, trials), seconds_left(evidence)
            complete = len(trials) >= wanted and all(trial.finished for trial in trials)
            if complete or not timeout or must_stop(evidence):
                return self._end_stage(evidence, complete)
            if run.spec.early_stopping != "none":
                standings = standings_of(run, stage, evidence.baseline, trials)
                run.store.write(run.standings_key, standings.encode())
            while self._executor.has_room and (queue or len(trials) < wanted):
                if queue:
                    self._start(queue.pop(0))
                elif (params := sampler.suggest(trials)) is not None:
                    trials.append(run.trials.add(len(trials), stage, params))
                    self._start(trials[-1])
                else:
                    timeout = min(timeout, _SECONDS_TO_ASK_AGAIN)
                    break
            for trial in self._poll(min(timeout, seconds_to_look)):
                trials[int(trial.label)] = trial
                if not trial.finished:
                    queue.append(trial)

    def _end_stage(self, evidence: Evidence, complete: bool) -> StageResult:
        """The gate judges the records that ended the stage, not what ends while it is cancelled."""
        run, stage = self._run, evidence.stage
        judged = map(evidence.steps.get, map(stage_step, range(stage)))
        earlier = [finding for step in judged if step for finding in step.findings]
        findings = new_findings([*space_notes(run.spec), *gate(evidence)], earlier, evidence)
        if not complete:
            self._executor.cancel()
            for trial in (each.reread() for each in evidence.trials if not each.finished):
                self._on_trial(trial if trial.finished else trial.cancel())
        run.trials.save_finished()
        return StageResult(
            findings=findings,
            stage=stage,
            trials=sum(trial.record.stage == stage for trial in evidence.trials),
            forecast=forecast(evidence) if complete else None,
        )

    def _start(self, trial: Trial) -> None:
        self._executor.start(trial)
        self._on_trial(trial)

    def _poll(self, timeout: float) -> list[Trial]:
        ended = self._executor.poll(timeout)
        self._run.trials.remember(ended)
        for trial in ended:
            if trial.finished:
                self._on_trial(trial)
        return ended

    def _look_at_running(self, trials: list[Trial]) -> float:
        """Read them again now and then, if they matter. Returns the seconds until the next time.

        Early stopping compares their curves, and a budget counts their GPU-hours.
        """
        spec, store = self._run.spec, self._run.store
        if spec.early_stopping == "none" and spec.tune.budget.gpu_hours is None:
            return math.inf
        if (moment := time.monotonic()) >= self._next_look:
            for trial in in_parallel(Trial.reread, (each for each in trials if not each.finished)):
                if not trial.finished:  # that, only the executor may say
                    trials[int(trial.label)] = trial
            self._next_look = time.monotonic() + progress_interval(store, moment - self._began)
        return self._next_look - moment
