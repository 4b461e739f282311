"""How far a run has come, worked out from its records."""

from dataclasses import dataclass
from typing import Self

from stepwell.storage import Store
from stepwell.storage.records.base import Finding
from stepwell.storage.records.heartbeat import Heartbeat, Process
from stepwell.storage.records.step import (
    ChampionScore,
    ConfirmResult,
    EvaluateResult,
    Evaluation,
    Forecast,
    PreprocessResult,
    RegisterResult,
    Registration,
    StageResult,
    Status,
    StepRecord,
)
from stepwell.storage.records.trial import Scores
from stepwell.storage.run import Result, Run
from stepwell.storage.trial import Trial

NOT_HELD_OUT = "test-not-held-out"


@dataclass(frozen=True)
class RunState:
    status: Status
    error: str | None
    steps: dict[str, StepRecord]  # those that have begun

    @classmethod
    def of(cls, run: Run) -> Self:
        # Asked first: a driver that ends in good order writes its last record before it goes.
        abandoned = is_abandoned(run.store, run.record.driver, run.heartbeat_key)
        steps = {name: step for name in run.record.steps if (step := run.step(name))}
        for step in steps.values():
            if step.state not in ("running", "succeeded"):
                return cls(step.state, step.error, steps)
        passed = sum(step.state == "succeeded" for step in steps.values())
        if passed == len(run.record.steps) or any(run.ends_at(step) for step in steps.values()):
            return cls("succeeded", None, steps)
        if not abandoned:
            return cls("running", None, steps)
        for name, step in steps.items():
            if step.state == "running":
                steps[name] = step.replace(state="failed")
        return cls("failed", "The process that drove this run was killed.", steps)

    def _result(self, kind: type[Result]) -> Result | None:
        results = (step.result for step in self.steps.values() if step.state == "succeeded")
        return next((result for result in results if isinstance(result, kind)), None)

    @property
    def preprocessed(self) -> PreprocessResult | None:
        return self._result(PreprocessResult)

    @property
    def unchanged_since(self) -> str | None:
        """The earlier run that has spared this one its work."""
        ended_there = self.status == "succeeded" and len(self.steps) == 1
        return self.preprocessed.unchanged_since if self.preprocessed and ended_there else None

    @property
    def confirmation(self) -> ConfirmResult | None:
        return self._result(ConfirmResult)

    @property
    def evaluation(self) -> Evaluation | None:
        return result.evaluation if (result := self._result(EvaluateResult)) else None

    @property
    def test(self) -> Scores | None:
        return (self.evaluation.test or None) if self.evaluation else None

    @property
    def registration(self) -> Registration | None:
        return result.registration if (result := self._result(RegisterResult)) else None

    @property
    def champion_score(self) -> ChampionScore | None:
        """The champion may have changed since evaluate."""
        later = self.registration.champion if self.registration else None
        return later or (self.evaluation.champion if self.evaluation else None)

    @property
    def findings(self) -> list[Finding]:
        """A gate's finding sums up all trials so far, so it replaces an earlier gate's."""
        latest: dict[object, Finding] = {}
        for step in self.steps.values():
            gated = isinstance(step.result, StageResult)
            latest |= {each.code if gated else each: each for each in step.findings}
        return list(latest.values())

    @property
    def forecast(self) -> Forecast | None:
        """The last gate's."""
        results = (step.result for step in reversed(self.steps.values()))
        forecasts = (each.forecast for each in results if isinstance(each, StageResult))
        return next(filter(None, forecasts), None)


def is_running(run: Run) -> bool:
    return RunState.of(run).status == "running"


def is_test_held_out(run: Run) -> bool:
    """False if the search may have chosen by the rows that `evaluate.command` scores."""
    found = (each for each in RunState.of(run).findings if each.level == "warning")
    return NOT_HELD_OUT in run.spec.tune.ignore or all(each.code != NOT_HELD_OUT for each in found)


def shown_state(trial: Trial, run_status: Status) -> str:
    """A trial that did not finish is running for as long as its run is, and then cancelled."""
    if trial.finished:
        return trial.state
    return "running" if run_status == "running" else "cancelled"


def is_abandoned(store: Store, driver: Process | None, heartbeat_key: str) -> bool:
    if driver is None or driver.is_here:
        return driver is not None and driver.is_gone()
    heartbeat = Heartbeat.find(store, heartbeat_key)
    return bool(heartbeat and heartbeat.is_lost)
