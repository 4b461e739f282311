"""The tuning loop, the same on every engine: ask the sampler, hand the trial to the executor,
and let the gate look whenever a trial ends.
"""

import math
from collections.abc import Callable, Sequence

from stepwell.spec.steps import stage_step
from stepwell.storage.records.step import StageResult
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial
from stepwell.tuning.baseline import baseline_notes, baseline_params
from stepwell.tuning.evidence import Evidence, is_healthy
from stepwell.tuning.executor import Executor
from stepwell.tuning.forecast import forecast
from stepwell.tuning.gates import gate, must_stop
from stepwell.tuning.gates.budget import seconds_left
from stepwell.tuning.gates.new_findings import new_findings
from stepwell.tuning.samplers import MakeSampler, make_sampler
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
        self._make_sampler = sampler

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
        evidence = self._evidence(0, baseline, [])
        return StageResult(
            findings=[*baseline_notes(run, baseline), *gate(evidence)],
            forecast=forecast(evidence) if is_healthy(baseline) else None,
        )

    def run_stage(self, stage: int) -> StageResult:
        """Run what the stage still lacks, beginning with the trials that were interrupted."""
        run = self._run
        sampler = self._make_sampler(run.spec, run.objective)
        baseline, trials = run.trials.baseline(), run.trials.search()
        queue = [trial for trial in trials if not trial.finished]
        while True:
            evidence = self._evidence(stage, baseline, list(map(_refreshed, trials)))
            wanted, timeout = trials_wanted(run.spec, stage, trials), seconds_left(evidence)
            complete = len(trials) >= wanted and all(trial.finished for trial in trials)
            if complete or not timeout or must_stop(evidence):
                return self._end_stage(evidence, complete)
            while self._executor.has_room and (queue or len(trials) < wanted):
                if queue:
                    self._start(queue.pop(0))
                elif (params := sampler.suggest(trials)) is not None:
                    trials.append(run.trials.add(len(trials), stage, params))
                    self._start(trials[-1])
                else:
                    timeout = min(timeout, _SECONDS_TO_ASK_AGAIN)
                    break
            for trial in self._poll(timeout):
                trials[int(trial.label)] = trial
                if not trial.finished:
                    queue.append(trial)

    def _end_stage(self, evidence: Evidence, complete: bool) -> StageResult:
        """The gate judges the records that ended the stage, not what ends while it is cancelled."""
        run, stage = self._run, evidence.stage
        steps = filter(None, (run.step(stage_step(earlier)) for earlier in range(stage)))
        earlier = [finding for step in steps for finding in step.findings]
        findings = new_findings([*space_notes(run.spec), *gate(evidence)], earlier, evidence)
        if not complete:
            self._executor.cancel()
            for trial in (each.reread() for each in evidence.trials if not each.finished):
                self._on_trial(trial if trial.finished else trial.cancel())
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
        for trial in ended:
            if trial.finished:
                self._on_trial(trial)
        return ended

    def _evidence(self, stage: int, baseline: Trial | None, trials: Sequence[Trial]) -> Evidence:
        run, parallel = self._run, self._executor.parallelism
        rows = run.manifest.splits["validation"].rows if run.spec.has_shards else None
        return Evidence(
            run.spec, run.objective, baseline, trials, stage, parallel, rows, run.resumes
        )


def _refreshed(trial: Trial) -> Trial:
    """A budget counts the time of those that run. One has finished only once it was polled."""
    return trial if trial.finished or (latest := trial.reread()).finished else latest
