"""What a training's pod runs. It needs the store, and no rights in the cluster."""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from urllib.parse import unquote

from stepwell.engines.kubeflow.katib import claims, nodes, pods, verdicts
from stepwell.engines.kubeflow.katib.collector import Collector, katib_names
from stepwell.engines.kubeflow.katib.verdicts import Death
from stepwell.engines.local.devices import plan_devices
from stepwell.engines.local.forkserver import preload
from stepwell.errors import Cause, StepwellError, StorageError
from stepwell.runner.harness import run_attempt
from stepwell.runner.request import TrialRequest
from stepwell.spec.steps import stage_step
from stepwell.storage.access import mounted
from stepwell.storage.records.trial import Point
from stepwell.storage.run import Run
from stepwell.storage.runs import job_tag, open_run
from stepwell.storage.trial import Trial
from stepwell.text import printable
from stepwell.tuning.pruning import Pruner

_KILLED_IN_PLACE = Death(
    Cause.OUT_OF_MEMORY, "its container was killed and restarted, as happens when memory runs out"
)
_VANISHED = Death(Cause.EVICTED, "its pod vanished, as with a node that fails")


def main() -> int:
    """The exit status tells Kubernetes whether to start another pod, and Katib how it went."""
    try:
        trial = _run(open_run(unquote(os.environ[pods.RUN_VARIABLE])))
    except (StepwellError, OSError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        return pods.STORAGE_EXIT if isinstance(error, StorageError | OSError) else 1
    if not trial.finished:
        return pods.INTERRUPTED_EXIT
    return 0 if trial.state in ("succeeded", "pruned") else 1


def _run(run: Run) -> Trial:
    if job_tag(run.record.job or "") != os.environ[pods.TAG_VARIABLE]:
        raise StepwellError(f"{run.id} has been resumed since this pod was asked for.")
    for place in range(len(run.spec.kubeflow.env_secrets)):
        os.environ.update(mounted(f"env-{place}"))
    label = os.environ.get(pods.TRIAL_VARIABLE)
    trial = run.trials.get(label) if label else _claim(run)
    if trial is None:
        raise StepwellError(f"The search of {run.id} is over.")
    if not nodes.is_first():
        return _in_scratch(run, trial, lambda job, scratch: nodes.serve(run, job, scratch, _echo))
    return _train(run, trial, lambda _: None) if label else _train_for_katib(run, trial)


def _claim(run: Run) -> Trial | None:
    """The template is the same in every stage, so the stage is read from the run."""
    stages = {stage_step(stage): stage for stage in range(1, run.spec.tune.stages + 1)}
    step = run.current_step()
    if step is None or step.step not in stages or step.state == "stopped":
        return None
    return claims.claim(run, os.environ[pods.JOB_VARIABLE], stages[step.step], _proposal())


def _proposal() -> list[str]:
    return os.environ[pods.POINT_VARIABLE].split()


def _train_for_katib(run: Run, trial: Trial) -> Trial:
    file, names = Path(os.environ[pods.METRICS_VARIABLE]), katib_names(run.spec, run.objective)
    collector = Collector(file, os.environ[pods.JOB_VARIABLE], names)
    trial = _train(run, trial, collector.tell)
    if trial.value is not None and (heard := claims.answer_for(run, trial, _proposal()).attempt):
        collector.conclude(heard.metrics | {run.objective.metric: heard.value})
    return trial


def _train(run: Run, trial: Trial, on_point: Callable[[Point], object]) -> Trial:
    at_work = Path(gettempdir(), "at-work")  # the folder outlives a container, but not its pod
    if verdicts.has_begun(run, trial):
        trial = verdicts.account_for(
            run, trial, _KILLED_IN_PLACE if at_work.exists() else _VANISHED
        )
    if (trial := verdicts.fail_if_spent(run, trial, "its pod was ended from outside")).finished:
        return trial
    preload(run.spec)
    at_work.touch()
    try:
        return _in_scratch(
            run, trial, lambda job, path: run_attempt(job, path, Pruner, on_point, _echo)
        )
    finally:
        at_work.unlink()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _in_scratch(run: Run, trial: Trial, work: Callable[[TrialRequest, Path], Trial]) -> Trial:
    # Without a request, a GPU that the node happens to show belongs to someone else.
    resources = trial.resources(run.spec)
    own = resources.model_copy(update={"gpu": resources.whole_gpus})
    [device] = plan_devices(own, 1, any_framework=not run.spec.workload.is_network)
    print(f"{trial.name} of {run.id}, on {device}", flush=True)
    with TemporaryDirectory(prefix="stepwell-") as scratch:
        copies = Path(scratch, "copies") if run.spec.copies_data else None
        return work(
            TrialRequest(run.uri, trial.label, device, copies, resources.nodes), Path(scratch)
        )


def _echo(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.flush()


if __name__ == "__main__":
    sys.exit(main())
