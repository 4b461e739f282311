"""The steps of a run. Each reads the run's folder and adds to it, and is safe to run twice.

Heavy libraries are imported by the step that needs them.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from stepwell.errors import GateStopError, InputError, StepwellError, StorageError
from stepwell.reporting.html.report import write_report
from stepwell.spec import METRICS, Mistake, Spec, metric_conflicts
from stepwell.storage.records.base import now
from stepwell.storage.records.dataset import Manifest
from stepwell.storage.records.run import Run
from stepwell.storage.records.step import StepRecord
from stepwell.storage.snapshots import store_code
from stepwell.storage.snapshots.commit import commit_of
from stepwell.tuning.executor import Searcher
from stepwell.workflow.callback import Callback
from stepwell.workflow.register import Shipment, require_extras

Outcome = dict[str, Any]  # fields of the StepRecord


def run_step(run: Run, name: str, searcher: Searcher, watcher: Callback) -> None:
    """Run the step unless it has its verdict. Raises GateStopError if that is a stop."""
    if position := run.record.steps.index(name):
        run.finished_step(run.record.steps[position - 1])
    step = run.step(name)
    if step is None or step.state not in ("succeeded", "stopped"):
        try:
            step = _attempt(run, name, searcher, watcher)
        finally:
            write_report(run)
    watcher.step_ended(run, step)
    if step.state == "stopped":
        raise GateStopError(" ".join(f.message for f in step.findings if f.level == "stop"))


def _attempt(run: Run, name: str, searcher: Searcher, watcher: Callback) -> StepRecord:
    step = StepRecord(step=name)

    def end(**outcome: Any) -> StepRecord:
        ended = step.model_copy(update={"ended": now(), **outcome})
        run.save_step(ended)
        return ended

    try:
        run.save_step(step)
        outcome = _work(run, name, searcher, watcher)
        stopped = any(finding.level == "stop" for finding in outcome.get("findings", []))
        return end(state="stopped" if stopped else "succeeded", **outcome)
    except KeyboardInterrupt:
        end(state="cancelled")
        raise
    except Exception as error:
        explained = isinstance(error, StepwellError)
        reason = str(error) if explained else f"{type(error).__name__}: {error}"
        with suppress(StorageError):  # which would hide the first error
            end(state="failed", error=reason)
        raise


def _work(run: Run, name: str, searcher: Searcher, watcher: Callback) -> Outcome:
    match name.split("-"):
        case ["preprocess"]:
            return preprocess(run, watcher)
        case ["train"]:
            return train(run, searcher)
        case ["tune", stage]:
            return tune(run, int(stage), searcher)
        case ["evaluate"]:
            return evaluate(run, searcher)
        case ["register"]:
            return register(run, searcher)
    raise StepwellError(f"This Stepwell has no step {name!r}.")


def preprocess(run: Run, watcher: Callback) -> Outcome:
    require_extras(run.spec)
    outcome = _prepare(run, watcher) | {"commit": commit_of(run.submitted_spec)}
    if not run.spec.recurring or run.resumes:
        return outcome
    from stepwell.workflow import recurring

    return outcome | recurring.look_back(run, StepRecord(step="preprocess", **outcome))


def _prepare(run: Run, watcher: Callback) -> Outcome:
    code = store_code(run.submitted_spec)
    if not run.spec.has_shards:
        from stepwell.data.raw import survey

        files = survey(run.spec.data) if run.spec.data.source else None
        return {"code": code, "objective": run.spec.objective(), "files": files}
    from stepwell.data.datasets import prepare

    data, backbone = run.spec.data, None
    if run.spec.backbone:
        from stepwell.training.networks.backbones import prepare_backbone

        backbone = prepare_backbone(run.spec.backbone, data.image_size, run.store)
        data = data.model_copy(update={"image_size": data.image_size or backbone.size})
    manifest, reused = prepare(data, run.store, watcher.preprocessing)
    if run.spec.model and (mistakes := list(_metric_mistakes(run.spec, manifest))):
        raise InputError("\n".join(map(str, mistakes)))
    return {
        "dataset": manifest.id,
        "reused": reused,
        "backbone": backbone,
        "code": code,
        "objective": run.spec.objective(manifest.transform.target.task),
        "epochs": run.spec.builtin.epochs(manifest.splits["train"].rows),
        "findings": [each for each in manifest.findings if each.code not in run.spec.tune.ignore],
    }


def train(run: Run, searcher: Searcher) -> Outcome:
    from stepwell.tuning.stages import run_baseline

    return run_baseline(run, searcher)._asdict()


def tune(run: Run, stage: int, searcher: Searcher) -> Outcome:
    from stepwell.tuning.stages import run_stage

    return {"stage": stage, **run_stage(run, stage, searcher)._asdict()}


def evaluate(run: Run, searcher: Searcher) -> Outcome:
    from stepwell.registry import evaluation

    return evaluation.evaluate(run, searcher.train)._asdict()


def register(run: Run, searcher: Searcher) -> Outcome:
    evaluation = run.finished_step("evaluate").evaluation
    assert evaluation is not None
    best = run.trial(evaluation.trial)
    if not (best and best.attempt and best.attempt.has_model):
        return {}
    shipment = Shipment(run, evaluation, best, searcher)
    return {"registration": shipment.register(), "findings": shipment.findings}


def _metric_mistakes(spec: Spec, manifest: Manifest) -> Iterator[Mistake]:
    """What can be known only once the data has shown its task, and has been split."""
    task = manifest.transform.target.task
    yield from metric_conflicts(spec, task)
    validation = manifest.splits["validation"]
    counts = validation.class_counts or []
    undefined = {
        "auc": sum(map(bool, counts)) < 2,
        "f1": len(counts) == 2 and not counts[1],
        "r2": validation.rows < 2,
    }
    if spec.tune.metric in METRICS[task] and undefined.get(spec.tune.metric):
        yield Mistake(
            ("tune", "metric"),
            f"{spec.tune.metric} is undefined on a validation split with one class or one row. "
            "Choose another metric, or raise data.split.validation.",
        )
