"""What `runs`, `trials`, `models` and `promotions` list. The keys are public."""

from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime

from stepwell.registry.versions import Versions
from stepwell.reporting.summary import Json
from stepwell.spec import Objective, Spec
from stepwell.storage import Store
from stepwell.storage.ending import Ending, changed
from stepwell.storage.index import indexed
from stepwell.storage.jobs import may_be_at_work
from stepwell.storage.ranking import leader
from stepwell.storage.records.base import Part
from stepwell.storage.records.step import Status
from stepwell.storage.records.trial import Scores
from stepwell.storage.run import Run
from stepwell.storage.runs import get_run
from stepwell.storage.status import RunState, shown_state
from stepwell.storage.trial import Trial


class _Row(Part):
    """It has no defaults, so that an index which lacks a key is made anew."""

    run: str
    status: Status
    created: str
    engine: str
    step: str | None
    objective: Objective | None
    value: float | None
    metric: str | None
    test: Scores | None
    model: str | None
    unchanged_since: str | None


class _ListedRun(Part):
    row: _Row
    ending: Ending | None  # without one, the row is worked out each time


def list_runs(store: Store, refresh: Callable[[Run], object]) -> list[Json]:
    """Oldest first. `refresh` is given those of which a cluster may know more than the store."""

    def read(id: str) -> _ListedRun | None:
        if (run := get_run(store, id)) is None:
            return None
        state = RunState.of(run)
        if not may_be_at_work(run, state):
            return _ListedRun(row=_run(run, state), ending=Ending.of(run, state))
        refresh(run)
        return _ListedRun(row=_run(run, RunState.of(run)), ending=None)

    def stale(known: dict[str, _ListedRun]) -> list[str]:
        return changed(store, {id: listed.ending for id, listed in known.items()})

    listed = indexed(store, "runs", _ListedRun, read, stale)
    rows = (each.row.model_dump() for each in listed.values())
    return sorted(rows, key=lambda row: (datetime.fromisoformat(row["created"]), row["run"]))


def _run(run: Run, state: RunState) -> _Row:
    prepared, registration = state.preprocessed, state.registration
    best = leader(run, state)
    return _Row(
        run=run.id,
        status=state.status,
        created=run.record.created.isoformat(),
        engine=run.record.engine,
        step=next(reversed(state.steps), None),
        objective=prepared.objective if prepared else None,
        value=best.value if best else None,
        metric=run.spec.evaluate.objective(prepared.objective).metric if prepared else None,
        test=state.test,
        model=f"{registration.name}@{registration.version}" if registration else None,
        unchanged_since=state.unchanged_since,
    )


def list_trials(run: Run) -> list[Json]:
    """Users' names get a prefix, so that they cannot clash with ours. Every row has every key."""
    status, trainings = RunState.of(run).status, run.trials.trainings()
    trainings += run.trials.confirmations() if run.spec.tune.confirm else []
    rows = [_trial(each, shown_state(each, status), run.spec) for each in trainings]
    blanks = dict.fromkeys(sorted({key for row in rows for key in row if "." in key}))
    return [{key: row[key] for key in row if "." not in key} | blanks | row for row in rows]


def _trial(trial: Trial, state: str, spec: Spec) -> Json:
    attempt = trial.attempt
    groups: dict[str, Json] = {
        "params": spec.params_of(trial.record.params),
        "metrics": attempt.metrics if attempt else {},
        "usage": attempt.usage.model_dump(exclude_none=True) if attempt and attempt.usage else {},
    }
    return {
        "trial": trial.label,
        "stage": trial.record.stage,
        "state": state,
        "cause": trial.cause and trial.cause.value,
        "value": trial.value,
        "seconds": trial.seconds if trial.finished or state == "running" else None,
        "attempts": trial.attempts,
    } | {f"{group}.{key}": value for group in groups for key, value in groups[group].items()}


def list_promotions(versions: Versions) -> list[Json]:
    return [
        {"name": versions.name, **promotion.model_dump(), "created": promotion.created.isoformat()}
        for promotion in versions.promotions()
    ]


def list_models(store: Store) -> list[Json]:
    """Every version of every model."""
    return [
        {
            "name": version.name,
            "version": version.version,
            "champion": bool(last and last.version == version.version),
            "pinned": bool(last and last.version == version.version and last.pinned),
            "created": version.created.isoformat(),
            "objective": asdict(version.objective),
            "value": version.validation.get(version.objective.metric),
            "metric": version.evaluation_objective.metric,
            "validation": version.validation,
            "test": version.test,
            "intervals": version.model_dump(mode="json")["intervals"],
            "params": version.params,
            "lineage": version.lineage.model_dump(),
            "uri": store.uri(version.files),
            "extras": store.uri(version.extras),
        }
        for model in Versions.all_models(store)
        for last in [model.last_promotion()]
        for version in model.all()
    ]
