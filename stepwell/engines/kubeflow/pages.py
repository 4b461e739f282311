"""The pages that Kubeflow's UI shows beside each task. All that users wrote is escaped."""

from collections.abc import Iterable, Iterator, Sequence

from stepwell.markdown import escape, page, table
from stepwell.reporting.gains import TO_CONFIRM
from stepwell.reporting.messages import (
    describe_column,
    origin_lines,
    registered_message,
    step_outcome,
    unchanged_message,
)
from stepwell.reporting.outcome import result_lines
from stepwell.reporting.summary import summarize
from stepwell.spec.steps import stage_step
from stepwell.storage.records.base import Finding
from stepwell.storage.records.step import Status
from stepwell.storage.records.transform import Classes, TableInputs
from stepwell.storage.run import Run
from stepwell.storage.status import RunState, shown_state
from stepwell.storage.trial import Trial, ranked
from stepwell.text import duration, number, parameter

_AFTER_RETRY = (
    "Retry goes on from here, and repeats no finished training. KFP does not write this page "
    "again: after a Retry, see the pages of the later tasks, or stepwell status."
)


def data_page(run: Run) -> str:
    step, earlier = run.finished_step("preprocess"), run.preprocessed.unchanged_since
    parts = [
        "# Data",
        escape(f"{run.spec.data.source or 'The command is given'}: {step_outcome(run, step)}."),
        escape(f"Run {run.id}, in {run.store.uri()}."),
        escape(unchanged_message(earlier)) if earlier else "",
        _findings(step.findings),
    ]
    if not run.spec.has_shards:
        return page(parts)
    manifest = run.manifest
    inputs, target = manifest.transform.inputs, manifest.transform.target
    if isinstance(target, Classes):
        counts = [split.class_counts or [] for split in manifest.splits.values()]
        parts.append(table(["class", *manifest.splits], zip(target.labels, *counts, strict=True)))
    if isinstance(inputs, TableInputs):
        rows = ((column.name, describe_column(column)) for column in inputs.columns)
        parts.append(table(["column", "read as"], rows))
    return page(parts)


def gate_page(run: Run, name: str) -> str:
    step = run.finished_step(name)
    return page(
        [
            "# The gate passed",
            escape(f"{name}: {step_outcome(run, step)}."),
            *map(escape, origin_lines(run, step)),
            _findings(step.findings),
            _trials(run, [t for t in run.trials.trainings() if t.step == name], "running"),
            *_confirmation(run, name),
        ]
    )


def _confirmation(run: Run, name: str) -> Iterator[str]:
    """The last stage's task has run it."""
    if name == stage_step(run.spec.tune.stages) and "confirm" in run.record.steps:
        step = run.finished_step("confirm")
        yield from (escape(f"confirm: {step_outcome(run, step)}."), _findings(step.findings))


def model_page(run: Run) -> str:
    summary = summarize(run)
    if summary["model"] is None:
        return page(["# Model", "The best training saved no model, so none is registered."])
    lines = [registered_message(summary["model"]), f"Its files are in {summary['model']['uri']}."]
    return page(["# Model", *map(escape, [*lines, *result_lines(run, summary)])])


def ending_page(run: Run) -> str:
    progress, summary = RunState.of(run), summarize(run)
    last = next(reversed(progress.steps), "")
    titles = {"succeeded": "The run succeeded", "stopped": f"A gate stopped the run at {last}"}
    lines = [
        *([progress.error] if progress.error else []),
        *([_AFTER_RETRY] if progress.status != "succeeded" else []),
        *([unchanged_message(progress.unchanged_since)] if progress.unchanged_since else []),
        *([registered_message(summary["model"])] if summary["model"] else []),
        *result_lines(run, summary),
        *([f"{TO_CONFIRM} {confirm}"] if (confirm := summary["confirm_command"]) else []),
    ]
    steps = ((name, step_outcome(run, step)) for name, step in progress.steps.items())
    stops = [finding for finding in progress.findings if finding.level == "stop"]
    return page(
        [
            f"# {titles.get(progress.status, f'This try ended at {last}: {progress.status}')}",
            _findings(stops),
            *map(escape, lines),
            table(["step", run.id], steps),
            _findings(finding for finding in progress.findings if finding not in stops),
            _trials(run, run.trials.trainings(), progress.status),
        ]
    )


def _trials(run: Run, given: Sequence[Trial], status: Status) -> str:
    """The best first."""
    if not given:
        return ""
    healthy, names = ranked(given, run.objective), sorted(run.spec.space)
    rows = (
        [
            trial.label,
            trial.cause or shown_state(trial, status),
            "" if trial.value is None else number(trial.value),
            duration(trial.seconds) if trial.finished and trial.seconds else "",
            *(parameter(trial.record.params.get(name, "")) for name in names),
        ]
        for trial in [*healthy, *(t for t in given if t.state != "succeeded")]
    )
    return table(["trial", "state", run.objective.metric, "time", *names], rows)


def _findings(findings: Iterable[Finding]) -> str:
    """Nothing may cling to a line that is a command."""
    return "\n".join(
        f"- **{each.level}** ({each.code}): " + "  \n  ".join(map(escape, each.message.split("\n")))
        for each in findings
    )
