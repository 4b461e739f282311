"""Sweeps that exist as records only, for the tests of gates and forecasts."""

from datetime import UTC, datetime, timedelta

from stepwell.spec import load_spec, parse_overrides
from stepwell.storage import open_store
from stepwell.storage.records.trial import Attempt, Point, TrialRecord
from stepwell.storage.trial import Trial
from stepwell.tuning.evidence import Evidence
from stepwell.tuning.gates import gate

START = datetime(2030, 1, 1, tzinfo=UTC)
SPEC = {
    "train": {"command": "python train.py"},
    "tune": {"metric": "loss", "trials": 100, "space": {"x": {"min": 0.0, "max": 1.0}}},
}


def at(hours):
    return START + timedelta(hours=hours)


def training(outcome, params=None, hours=(0, 1), metric="loss", **fields):
    """`outcome` is a value, a curve, a cause, "cancelled", or None while it runs."""
    fields = {"host": "node", "started": at(hours[0]), "ended": at(hours[1])} | fields
    if outcome is None:
        return params, {"state": "running"} | fields | {"ended": None}
    if outcome == "cancelled":
        return params, {"state": "cancelled"} | fields
    if isinstance(outcome, str):
        return params, {"state": "failed", "cause": outcome, "error": "the reason"} | fields
    values = outcome if isinstance(outcome, list) else [outcome]
    curve = [Point(step=step, metrics={metric: value}) for step, value in enumerate(values)]
    return params, {"state": "succeeded", "value": values[-1], "curve": curve} | fields


def evidence(trainings, settings=None, stage=None, **fields):
    """The first training is the baseline. Each has an x of its own, unless it has parameters."""
    spec = load_spec(SPEC, parse_overrides(settings or {}))
    stages = [0, *(k for k, size in enumerate(spec.tune.ramp, 1) for _ in range(size))]
    store, trials = open_store("store"), []
    for place, each in enumerate(trainings):
        params, attempt = each if isinstance(each, tuple) else training(each)
        attempt = dict(attempt)
        record = TrialRecord(
            kind="search" if place else "baseline",
            number=place - 1 if place else None,
            stage=stages[place] if place < len(stages) else spec.tune.stages,
            params=params or {"x": place * 0.618 % 1},
            created=attempt.pop(
                "created", START if "earlier_seconds" in attempt else attempt["started"]
            ),
        )
        prefix = f"runs/r/trials/{place - 1 if place else 'baseline'}"
        trials.append(Trial(store, prefix, record, Attempt(number=1, **attempt)))
    stage = trials[-1].record.stage if stage is None else stage
    return Evidence(spec, spec.objective(), trials[0], trials[1:], stage, **fields)


def findings(*arguments, **options):
    return {finding.code: finding for finding in gate(evidence(*arguments, **options))}


def levels(*arguments, **options):
    return {code: finding.level for code, finding in findings(*arguments, **options).items()}
