"""Tables for the terminal. Cells are `Text`, so that nothing in them is read as markup."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from statistics import median
from typing import Literal

from rich.cells import cell_len, set_cell_size
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stepwell.reporting.messages import job_state, origin_lines, size, step_outcome
from stepwell.reporting.summary import Json
from stepwell.spec import Resources
from stepwell.storage.records.base import Finding
from stepwell.storage.records.jobs import BatchJob
from stepwell.storage.records.step import Status, StepRecord
from stepwell.storage.records.trial import TrialKind, Usage
from stepwell.storage.run import Run
from stepwell.storage.status import shown_state
from stepwell.storage.trial import Trial
from stepwell.text import duration, number, parameter, printable

_STYLES = {
    "succeeded": "green",
    "running": "cyan",
    "pruned": "dim",
    "stopped": "red",
    "failed": "red",
    "cancelled": "yellow",
    "note": "dim",
    "warning": "yellow",
    "stop": "bold red",
}
_JOB_STYLES = {"completed": "green", "running": "cyan", "cancelled": "yellow"}
_JOB_STYLES |= dict.fromkeys(("pending", "unsubmitted"), "dim")
_MARKS = {"succeeded": "✓", "running": "›", "stopped": "✗", "failed": "✗", "cancelled": "✗"}  # noqa: RUF001
_CHECKS = {
    "ok": ("✓", "green"),
    "warning": ("!", "yellow"),
    "failed": ("✗", "red"),
    "skipped": ("·", "dim"),
}
_NAME_WIDTH = 10


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style=style, overflow="fold")


def lines_of(console: Console, *views: RenderableType) -> list[str]:
    with console.capture() as captured:
        console.print(Group(*views))
    return [line.rstrip() for line in captured.get().splitlines()]


def step_row(mark: RenderableType, name: str, detail: RenderableType, style: str = "") -> Table:
    row = Table.grid(padding=(0, 1))
    row.add_column(width=1)
    row.add_column(width=_NAME_WIDTH)
    row.add_column()
    row.add_row(mark, text(name), detail, style=style)
    return row


def step_view(run: Run, step: StepRecord) -> Iterable[RenderableType]:
    outcome = text(step_outcome(run, step))
    outcome.highlight_regex("(?<=gate: )(pass|stop)", _STYLES[step.state])
    yield step_row(text(_MARKS[step.state], _STYLES[step.state]), step.step, outcome)
    yield from (_below_step(text(line, "dim")) for line in origin_lines(run, step))
    yield from (_below_step(finding_line(each)) for each in step.findings)


def waiting_step_view(name: str) -> RenderableType:
    return step_row("·", name, "", style="dim")


def finding_line(finding: Finding) -> Text:
    line = Text.assemble(text(f"{finding.level}: ", _STYLES[finding.level]), text(finding.message))
    line.overflow = "fold"
    return line


def _below_step(line: Text) -> RenderableType:
    return Padding(line, (0, 0, 0, _NAME_WIDTH + 3), expand=False)


def trials_view(
    run: Run, trials: Sequence[Trial], status: Status, best: Trial | None, most: int | None = None
) -> Table:
    """The best trial is in bold. Of the parameters it has the first few, if given the `most`."""
    others = sorted({*run.spec.tune.require, *run.spec.tune.tradeoff} - {run.objective.metric})
    names = sorted(run.spec.space)[:most]
    more = ["…"] * (len(names) < len(run.spec.space))
    table = _table(
        "trial",
        "stage",
        "state",
        run.objective.metric,
        *others,
        "time",
        *names,
        *more,
        align="right",
    )
    for trial in trials:
        state, value = shown_state(trial, status), trial.value
        label = trial.cause or state
        if state == "running" and trial.attempt and trial.attempt.curve:
            step = trial.attempt.curve[-1].step
            steps = run.spec.workload.steps(run.epochs)
            label = f"{run.spec.workload.step_name} {step}" + (f"/{steps}" if steps else "")
            [value] = trial.values(run.objective.metric)[-1:] or [None]
        seconds = trial.seconds if state != "cancelled" else None
        params = trial.record.params
        table.add_row(
            text("base" if trial.kind == TrialKind.BASELINE else trial.label),
            text(str(trial.record.stage or "")),
            text(label, _STYLES[state]),
            text("" if value is None else number(value)),
            *(text(number(trial.metrics[n]) if n in trial.metrics else "") for n in others),
            text("" if seconds is None else duration(seconds)),
            *(text(parameter(params.get(name, ""))) for name in names),
            style="bold" if trial is best else "",
        )
    return table


def jobs_view(jobs: Sequence[BatchJob]) -> Table:
    table = _table("job", "step", "state", "nodes", "time", "CPU efficiency", "memory")
    for job in jobs:
        cpu = f"{job.cpu_efficiency:.0%} of {job.cpus}" if job.cpu_efficiency is not None else ""
        memory = size(job.memory_used) if job.memory_used else ""
        if job.memory and job.memory_efficiency:
            memory += f", {job.memory_efficiency:.0%} of {size(job.memory)}"
        time = "" if job.seconds is None else duration(job.seconds)
        table.add_row(
            *map(text, (job.id or "", job.step)),
            text(job_state(job), _JOB_STYLES.get(job.state, "red")),
            *map(text, (job.nodes or "", time, cpu, memory)),
        )
    return table


def usage_view(requested: Resources, usages: Sequence[Usage]) -> Table:
    """The median and the maximum use of each requested resource."""
    table = _table("each training", "asked", "usually used", "at most")

    def row(
        name: str, request: float | None, values: list[float], format_value: Callable[[float], str]
    ) -> None:
        shares = [
            format_value(value) + (f" ({value / request:.0%})" if request else "")
            for value in (median(values), max(values))
        ]
        table.add_row(*map(text, (name, format_value(request) if request else "", *shares)))

    row("CPUs", requested.cpu, [usage.cpu for usage in usages], lambda count: f"{count:.2g}")
    if sampled := [usage.memory for usage in usages if usage.memory]:  # short trials have none
        row("memory", requested.memory_bytes, [*sampled], size)
    if on_gpus := [usage for usage in usages if usage.gpu_samples]:
        gpus = requested.whole_gpus or 1
        busy = [(usage.gpu or 0) * gpus for usage in on_gpus]
        row("GPUs", gpus, busy, lambda count: f"{count:.2g}")
        row("GPU memory", on_gpus[0].gpu_capacity, [u.gpu_memory or 0 for u in on_gpus], size)
    return table


def runs_view(runs: Iterable[Json], width: int) -> Group:
    rows, styles = [("run", "started", "status", "value", "test", "model")], []
    for run in runs:
        status = run["status"]
        is_through = (status, run["step"]) == ("succeeded", "register")
        where = f" at {run['step']}" if run["step"] and not is_through else ""
        outcome = "unchanged" if run["unchanged_since"] else status + where
        started = _local_time(run["created"])
        rows.append((run["run"], started, outcome, *_scores(run), run["model"] or ""))
        styles.append(_STYLES[status])
    return _listing(rows, width, optional="started", styled="status", styles=styles)


def models_view(versions: Sequence[Json], width: int) -> Group:
    rows = [("model", "", "created", "value", "test", "run")]
    for each in versions:
        role = "champion" * each["champion"] + ", pinned" * each["pinned"]
        name, created = f"{each['name']}@{each['version']}", _local_time(each["created"])
        rows.append((name, role, created, *_scores(each), each["lineage"]["run"]))
    return _listing(rows, width, optional="created", styled="", styles=["green"] * len(versions))


def _listing(
    rows: Sequence[Sequence[str]], width: int, optional: str, styled: str, styles: Sequence[str]
) -> Group:
    """Lines, since a `Table` of a thousand rows takes a quarter of a second.

    The first row has the headings. The `optional` column is left out if the lines would fold.
    """
    columns = {column[0]: column for column in zip(*rows, strict=True)}
    widths = {heading: max(map(cell_len, column)) + 2 for heading, column in columns.items()}
    if sum(widths.values()) - 2 > width:
        del columns[optional], widths[optional]
    cells = zip(*columns.values(), strict=True)
    lines = [text("".join(map(set_cell_size, row, widths.values())).rstrip()) for row in cells]
    start = sum([*widths.values()][: [*widths].index(styled)])
    for line, style in zip(lines[1:], styles, strict=True):
        line.stylize(style, start, start + widths[styled])
    lines[0].stylize("dim")
    return Group(*lines)


def promotions_view(promotions: Iterable[Json]) -> Table:
    table = _table("when", "champion", "", "by", "reason")
    for each in promotions:
        cells = (f"{each['name']}@{each['version']}", "pinned" * each["pinned"], each["by"])
        table.add_row(*map(text, (_local_time(each["created"]), *cells, each["reason"])))
    return table


def removals_view(removals: Iterable[tuple[str, str, int]]) -> Table:
    table = _table("what", "of", "size")
    for kind, of, count in removals:
        table.add_row(*map(text, (kind, of, size(count))))
    return table


def schedules_view(schedules: Iterable[Json]) -> Table:
    table = _table("schedule", "cron", "", "version", "")
    for each in schedules:
        cells = (each["name"], each["cron"] or "", "" if each["enabled"] else "paused")
        table.add_row(*map(text, (*cells, each["version_id"] or "the newest", each["url"])))
    return table


def check_view(name: str, result: str, message: str) -> RenderableType:
    mark, style = _CHECKS[result]
    return step_row(text(mark, style), name, text(message))


def _table(*headings: str, align: Literal["left", "right"] = "left") -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        table.add_column(text(heading), justify=align)
    return table


def _scores(row: Json) -> tuple[str, str]:
    """The value of the tuned metric, and the test score."""
    value = "" if row["value"] is None else f"{row['objective']['metric']} {number(row['value'])}"
    test = f"{row['metric']} {number(row['test'].get(row['metric']))}" if row["test"] else ""
    return printable(value), printable(test)


def _local_time(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}"
