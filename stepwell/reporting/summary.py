"""A run's summary: what `--json` prints and the Python verbs return. Its keys are public."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean, stdev
from typing import Any, TypedDict

from stepwell.registry.versions import Versions
from stepwell.reporting.gains import confirming, gain_of
from stepwell.storage.advice import command_for
from stepwell.storage.jobs import jobs_of
from stepwell.storage.ranking import pareto_front, winner
from stepwell.storage.records.base import Part
from stepwell.storage.records.step import (
    PreprocessResult,
    Registration,
    StageResult,
    Status,
)
from stepwell.storage.records.transform import Classes, TableInputs
from stepwell.storage.records.trial import Scores
from stepwell.storage.run import Run
from stepwell.storage.status import RunState, shown_state
from stepwell.storage.trial import Trial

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
    gain: Json | None
    confirm_command: str | None
    repeats: Json | None
    confirmation: list[Json]
    front: list[Json]
    test: Scores | None
    test_by_target: dict[str, Scores] | None
    test_intervals: Json | None
    test_baseline: Json | None
    boosting: Json | None
    comparison: Json | None
    unchanged_since: str | None
    drift: Json | None
    model: Json | None
    report: str | None
    jobs: list[Json]


def summarize(run: Run) -> Summary:
    state = RunState.of(run)
    prepared, evaluation = state.preprocessed, state.evaluation
    baseline, trials = run.trials.baseline(), run.trials.search()
    jobs = jobs_of(run)
    reasons = [*(step.waiting for step in state.steps.values()), *(job.reason for job in jobs)]
    trainings, confirmed = [baseline, *trials] if baseline else [], state.confirmation
    best = winner(run, trainings) if trainings else None
    front = pareto_front(trainings, run.spec, run.objective) if trainings else []
    candidates = confirmed.candidates if confirmed else []
    shipped = evaluation.trial if evaluation else best.record.number if best else None
    gain, confirm = gain_of(run, state, shipped), confirming(run, state, shipped)
    return Summary(
        run=run.id,
        status=state.status,
        error=state.error,
        waiting=next(filter(None, reasons), None),
        forecast=state.forecast.model_dump() if state.forecast else None,
        data=_data(run, prepared) if prepared and run.spec.data.source else None,
        objective=asdict(run.objective) if prepared else None,
        baseline=_baseline(baseline, state) if baseline else None,
        stages=[
            {"trials": step.result.trials, "verdict": "stop" if step.state == "stopped" else "pass"}
            for step in state.steps.values()
            if isinstance(step.result, StageResult) and step.result.trials
        ],
        findings=[finding.model_dump() for finding in state.findings],
        trials=[_trial(trial, state) for trial in trials],
        best=_result(best) if best else None,
        gain=_json(gain),
        confirm_command=command_for(run.store, *confirm) if confirm else None,
        repeats=repeats_of(run, trials),
        confirmation=[each.model_dump(mode="json") for each in candidates],
        front=[_result(trial) | {"metrics": trial.metrics} for trial in front],
        test=state.test,
        test_by_target=evaluation.by_target if evaluation else None,
        test_intervals=evaluation.model_dump(mode="json")["intervals"] if evaluation else None,
        test_baseline=_json(evaluation and evaluation.baseline),
        comparison=_json(state.champion_score),
        unchanged_since=state.unchanged_since,
        drift=_json(prepared and prepared.drift),
        boosting=_json(evaluation and evaluation.boosting),
        model=_model(run, state.registration) if state.registration else None,
        report=run.store.uri(run.report_key) if run.store.size(run.report_key) else None,
        jobs=[job.model_dump() for job in jobs],
    )


def repeats_of(run: Run, trials: Sequence[Trial]) -> Json | None:
    """The spread of a sweep of seeds alone."""
    values = [t.value or 0.0 for t in trials if t.state == "succeeded" and t.record.stage]
    if not (run.spec.searches_only_seeds and values):
        return None
    std = stdev(values) if len(values) > 1 else None
    return {"count": len(values), "mean": fmean(values), "std": std}


def _json(part: Part | None) -> Json | None:
    return part.model_dump(mode="json") if part else None


def _data(run: Run, step: PreprocessResult) -> Json:
    if step.files:
        empty: Json = {"task": None, "rows": {}, "columns": {}, "classes": None, "reused": None}
        files = {"dataset": step.files.fingerprint[:16], "files": step.files.count}
        return empty | {"counts": {}} | files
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


def _trial(trial: Trial, state: RunState) -> Json:
    return {
        "id": trial.record.number,
        "stage": trial.record.stage,
        "params": trial.record.params,
        "state": shown_state(trial, state.status),
        "cause": trial.cause and trial.cause.value,
        "value": trial.value,
        "attempts": trial.attempts,
        "seconds": trial.seconds if trial.finished or state.status == "running" else None,
        "usage": usage.model_dump() if trial.attempt and (usage := trial.attempt.usage) else None,
    }


def _baseline(trial: Trial, state: RunState) -> Json:
    return _trial(trial, state) | {"origins": trial.attempt.origins if trial.attempt else {}}


def _result(trial: Trial) -> Json:
    return {"trial": trial.record.number, "params": trial.record.params, "value": trial.value}


def _model(run: Run, registration: Registration) -> Json:
    version = Versions(run.store, registration.name).get(registration.version)
    origin = {"trial": version.lineage.trial, "uri": run.store.uri(version.files)}
    return registration.model_dump(exclude={"champion", "evidence"}) | origin
