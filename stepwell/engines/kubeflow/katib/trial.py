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
from stepwell.engines.kubeflow.katib.lease import lease_key
from stepwell.engines.kubeflow.katib.metrics import Columns
from stepwell.engines.kubeflow.katib.push import Pusher
from stepwell.engines.kubeflow.katib.watchdog import run_under_lease
from stepwell.engines.local.devices import plan_devices
from stepwell.engines.local.forkserver import preload
from stepwell.errors import Cause, StepwellError, StorageError
from stepwell.runner.harness import run_attempt
from stepwell.runner.request import TrialRequest
from stepwell.spec import Resources
from stepwell.storage import retry
from stepwell.storage.access import mounted
from stepwell.storage.records.trial import Point
from stepwell.storage.run import Run
from stepwell.storage.runs import open_run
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
    uri, resume = unquote(os.environ[pods.RUN_VARIABLE]), int(os.environ[pods.RESUME_VARIABLE])
    store, _, id = uri.rpartition("/runs/")
    lease = lease_key(f"runs/{id}", resume)
    with retry.waiting_out_outages():
        return run_under_lease(lambda: _serve(uri, resume), store, lease, nodes.is_first())


def _serve(uri: str, resume: int) -> int:
    try:
        run = open_run(uri)
        if run.resumes != resume:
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
    resources = trial.resources(run.spec)
    device = _device(run, resources)
    print(f"{trial.name} of {run.id}, on {device}", flush=True)
    copies = scratch / "copies" if run.spec.copies_data else None
    request = TrialRequest(run.uri, trial.label, device, copies, resources.nodes)
    if not nodes.is_first():
        return nodes.serve(run, request, scratch, _echo)
    if resources.nodes > 1:
        trial = nodes.wait_for_all(run, trial)
    if not (name := os.environ.get(pods.JOB_VARIABLE)):
        return _train(run, trial, request, scratch, lambda _: None)
    columns, katib = Columns.of(run.spec, run.objective), Pusher(run.spec.kubeflow.katib_db, name)
    trial = _train(run, trial, request, scratch, lambda point: katib.add(columns.of_point(point)))
    katib.finish(columns.of_result(trial))
    return trial


def _device(run: Run, resources: Resources) -> str:
    """A pod has what it asked for, which may be slices of GPUs. Any other is someone else's."""
    if not resources.gpu:
        return "cpu"
    if run.spec.workload.is_network:  # this names the cause if the image's torch has no CUDA
        return plan_devices(resources.model_copy(update={"gpu": resources.whole_gpus}), 1)[0]
    return f"cuda:{','.join(map(str, range(resources.whole_gpus)))}"


def _train(
    run: Run,
    trial: Trial,
    request: TrialRequest,
    scratch: Path,
    on_point: Callable[[Point], object],
) -> Trial:
    running = Path(gettempdir(), "running")  # the folder outlives a container, but not its pod
    if failures.has_begun(run, trial):
        failure = _KILLED_IN_PLACE if running.exists() else _VANISHED
        trial = failures.record_failure(run, trial, failure)
    if (trial := failures.fail_if_out_of_restarts(run, trial, _ENDED)).finished:
        return trial
    preload(run.spec)
    running.touch()
    try:
        return run_attempt(request, scratch, Pruner, on_point, _echo, run, trial)
    finally:
        running.unlink()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _echo(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.flush()


if __name__ == "__main__":
    sys.exit(main())
