"""All that a gate or a forecast may know."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Self

from stepwell.spec import Objective, Spec
from stepwell.spec.steps import stage_step
from stepwell.storage.ranking import on_target
from stepwell.storage.records.base import now
from stepwell.storage.records.step import Precedent, StepRecord
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial
from stepwell.tuning.executor import Executor

FIRST_TRIALS = 7  # the default ramp, within which a broken sweep must show


def is_healthy(trial: Trial) -> bool:
    return trial.state in ("succeeded", "pruned")


@dataclass(frozen=True)
class Evidence:
    spec: Spec
    objective: Objective
    baseline: Trial | None
    trials: Sequence[Trial]  # in launch order
    stage: int  # 0 for the baseline's
    parallel: int = 1
    validation_rows: int | None = None  # known if there are shards
    resumes: int = 0
    moment: datetime = field(default_factory=now)
    steps: Mapping[str, StepRecord] = field(default_factory=dict)  # in order, up to this stage's
    resumed_at: Sequence[datetime] = ()
    stays_warm: bool = False  # as the executor says
    usual_training: Precedent | None = None
    confirmations: Sequence[Trial] = ()
    omits_trials: bool = False  # those beside the baseline, which are for the next gate to judge

    @classmethod
    def of(cls, run: Run, stage: int, executor: Executor, baseline: Trial | None) -> Self:
        """As yet without search trials."""
        names = ["preprocess", *map(stage_step, range(stage + 1))]
        return cls(
            run.spec,
            run.objective,
            baseline,
            trials=[],
            stage=stage,
            parallel=executor.parallelism,
            validation_rows=run.manifest.splits["validation"].rows if run.spec.has_shards else None,
            resumes=run.resumes,
            steps={name: step for name in names if (step := run.step(name))},
            resumed_at=run.resumed_at,
            stays_warm=executor.STAYS_WARM,
            usual_training=run.trials.usual_training(),
            confirmations=run.trials.confirmations() if run.spec.tune.confirm else (),
        )

    def with_trials(self, trials: Sequence[Trial]) -> Self:
        return replace(self, trials=list(trials), moment=now())

    def with_confirmations(self, begun: Sequence[Trial]) -> Self:
        """Beside those of trials that are no longer among the best."""
        by_label = {trial.label: trial for trial in (*self.confirmations, *begun)}
        spending = [each for each in by_label.values() if each.attempt or each in begun]
        return replace(self, confirmations=spending, moment=now())

    @cached_property
    def trainings(self) -> list[Trial]:
        return [self.baseline, *self.trials] if self.baseline else list(self.trials)

    @cached_property
    def healthy(self) -> list[Trial]:
        """With the baseline."""
        return [trial for trial in self.trainings if is_healthy(trial)]

    @cached_property
    def left(self) -> int:
        """The trials that have not begun, or not finished."""
        return 0 if self.on_target else self.spec.trials - sum(t.finished for t in self.trials)

    @cached_property
    def on_target(self) -> Trial | None:
        return on_target(self.trainings, self.spec, self.objective)

    @cached_property
    def confirmations_left(self) -> int:
        """At most, since fewer trials may be able to win. Earlier ones may be of other trials."""
        repeats = self.spec.tune.confirm
        candidates = min(repeats, len(self.trials) + self.left) + 1
        done = 0 if self.left else sum(trial.finished for trial in self.confirmations)
        return max(candidates * repeats - done, 0)

    @property
    def in_last_stage(self) -> bool:
        """A ramp that is cut short ends with the stage that reaches N."""
        ramp = self.spec.tune.ramp
        if not 0 < self.stage <= len(ramp):
            return self.stage > 0
        earlier = sum(trial.record.stage < self.stage for trial in self.trials)
        return max(earlier + ramp[self.stage - 1], len(self.trials)) >= self.spec.trials

    @property
    def is_early(self) -> bool:
        """Whether a stop would still save much. With a short ramp, so do the first trials."""
        few = len(self.healthy) <= FIRST_TRIALS + 1
        return (few or not self.in_last_stage) and self.left > 0

    @property
    def has_enough_trials(self) -> bool:
        """Whether the trials so far may speak for the space, or are all that there will be."""
        return len(self.trials) >= FIRST_TRIALS or not self.left
