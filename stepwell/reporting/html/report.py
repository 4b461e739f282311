"""A run's report: one HTML file that needs nothing else."""

import base64
import hashlib
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from stepwell import text
from stepwell.errors import StorageError
from stepwell.reporting import messages
from stepwell.reporting.html import answer
from stepwell.reporting.html.pictures import galleries
from stepwell.reporting.html.score_charts import confusion, score_charts
from stepwell.reporting.html.search_charts import SearchCharts
from stepwell.reporting.messages import describe_column
from stepwell.spec.space import holds
from stepwell.storage import in_parallel
from stepwell.storage.records.base import now
from stepwell.storage.records.step import Evaluation
from stepwell.storage.records.transform import Classes
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.status import RunState, shown_state
from stepwell.storage.trial import Trial, ranked

_LAST_LINES, _LINE_LENGTH = 8, 240
_MOST_PICTURED = 12
_FEWEST_FOR_IMPORTANCE = 9
_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Row(NamedTuple):
    trial: Trial
    state: str
    log: list[str]


def write_report(run: Run) -> None:
    """Whatever goes wrong here, the run goes on, or ends with its own error."""
    try:
        with suppress(StorageError):  # the next step will say so
            run.store.write(run.report_key, render(run).encode())
    except Exception as error:
        warnings.warn(f"The report could not be written: {error!r}", stacklevel=1)


def render(run: Run) -> str:
    progress, templates = RunState.of(run), _templates()
    prepared = progress.preprocessed
    trainings = run.trials.trainings() if prepared else []
    manifest = run.manifest if prepared and prepared.dataset else None
    target = manifest.transform.target if manifest else None
    script = templates.get_template("sort.js").render()
    page = templates.get_template("report.html").render(
        run=run,
        progress=progress,
        prepared=prepared,
        manifest=manifest,
        written=now(),
        verdict=answer.verdict(run, progress),
        figures=list(answer.figures(run, progress, trainings)),
        search=_search(run, progress, trainings) if trainings else None,
        test=_test(progress.evaluation, target.labels if isinstance(target, Classes) else []),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace").decode()  # a file's name may be no Unicode


def _search(run: Run, progress: RunState, trainings: Sequence[Trial]) -> dict[str, Any]:
    charts, healthy = SearchCharts(run, trainings), ranked(trainings, run.objective)
    best_first = [*healthy, *(trial for trial in trainings if trial.state != "succeeded")]
    logs = in_parallel(_last_lines, best_first)
    return {
        "overview": list(filter(None, (charts.progress(), charts.curves()))),
        "parameters": list(charts.parameters()),
        "usage": list(charts.usage()),
        "importance": _importance(run, trainings),
        "best": healthy[0] if healthy else None,
        "rows": [
            Row(trial, shown_state(trial, progress.status), log)
            for trial, log in zip(best_first, logs, strict=True)
        ],
        "galleries": galleries(best_first[:_MOST_PICTURED]),
    }


def _importance(run: Run, trainings: Sequence[Trial]) -> dict[str, float]:
    scored = [
        trial for trial in trainings if trial.kind == TrialKind.SEARCH and trial.value is not None
    ]
    # One of Katib's algorithms may have proposed a point outside the space.
    space = run.spec.space
    scored = [t for t in scored if all(holds(space[n], v) for n, v in t.record.params.items())]
    alike = len({trial.value for trial in scored}) < 2
    if len(scored) < _FEWEST_FOR_IMPORTANCE or len(run.spec.space) < 2 or alike:
        return {}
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
    """As a terminal would have left them."""
    log = (trial.store.read(trial.log_key) or b"")[-(1 << 15) :].decode(errors="replace")
    lines = (line.rstrip().rpartition("\r")[2] for line in _ESCAPE_CODE.sub("", log).split("\n"))
    return [line.expandtabs()[:_LINE_LENGTH] for line in lines if line][-_LAST_LINES:]


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("stepwell.reporting.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    for words in (
        text.number,
        text.parameter,
        text.counted,
        messages.duration,
        messages.size,
        describe_column,
    ):
        templates.filters[words.__name__] = words
    templates.filters["thousands"] = "{:,}".format
    templates.globals["step_outcome"] = messages.step_outcome
    return templates
