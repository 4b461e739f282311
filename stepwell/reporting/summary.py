"""A run's summary: what `--json` prints and the Python verbs return. Its keys are public."""

from dataclasses import dataclass
from typing import Any, Self, TypedDict

from stepwell.registry.versions import Versions
from stepwell.storage.records.base import Finding
from stepwell.storage.records.run import Run
from stepwell.storage.records.step import (
    ChampionScore,
    Evaluation,
    Forecast,
    Registration,
    Status,
    StepRecord,
)
from stepwell.storage.records.transform import Classes, TableInputs
from stepwell.storage.records.trial import Scores, Trial, ranked

Json = dict[str, Any]


class Summary(TypedDict):
    """docs/commands.md describes each key. Parts that were not reached are None or empty."""

    run: str
    status: Status
    error: str | None
    waiting: str | None
    forecast: Json | None
    data: Json | None
    objective: Json | None
    baseline: Json | None
    stages: list[Json]
    findings: list[Json]
    trials: list[Json]
    best: Json | None
    test: Scores | None
    test_by_target: dict[str, Scores] | None
    test_intervals: Json | None
    boosting: Json | None
    comparison: Json | None
    unchanged_since: str | None
    drift: Json | None
    model: Json | None
    report: str | None
    jobs: list[Json]


@dataclass(frozen=True)
class Progress:
    """How far a run has come."""

    status: Status
    error: str | None
    steps: dict[str, StepRecord]  # those that have begun

    @classmethod
    def of(cls, run: Run) -> Self:
        # Asked first: a driver that ends in good order writes its last record before it goes.
        abandoned = _is_abandoned(run)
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
                steps[name] = step.model_copy(update={"state": "failed"})
        return cls("failed", "The process that drove this run was killed.", steps)

    def passed(self, step: str) -> StepRecord | None:
        record = self.steps.get(step)
        return record if record and record.state == "succeeded" else None

    @property
    def unchanged_since(self) -> str | None:
        """The earlier run that has spared this one its work."""
        step = self.passed("preprocess")
        return (
            step.unchanged_since
            if step and self.status == "succeeded" and len(self.steps) == 1
            else None
        )

    @property
    def evaluation(self) -> Evaluation | None:
        step = self.passed("evaluate")
        return step.evaluation if step else None

    @property
    def test(self) -> Scores | None:
        return (self.evaluation.test or None) if self.evaluation else None

    @property
    def registration(self) -> Registration | None:
        step = self.passed("register")
        return step.registration if step else None

    @property
    def rival(self) -> ChampionScore | None:
        """The champion may have changed since evaluate."""
        later = self.registration.champion if self.registration else None
        return later or (self.evaluation.champion if self.evaluation else None)

    @property
    def findings(self) -> list[Finding]:
        """A gate's finding sums up all trials so far, so it replaces an earlier gate's."""
        latest: dict[object, Finding] = {}
        for name, step in self.steps.items():
            gated = step.stage or name == "train"
            latest |= {each.code if gated else each: each for each in step.findings}
        return list(latest.values())

    @property
    def forecast(self) -> Forecast | None:
        """The last gate's."""
        made = [step.forecast for step in self.steps.values() if step.forecast]
        return made[-1] if made else None


def _is_abandoned(run: Run) -> bool:
    driver = run.record.driver
    if driver is None or driver.is_here:
        return driver is not None and driver.is_gone()
    return bool((pulse := run.pulse()) and pulse.is_lost)


def summarize(run: Run) -> Summary:
    progress = Progress.of(run)
    prepared, evaluation = progress.passed("preprocess"), progress.evaluation
    baseline, trials = run.trial(None), run.trials()
    jobs = run.batch.jobs()
    reasons = [*(step.waiting for step in progress.steps.values()), *(job.reason for job in jobs)]
    best = ranked([baseline, *trials], run.objective) if prepared else []
    return Summary(
        run=run.id,
        status=progress.status,
        error=progress.error,
        waiting=next(filter(None, reasons), None),
        forecast=progress.forecast.model_dump() if progress.forecast else None,
        data=_data(run, prepared) if prepared and run.spec.data.source else None,
        objective={"metric": run.objective.metric, "goal": run.objective.goal}
        if prepared
        else None,
        baseline=_trial(baseline, progress) if baseline else None,
        stages=[
            {"trials": step.trials, "verdict": "pass" if step.state == "succeeded" else "stop"}
            for step in progress.steps.values()
            if step.trials
        ],
        findings=[finding.model_dump() for finding in progress.findings],
        trials=[_trial(trial, progress) for trial in trials],
        best=_best(best[0]) if best else None,
        test=progress.test,
        test_by_target=evaluation.by_target if evaluation else None,
        test_intervals=evaluation.model_dump(mode="json")["intervals"] if evaluation else None,
        comparison=progress.rival.model_dump() if progress.rival else None,
        unchanged_since=progress.unchanged_since,
        drift=prepared.drift.model_dump() if prepared and prepared.drift else None,
        boosting=evaluation.boosting.model_dump() if evaluation and evaluation.boosting else None,
        model=_model(run, progress.registration) if progress.registration else None,
        report=run.store.uri(run.report_key) if run.store.size(run.report_key) else None,
        jobs=[job.model_dump() for job in jobs],
    )


def shown_state(trial: Trial, run_status: Status) -> str:
    """A trial that did not finish is running for as long as its run is, and then cancelled."""
    if trial.finished:
        return trial.state
    return "running" if run_status == "running" else "cancelled"


def _data(run: Run, step: StepRecord) -> Json:
    if step.files:
        nothing: Json = {"task": None, "rows": {}, "columns": {}, "classes": None, "reused": None}
        files = {"dataset": step.files.fingerprint[:16], "files": step.files.count}
        return nothing | {"counts": {}} | files
    inputs, target = run.manifest.transform.inputs, run.manifest.transform.target
    columns = inputs.columns if isinstance(inputs, TableInputs) else []
    return {
        "task": target.task,
        "rows": {name: split.rows for name, split in run.manifest.splits.items()},
        "columns": {column.name: column.kind for column in columns},
        "classes": target.labels if isinstance(target, Classes) else None,
        "counts": run.manifest.counts,
        "dataset": step.dataset,
        "reused": step.reused,
        "files": None,
    }


def _trial(trial: Trial, progress: Progress) -> Json:
    return {
        "id": trial.record.number,
        "stage": trial.record.stage,
        "params": trial.record.params,
        "state": shown_state(trial, progress.status),
        "cause": trial.cause,
        "value": trial.value,
        "attempts": trial.attempts,
        "seconds": trial.seconds if trial.finished or progress.status == "running" else None,
        "usage": usage.model_dump() if trial.attempt and (usage := trial.attempt.usage) else None,
    }


def _best(trial: Trial) -> Json:
    return {"trial": trial.record.number, "params": trial.record.params, "value": trial.value}


def _model(run: Run, registration: Registration) -> Json:
    files = Versions(run.store, registration.name).get(registration.version).files
    return registration.model_dump(exclude={"champion"}) | {"uri": run.store.uri(files)}
