"""What each task shows in Kubeflow's UI. The arguments are KFP's artifacts."""

import json
from pathlib import Path
from typing import Any

from stepwell.engines.kubeflow import pages
from stepwell.errors import exit_on_error
from stepwell.markdown import escape
from stepwell.reporting.html.report import write_report
from stepwell.reporting.tensorboard.events import write_events
from stepwell.spec import Kubeflow
from stepwell.spec.steps import stage_step
from stepwell.storage.access import kubeflow_endpoint
from stepwell.storage.ranking import winner
from stepwell.storage.records.step import EvaluateResult
from stepwell.storage.records.transform import Classes
from stepwell.storage.records.trial import Scores
from stepwell.storage.run import Run
from stepwell.storage.runs import open_run
from stepwell.storage.trial import Trial

_ARTIFACT_SECRET = "mlpipeline-minio-artifact"
_NO_REPORT = b"<p>There is no report. The verdict and the log say why.</p>"


@exit_on_error()
def show_data(uri: str, summary: Any) -> None:
    _write(summary, pages.data_page(open_run(uri)))


@exit_on_error()
def show_gate(uri: str, stage: int, verdict: Any, metrics: Any) -> None:
    """Stage 0 is the baseline. The metrics are those of the best training so far."""
    run = open_run(uri)
    _write(verdict, pages.gate_page(run, stage_step(stage)))
    if best := winner(run, run.trials.trainings()):
        _log(metrics, "validation", best.metrics)


@exit_on_error()
def show_curves(uri: str, events: Any, ui_metadata: Any, stage: int = 0) -> None:
    """Of the stage's trials and the baseline, so that no stage fetches all earlier ones again."""
    run = open_run(uri)
    own = [trial for trial in run.trials.trainings() if trial.record.stage in (0, stage)]
    _tensorboard(run, own, events, ui_metadata)


@exit_on_error()
def show_test(uri: str, metrics: Any, plots: Any) -> None:
    run = open_run(uri)
    if (evaluation := run.result("evaluate", EvaluateResult).evaluation) is None:
        return
    _log(metrics, "test", evaluation.test)
    if evaluation.confusion and isinstance(target := run.manifest.transform.target, Classes):
        plots.log_confusion_matrix([str(label) for label in target.labels], evaluation.confusion)
    for point in evaluation.roc or []:
        plots.log_roc_data_point(*point)


@exit_on_error()
def show_model(uri: str, summary: Any) -> None:
    _write(summary, pages.model_page(open_run(uri)))


@exit_on_error()
def show_report(uri: str, report: Any) -> None:
    """The report as the last step has written it."""
    run = open_run(uri)
    _write(report, (run.store.read(run.report_key) or _NO_REPORT).decode())


@exit_on_error()
def show_last_report(run: Run | str, report: Any) -> None:
    """It is written anew, because a task that was killed has not updated it."""
    if isinstance(run, str):
        _write(report, _NO_REPORT.decode())
    else:
        write_report(run)
        show_report(run.uri, report)


@exit_on_error()
def show_ending(run: Run | str, verdict: Any, events: Any, ui_metadata: Any) -> None:
    """A failed task publishes nothing but its log, so this is where a stop is explained."""
    page = f"# No result\n\n{escape(run)}\n" if isinstance(run, str) else pages.ending_page(run)
    print(page)
    _write(verdict, page)
    _tensorboard(run, [] if isinstance(run, str) else run.trials.trainings(), events, ui_metadata)


def _tensorboard(run: Run | str, trials: list[Trial], events: Any, ui_metadata: Any) -> None:
    viewers = []
    if isinstance(run, Run) and trials:
        write_events(trials, run.spec.space, Path(events.path))
        viewers.append(_viewer(events.uri, run.spec.kubeflow))
    _write(ui_metadata, json.dumps({"outputs": viewers}))


def _viewer(uri: str, settings: Kubeflow) -> dict[str, Any]:
    """KFP's usual viewer cannot read KFP's own store: it has neither its scheme nor its keys."""
    if not uri.startswith("minio://"):
        return {"type": "tensorboard", "source": uri}
    endpoint = settings.endpoint if settings.secret == _ARTIFACT_SECRET else None
    keys = {"AWS_ACCESS_KEY_ID": "accesskey", "AWS_SECRET_ACCESS_KEY": "secretkey"}
    env: list[dict[str, Any]] = [{"name": "S3_ENDPOINT", "value": endpoint or kubeflow_endpoint()}]
    for name, key in keys.items():
        source = {"secretKeyRef": {"name": _ARTIFACT_SECRET, "key": key}}
        env.append({"name": name, "valueFrom": source})
    pull_secrets = [{"name": name} for name in settings.pull_secrets]
    pod = {"containers": [{"env": env}], "imagePullSecrets": pull_secrets}
    return {
        "type": "tensorboard",
        "source": uri.replace("minio://", "s3://", 1),
        "image": settings.image_for(gpus=0),
        "pod_template_spec": {"spec": pod},
    }


def _log(metrics: Any, split: str, scores: Scores) -> None:
    for name, value in scores.items():
        if value is not None:
            metrics.log_metric(f"{split}_{name}", value)


def _write(artifact: Any, text: str) -> None:
    path = Path(artifact.path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
