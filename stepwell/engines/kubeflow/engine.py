"""One run on Kubeflow: submitting it, following it, and ending it."""

import time
import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta

from stepwell.engines.base import Engine
from stepwell.engines.checks import Check, check_project
from stepwell.engines.kubeflow.pipelines.ramp import pipeline_name, pipeline_yaml
from stepwell.engines.kubeflow.server import NotFoundError, Server, find_host, package
from stepwell.engines.kubeflow.staging import for_cluster, for_later_steps, reachable_store
from stepwell.engines.relay import Relay
from stepwell.errors import InputError, StepwellError
from stepwell.spec import Spec, in_seconds
from stepwell.spec.steps import plan_steps
from stepwell.storage.records.base import now
from stepwell.storage.run import Run
from stepwell.storage.runs import create_run
from stepwell.storage.status import RunState, is_running
from stepwell.workflow.callback import Callback
from stepwell.workflow.resuming import reopen, steps_to_redo, still_running

ENDED = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")
_RETRY_WINDOW = timedelta(hours=1)
_POLL_SECONDS = 3
_USUAL_START_SECONDS = 180


class KubeflowEngine(Engine):
    SHARES_DATA = False

    def submit(self, spec: Spec, until: str | None) -> Run:
        """The pipeline goes with the run: a trial run should not become the newest version."""
        plan_steps(spec, until)
        server = Server(spec.kubeflow)
        experiment = server.experiment(pipeline_name(spec))
        staged = for_cluster(spec)
        job = _send(server, experiment, staged, until)
        # Recorded now, so that it can be watched and cancelled while its first task is pending.
        return create_run(staged, self.name, until=until, job=job)

    def resume(self, run: Run, spec: Spec, until: str | None) -> Run:
        redo, server = steps_to_redo(run, spec, until), Server(spec.kubeflow)
        experiment = server.experiment(pipeline_name(spec))
        staged = for_cluster(spec) if "preprocess" in redo else for_later_steps(spec)
        run.end("failed", "It ended without a verdict.")  # or the first task would take it for live
        job = _send(server, experiment, staged, until, run.id)
        try:
            return reopen(run, staged, self.name, until=until, job=job)
        except InputError:
            server.call("terminate_run", job)
            raise

    def wait(self, run: Run, callback: Callback) -> None:
        """Show what the tasks record, until KFP has ended the run."""
        server, relay = Server(run.spec.kubeflow), Relay(run, callback)
        timeout, active = run.spec.tune.queue_timeout, time.monotonic()
        with closing(callback):
            callback.on_run_start(run)
            while True:
                ended = _take_over_ending(server, run)
                if relay.catch_up():
                    active = time.monotonic()
                if ended:
                    return
                idle = time.monotonic() - active
                if idle > _USUAL_START_SECONDS:
                    relay.waiting(
                        "no task has started for some minutes. The cluster is busy, or the image, "
                        "a Secret or a volume is missing: see the run's page, or stepwell check"
                    )
                if idle > in_seconds(timeout):
                    raise StepwellError(
                        f"No task of {run.id} has run for {timeout}, which is tune.queue_timeout. "
                        f"It is still queued: see why at {_link(run)}, or cancel it."
                    )
                time.sleep(_POLL_SECONDS)

    def cancel(self, run: Run) -> None:
        """The pipeline's exit task then ends the trials. A task that failed may yet be retried."""
        if RunState.of(run).status in ("succeeded", "stopped"):
            return
        server = Server(run.spec.kubeflow)
        try:
            if _take_over_ending(server, run):
                return
            if server.call("get_run", run.record.job).state != "CANCELING":
                server.call("terminate_run", run.record.job)
        except NotFoundError:
            warnings.warn(f"{server.host} does not know this run: it was deleted.", stacklevel=2)
        run.end("cancelled", even_if_failed=True)

    def check(self, spec: Spec) -> Iterator[Check]:
        from stepwell.engines.kubeflow.checks import check_kubeflow

        in_image = (
            spec.train.model_copy(update={"code": None}) if spec.kubeflow.code else spec.train
        )
        yield from check_project(
            spec.model_copy(update={"train": in_image}), spec.kubeflow.mount_of
        )
        yield from check_kubeflow(spec)

    def may_retry(self, run: Run) -> bool:
        ends = (step.ended or step.started for step in RunState.of(run).steps.values())
        return now() - max(ends, default=run.record.created) < _RETRY_WINDOW

    def dry_run(self, spec: Spec, until: str | None) -> str:
        return pipeline_yaml(for_cluster(spec, dry_run=True), until)

    def location(self, run: Run) -> str:
        return _link(run)

    def refresh(self, run: Run, quick: bool) -> None:
        """If not even the exit task could run, only KFP knows of the end."""
        try:
            if not quick and find_host(run.spec.kubeflow):
                _take_over_ending(Server(run.spec.kubeflow), run)
        except StepwellError as error:
            warnings.warn(f"The run may have ended. {error}", stacklevel=2)

    def require_idle(self, run: Run) -> None:
        if is_live(run):
            raise still_running(run)


def _link(run: Run) -> str:
    return Server(run.spec.kubeflow).link(f"runs/details/{run.record.job}")


def is_live(run: Run) -> bool:
    """Whether KFP is still at work on it. If KFP cannot be asked, an end in the store will do."""
    try:
        return Server(run.spec.kubeflow).call("get_run", run.record.job).state not in ENDED
    except NotFoundError:
        return False
    except StepwellError:
        if is_running(run):
            raise
        return False


def _send(server: Server, experiment: str, spec: Spec, until: str | None, resumed: str = "") -> str:
    """Returns the new job's id."""
    # A write, so that a store that refuses is found before a run starts.
    reachable_store(spec).honours_conditions()
    with package(pipeline_yaml(spec, until, resumed)) as file:
        account = spec.kubeflow.service_account
        job = server.call("run_pipeline", experiment, spec.name, file, service_account=account)
    return str(job.run_id)


def _take_over_ending(server: Server, run: Run) -> bool:
    found = server.call("get_run", run.record.job)
    if found.state not in ENDED:
        return False
    said = f": {found.error.message}" if found.error and found.error.message else ""
    if found.state == "CANCELED":
        run.end("cancelled")
    else:
        run.end("failed", f"Kubeflow ended the run{said}. See {_link(run)}")
    return True
