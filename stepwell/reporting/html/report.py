"""Rendering the report from a run's records."""

import html
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from stepwell.errors import StepwellError, StorageError, explaining_no_room
from stepwell.reporting.html import header
from stepwell.reporting.html.images import galleries
from stepwell.reporting.html.page import render_page
from stepwell.reporting.html.score_charts import confusion, score_charts
from stepwell.reporting.html.search_charts import SearchCharts
from stepwell.reporting.html.usage_charts import usage_charts
from stepwell.reporting.outcome import savings_line
from stepwell.runner.recorder import last_lines
from stepwell.spec.space import holds
from stepwell.storage import in_parallel, retry
from stepwell.storage.advice import command_for
from stepwell.storage.ranking import pareto_front, winner
from stepwell.storage.records.base import now
from stepwell.storage.records.step import Evaluation
from stepwell.storage.records.transform import Classes
from stepwell.storage.run import Run
from stepwell.storage.status import RunState, shown_state
from stepwell.storage.trial import Trial, ranked

_MAX_GALLERY_TRIALS = 12
_NO_REPORT = (
    "<!doctype html><title>{id}</title><p>The report could not be written. "
    "To see how the run went: <code>{command}</code>"
)


class Row(NamedTuple):
    trial: Trial
    state: str
    log: list[str]


def write_report(run: Run) -> None:
    """Never raises: a report that cannot be written must not fail the run."""
    try:
        with explaining_no_room(run.uri):
            run.store.write(run.report_key, render(run).encode())
    except Exception as error:
        reason = error if isinstance(error, StepwellError) else repr(error)
        warnings.warn(f"The report could not be written: {reason}", stacklevel=1)
        # The page of an earlier step would say that the run goes on. An empty one needs no room.
        with suppress(StorageError, OSError), retry.once():
            command = html.escape(command_for(run.store, "status", run.id))
            for page in ("", _NO_REPORT.format(id=html.escape(run.id), command=command)):
                run.store.write(run.report_key, page.encode())


def render(run: Run) -> str:
    state = RunState.of(run)
    prepared = state.preprocessed
    trainings = run.trials.trainings() if prepared else []
    manifest = run.manifest if prepared and prepared.dataset else None
    target = manifest.transform.target if manifest else None
    return render_page(
        "report.html",
        script="trials.js" if trainings else None,
        run=run,
        state=state,
        prepared=prepared,
        manifest=manifest,
        written=now(),
        register_command=command_for(run.store, "register", run.id),
        verdict=header.verdict(run, state),
        figures=list(header.key_figures(run, state, trainings)),
        search=_search(run, state, trainings) if trainings else None,
        test=_test(state.evaluation, target.labels if isinstance(target, Classes) else []),
    )


def _search(run: Run, state: RunState, trainings: Sequence[Trial]) -> dict[str, Any]:
    best, succeeded = winner(run, trainings), ranked(trainings, run.objective)
    charts, tune = SearchCharts(run, trainings, best), run.spec.tune
    succeeded.sort(key=lambda trial: trial is not best)
    best_first = [*succeeded, *(trial for trial in trainings if trial.state != "succeeded")]
    metrics = sorted({*tune.require, *tune.tradeoff} - {run.objective.metric})
    logs = in_parallel(_last_lines, best_first)
    return {
        "overview": list(filter(None, (charts.best_over_time(), charts.curves()))),
        "savings": savings_line(run, trainings, best) if state.status != "running" else None,
        "against": list(charts.against_other_metrics()),
        "front": pareto_front(trainings, run.spec, run.objective),
        "metrics": metrics,
        "coordinates": charts.coordinates(metrics),
        "parameters": list(charts.parameters()),
        "usage": list(usage_charts(trainings, run.spec.train.resources, charts.style)),
        "importance": _importance(run, trainings),
        "best": best,
        "rows": [
            Row(trial, shown_state(trial, state.status), log)
            for trial, log in zip(best_first, logs, strict=True)
        ],
        "galleries": galleries(best_first[:_MAX_GALLERY_TRIALS]),
    }


def _importance(run: Run, trainings: Sequence[Trial]) -> dict[str, float]:
    from stepwell.tuning.gates.noise import is_explained, scored_trials

    space, scored = run.spec.space, scored_trials(trainings)
    if len(space) < 2 or run.spec.searches_only_seeds or not is_explained(scored, run.spec):
        return {}
    # One of Katib's algorithms may have proposed a point outside the space.
    scored = [t for t in scored if all(holds(space[n], v) for n, v in t.record.params.items())]
    from stepwell.tuning.samplers.optuna import OptunaSampler

    return OptunaSampler(run.spec, run.objective).importance(scored)


def _test(evaluation: Evaluation | None, labels: list[Any]) -> dict[str, Any] | None:
    if not (evaluation and evaluation.test):
        return None
    return {
        "charts": list(score_charts(evaluation, labels)),
        "confusion": confusion(evaluation.confusion, labels) if evaluation.confusion else None,
    }


def _last_lines(trial: Trial) -> list[str]:
    if trial.attempt and trial.attempt.last_lines is not None:
        return trial.attempt.last_lines
    return last_lines(trial.store.read(trial.log_key) or b"")
