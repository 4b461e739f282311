"""The messages that describe a run. The terminal, the report and Kubeflow's pages share them."""

import posixpath
import shlex
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from stepwell.registry.versions import Versions
from stepwell.reporting.gains import TO_CONFIRM, confirming
from stepwell.reporting.next_steps import steps_after_stop
from stepwell.reporting.outcome import mean_and_std, result_lines
from stepwell.reporting.summary import Json, Summary
from stepwell.spec import Data
from stepwell.spec.paths import is_url
from stepwell.storage.advice import is_default
from stepwell.storage.records.jobs import BatchJob
from stepwell.storage.records.step import (
    Candidate,
    ConfirmResult,
    EvaluateResult,
    Forecast,
    PreprocessResult,
    RegisterResult,
    StageResult,
    StepRecord,
)
from stepwell.storage.records.transform import Categorical, Classes, Column, Ignored, TableInputs
from stepwell.storage.run import Run
from stepwell.storage.status import RunState
from stepwell.storage.trial import Trial, ranked, training_name
from stepwell.text import counted, duration, listing, number, scores, settings

_MAX_ORIGINS = 4  # the summary has all


def size(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{number(count / 1024**power, 3)} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def trial_outcome(run: Run, trial: Trial) -> str:
    outcome: str = trial.cause or trial.state
    if trial.value is not None:
        pruned = "pruned at " if trial.state == "pruned" else ""
        outcome = f"{pruned}{run.objective.metric} {number(trial.value)}"
    took = f" after {duration(trial.seconds)}" if trial.seconds is not None else ""
    return f"{trial.name}: {outcome}{took}, with {settings(trial.record.params)}"


def job_state(job: BatchJob) -> str:
    reason = f": {job.reason}" if job.reason else ""
    return (
        job.state + (f" after {counted(job.requeues, 'requeue')}" if job.requeues else "") + reason
    )


def step_outcome(run: Run, step: StepRecord, forecast: bool = True) -> str:
    match result := step.result:
        case PreprocessResult(dataset=str()):
            return _describe_data(run) + (", shards reused" if result.reused else "")
        case PreprocessResult(files=files):
            return (
                f"raw data, {counted(files.count, 'file')}, {size(files.bytes)}"
                if files
                else "no data"
            )
        case StageResult(trials=0):
            return "no trials left"
        case StageResult():
            passed = f"pass{time_left(result.forecast if forecast else None)}"
            gate = "stop" if step.state == "stopped" else passed
            return f"{_describe_stage(run, result)}; gate: {gate}"
        case ConfirmResult():
            return _describe_confirmation(run, result)
        case EvaluateResult(evaluation=scored):
            return f"test {scores(scored.test)}" if scored and scored.test else "no test score"
        case RegisterResult(registration=registration):
            return f"{registration.name}@{registration.version}" if registration else "no model"
    return f"waiting: {step.waiting}" if step.waiting else step.state


def origin_lines(run: Run, step: StepRecord) -> Iterator[str]:
    """Where a command's baseline reported each of its metrics."""
    is_wanted = step.step == "train" and not run.spec.workload.is_network
    baseline = run.trials.baseline() if is_wanted else None
    if not (baseline and (attempt := baseline.attempt) and attempt.series and baseline.has_result):
        return
    metric, by_origin = run.objective.metric, defaultdict(list)
    for name, origin in attempt.origins.items():
        alias = f" is {attempt.series.name!r}" if metric == name != attempt.series.name else ""
        by_origin[origin].append(f"{name} {number(attempt.metrics.get(name))}{alias}")
    for origin, values in list(by_origin.items())[:_MAX_ORIGINS]:
        yield f"{', '.join(values[:_MAX_ORIGINS])}, from {origin}"


def _describe_stage(run: Run, step: StageResult) -> str:
    trials = [t for t in run.trials.search() if t.record.stage == step.stage] if step.stage else []
    parts = [counted(len(trials), "trial") if step.stage else "baseline"]
    for state in ("pruned", "failed", "cancelled"):
        if count := sum(trial.state == state for trial in trials):
            parts.append(f"{count:,} {state}")
    if best := ranked(trials or [run.trials.baseline()], run.objective):
        which = "best " if len(trials) > 1 else ""
        parts.append(f"{which}{run.objective.metric} {number(best[0].value)}")
    return ", ".join(parts)


def _describe_confirmation(run: Run, result: ConfirmResult) -> str:
    repeats = run.spec.tune.confirm

    def mean(each: Candidate) -> str:
        fewer = f" ({len(each.values)} of {repeats})" * (len(each.values) < repeats)
        return f"{mean_and_std(each.model_dump())} for {training_name(each.trial)}{fewer}"

    means = ", ".join(map(mean, result.candidates))
    return f"mean {run.objective.metric} over {counted(repeats, 'new seed')}: {means}"


def time_left(forecast: Forecast | None) -> str:
    if not forecast:
        return ""
    gpus = f" and {number(forecast.gpu_hours, 2)} GPU-hours" if forecast.gpu_hours else ""
    return f"; about {duration(3600 * forecast.hours)}{gpus} left"


def _describe_data(run: Run) -> str:
    inputs, target = run.manifest.transform.inputs, run.manifest.transform.target
    train, validation, test = (split.rows for split in run.manifest.splits.values())
    task = "regression"
    if isinstance(target, Classes):
        task = f"{len(target.labels):,} classes ({listing(target.labels, 3)})"
    if isinstance(inputs, TableInputs):
        shape = counted(len(inputs.features), "column")
    else:
        shape = f"{inputs.size}x{inputs.size} images"
    return f"{task}, {shape}, {train:,} train / {validation:,} validation / {test:,} test"


def closing_lines(run: Run, summary: Summary) -> Iterator[str]:
    """The run's result, and the command to type next."""
    if summary["report"]:
        yield f"The report is {_relative(summary['report'])}"
    yield from _outcome(run, summary)


def _outcome(run: Run, summary: Summary) -> Iterator[str]:
    if summary["status"] == "stopped":
        yield from _after_gate_stop(run, summary)
        return
    if earlier := summary["unchanged_since"]:
        yield f"{unchanged_message(earlier)} To train all the same:"
        yield command_line(run, "resume", run.id)
        return
    if summary["status"] != "succeeded":
        yield f"{run.id}: {summary['status']}. {summary['error'] or ''}".rstrip()
    yield from result_lines(run, summary)
    if (best := summary["best"]) and (confirm := confirming(run, RunState.of(run), best["trial"])):
        yield from (TO_CONFIRM, command_line(run, *confirm))
    if summary["status"] in ("failed", "cancelled"):
        yield "To go on from here:"
        yield command_line(run, "resume", run.id)
    if model := summary["model"]:
        reference = f"{model['name']}@{model['version']}"
        yield registered_message(model)
        yield from _using_the_model(run, reference, model["uri"])
        yield from _other_choices(run, summary, reference)
    elif summary["status"] == "succeeded" and "register" in run.record.steps:
        yield "It saved no model, so nothing was registered."
    elif summary["status"] == "succeeded":
        yield f"Ended after {run.record.steps[-1]}, as asked. To go on:"
        yield command_line(run, "resume", run.id)


def _using_the_model(run: Run, version: str, uri: str) -> Iterator[str]:
    if not run.spec.workload.is_network:
        yield f"Its files are in {_relative(uri)}"
        return
    source = _relative(_example_input(run.spec.data))
    yield "Next, try it on this data or on new data:"
    yield command_line(run, "predict", version, source, "-o", "predictions.csv")


def _other_choices(run: Run, summary: Summary, version: str) -> Iterator[str]:
    assert summary["model"] is not None
    others = [t["trial"] for t in summary["front"] if t["trial"] != summary["model"]["trial"]]
    if run.spec.registration.trial is not None and not summary["model"]["promoted"]:
        yield "To make it the champion all the same:"
        yield command_line(run, "promote", version)
    elif run.spec.registration.trial is None and others:
        other = others[-1]
        yield "To register another of the front:"
        yield command_line(
            run, "register", run.id, f"--trial={'baseline' if other is None else other}"
        )


def _after_gate_stop(run: Run, summary: Summary) -> Iterator[str]:
    has_version = run.resumes and any(
        v.lineage.run == run.id for v in Versions(run.store, run.spec.name).all()
    )
    yield f"A gate stopped {run.id}, and nothing {'new ' * bool(has_version)}was registered."
    for text, arguments in steps_after_stop(run, summary):
        yield text
        yield command_line(run, *arguments)


def unchanged_message(earlier: str) -> str:
    return f"The data, the code and the spec are unchanged since {earlier}, so nothing was trained."


def _example_input(data: Data) -> str:
    """`predict` has no data.image_folder option, so suggest the folder instead of the table."""
    if not data.image_folder:
        return data.source
    return posixpath.join(posixpath.dirname(data.source), data.image_folder)


def registered_message(model: Json) -> str:
    role = "and is the champion" if model["promoted"] else "but not promoted"
    return f"{model['name']}@{model['version']} is registered, {role}: {model['reason']}."


def command_line(run: Run, *arguments: str) -> str:
    """A line that works when it is pasted into the shell that started this process."""
    script = Path(sys.executable).with_name("stepwell")
    on_path = shutil.which("stepwell") == str(script) or not script.exists()
    program = "stepwell" if on_path else _relative(script)
    store_flag = [] if is_default(run.store) else ["--store", _relative(run.store.uri())]
    return "  " + shlex.join([program, *arguments, *store_flag])


def _relative(location: str | Path) -> str:
    if is_url(location):
        return str(location)
    path = Path(location)
    shown = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return f"./{shown}" if shown.startswith("-") else shown


def describe_column(column: Column) -> str:
    if isinstance(column, Ignored):
        return f"ignored ({column.reason})"
    levels = f", {counted(len(column.levels), 'level')}" if isinstance(column, Categorical) else ""
    return column.kind + levels + (", with blanks" if column.flag_missing else "")
