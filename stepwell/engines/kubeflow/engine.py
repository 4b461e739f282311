"""One run on Kubeflow: submitting it, following it, and ending it.

`stepwell runs` loads this module, so kfp is imported only once the server is needed.
"""

import time
import warnings
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

from stepwell.engines import pipeline_client
from stepwell.engines.base import Engine
from stepwell.engines.checks import Check
from stepwell.engines.kubeflow.katib.failures import has_begun
from stepwell.engines.kubeflow.katib.lease import Lease, read_lease, write_lease
from stepwell.engines.kubeflow.katib.space import require_fit
from stepwell.engines.kubeflow.readers import readers_now
from stepwell.engines.kubeflow.staging import for_cluster, for_later_steps
from stepwell.engines.relay import Relay
from stepwell.engines.signals import SECONDS_TO_CANCEL
from stepwell.errors import InputError, StepwellError
from stepwell.spec import Spec, in_seconds
from stepwell.spec.steps import plan_steps
from stepwell.storage import retry
from stepwell.storage.records.base import now
from stepwell.storage.run import Run
from stepwell.storage.runs import create_run
from stepwell.storage.status import RunState, is_running
from stepwell.workflow.callback import Callback
from stepwell.workflow.resuming import reopen, steps_to_redo, still_running

if TYPE_CHECKING:
    from stepwell.engines.kubeflow.server import Server

ENDED = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")
_RETRY_WINDOW = timedelta(hours=1)
_POLL_SECONDS = 3
_USUAL_START_SECONDS = 180


class KubeflowEngine(Engine):
    SHARES_DATA = False

    def submit(self, spec: Spec, until: str | None) -> Run:
        plan_steps(spec, until)
        client = pipeline_client(spec)
        experiment, staged = client.experiment_id(), for_cluster(spec)
        # Recorded now, so that it can be watched and cancelled while its first task is pending.
        job = client.run(experiment, staged, until, readers_now(staged))
        return create_run(staged, self.name, until=until, job=job)

    def resume(self, run: Run, spec: Spec, until: str | None) -> Run:
        redo, client = steps_to_redo(run, spec, until), pipeline_client(spec)
        experiment = client.experiment_id()
        staged = for_cluster(spec) if "preprocess" in redo else for_later_steps(spec)
        run.end("failed", "It ended without a verdict.")  # or the first task would take it for live
        readers = readers_now(staged) if "preprocess" in redo else 0
        job = client.run(experiment, staged, until, readers, run.id)
        try:
            return reopen(run, spec, self.name, until=until, job=job, staged=staged)
        except InputError:
            client.server.call("terminate_run", job)
            raise

    def wait(self, run: Run, callback: Callback) -> None:
        """Show what the tasks record, until KFP has ended the run."""
        with retry.waiting_out_outages(callback.on_wait):
            self._follow(run, Relay(run, callback))

    def _follow(self, run: Run, relay: Relay) -> None:
        server = _server(run)
        timeout, active = run.spec.tune.queue_timeout, time.monotonic()
        while _record_end(server, run):
            if relay.catch_up():
                active = time.monotonic()
            if (idle := time.monotonic() - active) > _USUAL_START_SECONDS:
                relay.waiting(
                    "no task has written to the store for some minutes. Its pod may not have "
                    "started, or may not reach the store: see its log on the run's page, or "
                    "stepwell check --on kubeflow"
                )
            if idle > in_seconds(timeout):
                raise StepwellError(
                    f"No task of {run.id} has worked for {timeout}, which is tune.queue_timeout. "
                    f"It has not ended: see why at {self.location(run)}, or cancel it."
                )
            time.sleep(_POLL_SECONDS)
        relay.catch_up()

    def cancel(self, run: Run) -> None:
        """KFP may skip the exit task, so this ends the trials. A failed task may be retried."""
        if RunState.of(run).status in ("succeeded", "stopped"):
            return
        server, state = _server(run), None
        if (found := server.call("get_run", run.record.job)) is None:
            warnings.warn(f"{server.host} does not know this run: it was deleted.", stacklevel=2)
        elif (state := _record_end(server, run)) not in (None, "CANCELING"):
            server.call("terminate_run", run.record.job)
        if state or not found:
            run.end("cancelled", even_if_failed=True)
        _end_trainings(run)

    def require_algorithm(self, spec: Spec) -> None:
        require_fit(spec)

    def check(self, spec: Spec) -> Iterator[Check]:
        from stepwell.engines.kubeflow.checks import check_kubeflow

        return check_kubeflow(spec)

    def may_retry(self, run: Run) -> bool:
        ends = (step.ended or step.started for step in RunState.of(run).steps.values())
        return now() - max(ends, default=run.record.created) < _RETRY_WINDOW

    def dry_run(self, spec: Spec, until: str | None) -> str:
        from stepwell.engines.kubeflow.preview import preview

        return preview(for_cluster(spec, dry_run=True), until)

    def location(self, run: Run) -> str:
        return _server(run).link(f"runs/details/{run.record.job}")

    def refresh(self, run: Run, quick: bool) -> None:
        """If not even the exit task could run, only KFP knows of the end."""
        if quick and not ((lease := read_lease(run)) and lease.state == "expired"):
            return
        from stepwell.engines.kubeflow.server import find_host

        try:
            if find_host(run.spec.kubeflow):
                _record_end(_server(run), run)
        except StepwellError as error:
            warnings.warn(f"The run may have ended. {error}", stacklevel=2)

    def require_idle(self, run: Run) -> None:
        """If KFP cannot be asked, an end in the store will do."""
        try:
            found = _server(run).call("get_run", run.record.job)
        except StepwellError:
            if is_running(run):
                raise
            found = None
        if found and found.state not in ENDED:
            raise still_running(run)
        _end_trainings(run)


def _end_trainings(run: Run) -> None:
    """Through their lease, which needs no way into the cluster. They save a checkpoint first."""
    if (lease := read_lease(run)) and lease.is_revoked:
        return
    write_lease(run, Lease(state="cancelled"))
    if lease and lease.age < lease.seconds + SECONDS_TO_CANCEL:  # or they have ended long ago
        begun = [t for t in run.trials.all() if has_begun(run, t)]
        retry.wait_until(
            lambda: not any(has_begun(run, t.reread()) for t in begun), SECONDS_TO_CANCEL, 0.5
        )


def _server(run: Run) -> "Server":
    return pipeline_client(run.spec).server


def _record_end(server: "Server", run: Run) -> str | None:
    """If KFP has ended the run, put that into the store. Otherwise, return its state in KFP."""
    if (found := server.call("get_run", run.record.job)) is None:
        raise StepwellError(f"{server.host} does not know this run: it was deleted.")
    if found.state not in ENDED:
        return str(found.state)
    said = f": {found.error.message}" if found.error and found.error.message else ""
    if found.state == "CANCELED":
        run.end("cancelled")
    else:
        link = server.link(f"runs/details/{run.record.job}")
        run.end("failed", f"Kubeflow ended the run{said}. See {link}")
    return None
