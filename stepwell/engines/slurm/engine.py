"""One run on Slurm: submitting it, following it, and ending it."""

import secrets
import time
import warnings
from contextlib import closing, suppress

from stepwell.engines.relay import Relay
from stepwell.engines.slurm import commands
from stepwell.engines.slurm.commands import SlurmError
from stepwell.engines.slurm.reconcile import catch_up
from stepwell.engines.slurm.requests import plan
from stepwell.engines.slurm.scripts import Scripts
from stepwell.engines.slurm.submitting import (
    first_scripts,
    held,
    logs_folder,
    new_chain,
    require_software,
    with_weights,
)
from stepwell.errors import StepwellError, StorageError
from stepwell.reporting.summary import Progress
from stepwell.spec import Spec, in_seconds
from stepwell.storage.records.jobs import BatchJob
from stepwell.storage.records.plan import plan_steps
from stepwell.storage.records.run import Run
from stepwell.workflow.callback import Callback
from stepwell.workflow.resuming import reopen, settled_trials, steps_to_redo, still_running

_SHORTEST_PAUSE, _LONGEST_PAUSE = 1, 30  # the queue's server is shared by the whole cluster
_STORE_PAUSE = 5
_SECONDS_TO_LEAVE = 120


def preview(spec: Spec, until: str | None) -> str:
    steps = plan_steps(spec, until)
    return first_scripts(spec, steps).by_hand(plan(spec, steps))


def start(spec: Spec, until: str | None) -> Run:
    steps = plan_steps(spec, until)
    require_software(spec)
    scripts = first_scripts(spec := with_weights(spec), steps)
    with held(scripts, plan(spec, steps), new_chain(scripts, steps)) as chain:
        run = Run.create(spec, "slurm", until=until, job=scripts.chain, id=scripts.run)
        run.batch.save(chain)
    return run


def resume(run: Run, spec: Spec, until: str | None) -> Run:
    planned, redo = plan_steps(spec, until), steps_to_redo(run, spec, until)
    steps = [step for step in redo if step in planned]
    require_software(spec)
    spec = with_weights(spec) if "preprocess" in steps else spec
    # Of two resumes at once, the one that loses must be able to tell its own jobs.
    name = f"{run.id}.r{run.resumes + 1}-{secrets.token_hex(2)}"
    scripts = Scripts(spec, run.id, name, steps[-1], logs_folder(spec))
    requests = plan(spec, steps, settled_trials(run, spec))
    with held(scripts, requests, new_chain(scripts, steps)) as chain:
        resumed = reopen(run, spec, "slurm", until=until, job=name)
        resumed.batch.save(chain)
    return resumed


def location(run: Run) -> str:
    return f"jobs {', '.join(str(job.id) for job in run.batch.jobs())}"


def see_through(run: Run, watcher: Callback) -> None:
    relay = Relay(run, watcher)
    with closing(watcher):
        watcher.run_started(run)
        _follow(run, relay)
        relay.catch_up()
    with suppress(StepwellError):  # the run has its outcome, however long a job takes to leave
        _see_out(run, cancelling=False)


def _follow(run: Run, relay: Relay) -> None:
    """The store is read often, and Slurm is asked less and less while nothing changes."""
    states, news, asked = [job.state for job in run.batch.jobs()], time.monotonic(), 0.0
    while Progress.of(run).status == "running":
        relay.catch_up()
        pause = min(max((time.monotonic() - news) / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if time.monotonic() - asked > pause:
            asked = time.monotonic()
            try:
                jobs = catch_up(run, resubmit=True)
            except SlurmError as error:
                relay.waiting(f"Slurm does not answer: {error}")
                continue
            if states != (states := [job.state for job in jobs]):
                news = asked
            _mind_the_queue(run, relay, jobs, asked - news)
        time.sleep(min(pause, _STORE_PAUSE))


def _mind_the_queue(run: Run, relay: Relay, jobs: list[BatchJob], seconds: float) -> None:
    first = next((job for job in jobs if job.state != "completed"), None)
    if first is None or first.state == "running":
        return
    if first.reason:
        relay.waiting(
            f"job {first.id}, for {first.step}: {first.reason.partition(', expected')[0]}"
        )
    if seconds > in_seconds(timeout := run.spec.tune.queue_timeout):
        raise StepwellError(
            f"No job of {run.id} has run for {timeout}, which is tune.queue_timeout. "
            "It is still queued: see why with stepwell status, or cancel it."
        )


def refresh(run: Run) -> None:
    try:
        catch_up(run)
    except (SlurmError, StorageError, OSError) as error:
        warnings.warn(f"The jobs of {run.id} are shown as last seen. {error}", stacklevel=2)


def require_free(run: Run) -> None:
    """If Slurm cannot be asked, as on another machine, an end in the store will do."""
    try:
        jobs = catch_up(run)
    except SlurmError:
        if Progress.of(run).status == "running":
            raise
        return
    if any(job.is_queued for job in jobs):
        if Progress.of(run).status == "running":
            raise still_running(run)
        _see_out(run, cancelling=False)


def cancel(run: Run) -> None:
    if Progress.of(run).status == "running" or any(job.is_queued for job in run.batch.jobs()):
        _see_out(run, cancelling=True)
        run.end("cancelled")


def _see_out(run: Run, cancelling: bool) -> None:
    """Until the queue has none of its jobs. One may requeue itself just as it is cancelled."""
    deadline, pause = time.monotonic() + _SECONDS_TO_LEAVE, 0.25
    while queued := [job for job in catch_up(run) if job.is_queued]:
        if time.monotonic() > deadline:
            raise StepwellError(f"Job {queued[0].id} of {run.id} has not left the queue yet.")
        if cancelling:
            commands.cancel(str(job.id) for job in reversed(queued))
        time.sleep(pause := min(2 * pause, 5))
