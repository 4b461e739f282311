"""What a training's pod runs. It needs the store, and no rights in the cluster."""

import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from urllib.parse import unquote

from stepwell.engines.kubeflow.katib import failures, nodes, pods
from stepwell.engines.kubeflow.katib.assignments import read_assignments
from stepwell.engines.kubeflow.katib.collector import Collector, katib_names
from stepwell.engines.local.devices import plan_devices
from stepwell.engines.local.forkserver import preload
from stepwell.errors import Cause, StepwellError, StorageError
from stepwell.runner.harness import run_attempt
from stepwell.runner.request import TrialRequest
from stepwell.storage import retry
from stepwell.storage.access import mounted
from stepwell.storage.records.trial import Point
from stepwell.storage.run import Run
from stepwell.storage.runs import job_tag, open_run
from stepwell.storage.trial import Failure, Trial
from stepwell.text import printable
from stepwell.tuning.pruning import Pruner

_KILLED_IN_PLACE = Failure(
    Cause.OUT_OF_MEMORY, "its container was killed and restarted, as happens when memory runs out"
)
_VANISHED = failures.eviction("its pod vanished, as with a node that fails")
_ENDED = failures.eviction("its pod was ended from outside")


def main() -> int:
    """The exit status tells Kubernetes whether to start another pod, and Katib how it went."""
    try:
        run = open_run(unquote(os.environ[pods.RUN_VARIABLE]))
        if job_tag(run.record.job or "") != os.environ[pods.TAG_VARIABLE]:
            raise StepwellError(f"{run.id} has been resumed since this pod was asked for.")
        for place in range(len(run.spec.kubeflow.env_secrets)):
            os.environ.update(mounted(f"env-{place}"))
        if trial := _find_trial(run):
            with TemporaryDirectory(prefix="stepwell-") as scratch:
                trial = _run(run, trial, Path(scratch))
    except (StepwellError, OSError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        return pods.STORAGE_EXIT if isinstance(error, StorageError | OSError) else 1
    if not (trial and trial.finished):
        return pods.INTERRUPTED_EXIT
    return 0 if trial.state in ("succeeded", "pruned") else 1


def _find_trial(run: Run) -> Trial | None:
    """If Katib has proposed it, the pod may start before the task has recorded it."""
    if label := os.environ.get(pods.TRIAL_VARIABLE):
        return run.trials.named(label)
    deadline = time.monotonic() + retry.timeout()
    while time.monotonic() < deadline:
        label = read_assignments(run).get(os.environ[pods.JOB_VARIABLE])
        if label and (trial := run.trials.get(label)):
            return trial
        time.sleep(0.5)
    print(f"No task of {run.id} has taken up this Trial.", file=sys.stderr)
    return None


def _run(run: Run, trial: Trial, scratch: Path) -> Trial:
    # Without a request, a GPU that the node happens to show belongs to someone else.
    resources = trial.resources(run.spec)
    own = resources.model_copy(update={"gpu": resources.whole_gpus})
    [device] = plan_devices(own, 1, any_framework=not run.spec.workload.is_network)
    print(f"{trial.name} of {run.id}, on {device}", flush=True)
    copies = scratch / "copies" if run.spec.copies_data else None
    request = TrialRequest(run.uri, trial.label, device, copies, resources.nodes)
    if not nodes.is_first():
        return nodes.serve(run, request, scratch, _echo)
    if not (name := os.environ.get(pods.JOB_VARIABLE)):
        return _train(run, request, scratch, lambda _: None)
    file = Path(os.environ[pods.METRICS_VARIABLE])
    collector = Collector(file, name, katib_names(run.spec, run.objective))
    trial = _train(run, request, scratch, collector.report)
    if trial.attempt and trial.value is not None:
        collector.finish(trial.attempt.metrics | {run.objective.metric: trial.value})
    return trial


def _train(
    run: Run, request: TrialRequest, scratch: Path, on_point: Callable[[Point], object]
) -> Trial:
    running = Path(gettempdir(), "running")  # the folder outlives a container, but not its pod
    if failures.has_begun(run, trial := run.trials.named(request.trial)):
        failure = _KILLED_IN_PLACE if running.exists() else _VANISHED
        trial = failures.record_failure(run, trial, failure)
    if (trial := failures.fail_if_out_of_restarts(run, trial, _ENDED)).finished:
        return trial
    preload(run.spec)
    running.touch()
    try:
        return run_attempt(request, scratch, Pruner, on_point, _echo)
    finally:
        running.unlink()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _echo(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.flush()


if __name__ == "__main__":
    sys.exit(main())
