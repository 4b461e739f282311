"""What a training's pod runs. It needs the store, and no rights in the cluster."""

import json
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote

import psutil

from stepwell import patience
from stepwell.errors import StepwellError, StorageError
from stepwell.katib import manifests
from stepwell.katib.axes import Axes
from stepwell.records.base import now
from stepwell.records.run import Run
from stepwell.records.trial import Trial, stage_step
from stepwell.text import printable
from stepwell.trials.harness import Harness, preload
from stepwell.trials.messages import Job
from stepwell.trials.slots import plan_slots


def main() -> int:
    """The exit status tells Katib, and the step if there is no record, how the trial ended."""
    try:
        trial = _train(Run.at(unquote(os.environ[manifests.RUN_VARIABLE])))
    except (StepwellError, OSError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        return manifests.STORAGE_EXIT if isinstance(error, StorageError | OSError) else 1
    if trial.attempt is None or trial.state != "succeeded":
        return 1
    if trial.record.job:
        _report(trial.attempt.metrics)
        _wait_for_collector(trial.record.job)
    return 0


def _train(run: Run) -> Trial:
    preload(run.spec)
    # Without a request, a GPU that the node happens to show belongs to someone else.
    resources = run.spec.train.resources
    [device] = plan_slots(resources.model_copy(update={"gpu": resources.gpu or 0}), 1)
    trial = _claim(run) if manifests.JOB_VARIABLE in os.environ else run.trial(None)
    assert trial is not None
    if trial.finished:
        return trial
    print(f"{trial.name} of {run.id}, on {device}", flush=True)
    with TemporaryDirectory(prefix="stepwell-") as scratch:
        copies = Path(scratch, "shards") if run.spec.data.access == "copy" else None
        job = Job(run.uri, trial.label, device, copies)
        return Harness(job, Path(scratch), lambda point: _report(point.metrics), _echo).run()


def _claim(run: Run) -> Trial:
    """The template is the same in every stage, so the stage is read from the run."""
    stages = {stage_step(stage): stage for stage in range(1, run.spec.tune.stages + 1)}
    step = run.current_step()
    if step is None or step.step not in stages or step.state == "stopped":
        raise StepwellError(f"The search of {run.id} is over.")
    params = Axes(run.spec).decode(os.environ[manifests.POINT_VARIABLE].split())
    return run.claim_trial(os.environ[manifests.JOB_VARIABLE], stages[step.step], params)


def _report(metrics: Mapping[str, float | None]) -> None:
    """Katib's collector reads only values that are strings, and orders them by their time."""
    if path := os.environ.get(manifests.METRICS_VARIABLE):
        values = {name: repr(value) for name, value in metrics.items() if value is not None}
        with Path(path).open("a") as file:
            print(json.dumps({"timestamp": now().isoformat(), **values}), file=file)


def _echo(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.flush()


def _wait_for_collector(job: str) -> None:
    """It starts after this container, and crashes if it finds that one gone.

    The pod's containers see each other's processes, and the collector is given `-t` and the name.
    """
    deadline = time.monotonic() + patience.seconds()
    while time.monotonic() < deadline:
        for process in psutil.process_iter(["cmdline", "create_time"]):
            given = {"-t", job}.issubset(process.info["cmdline"] or [])
            if given and time.time() - (process.info["create_time"] or 0) > 2:
                return
        time.sleep(0.5)


if __name__ == "__main__":
    sys.exit(main())
