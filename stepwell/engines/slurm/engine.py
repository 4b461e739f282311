"""One run on Slurm: submitting it, following it, and ending it."""

import secrets
import shlex
import socket
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress

from stepwell.engines.base import Engine
from stepwell.engines.checks import Check
from stepwell.engines.relay import Relay
from stepwell.engines.slurm import commands, submitting
from stepwell.engines.slurm.checks import check_slurm
from stepwell.engines.slurm.commands import SlurmError
from stepwell.engines.slurm.reading import with_readers
from stepwell.engines.slurm.reconcile import reconcile
from stepwell.engines.slurm.requests import plan
from stepwell.engines.slurm.scripts import Scripts
from stepwell.engines.slurm.shell import first_script
from stepwell.engines.slurm.submitting import first_scripts, held, new_chain, with_backbone
from stepwell.errors import StepwellError, StorageError
from stepwell.reporting.tensorboard import BOARD_PORT
from stepwell.runner.apptainer import fetch_image, require_image
from stepwell.spec import Spec, in_seconds
from stepwell.spec.steps import plan_steps
from stepwell.storage.advice import command_for
from stepwell.storage.jobs import jobs_of, read_chain, save_chain
from stepwell.storage.records.jobs import BatchJob
from stepwell.storage.retry import waiting_out_outages
from stepwell.storage.run import Run
from stepwell.storage.runs import create_run
from stepwell.storage.status import is_running
from stepwell.workflow.callback import Callback
from stepwell.workflow.resuming import (
    final_trials,
    kept_digest,
    reopen,
    steps_to_redo,
    still_running,
)

_MIN_INTERVAL, _MAX_INTERVAL = 1, 30  # the queue's server is shared by the whole cluster
_STORE_INTERVAL = 5
_SECONDS_TO_LEAVE = 120


class SlurmEngine(Engine):
    def submit(self, spec: Spec, until: str | None) -> Run:
        steps = plan_steps(spec, until)
        submitting.require_software(spec)
        digest = fetch_image(spec)
        scripts = first_scripts(spec := with_backbone(spec), steps)
        requests = with_readers(spec, plan(spec, steps))
        with held(scripts, requests, new_chain(scripts, requests)) as chain:
            run = create_run(
                spec, self.name, until=until, job=scripts.chain, id=scripts.run, image_digest=digest
            )
            save_chain(run, chain)
        return run

    def resume(self, run: Run, spec: Spec, until: str | None) -> Run:
        planned, redo = plan_steps(spec, until), steps_to_redo(run, spec, until)
        steps = [step for step in redo if step in planned]
        submitting.require_software(spec)
        digest = fetch_image(spec, kept_digest(run, spec, until))
        staged = with_backbone(spec) if "preprocess" in steps else spec
        # Of two resumes at once, the one that loses must be able to tell its own jobs.
        name = f"{run.id}.r{run.resumes + 1}-{secrets.token_hex(2)}"
        scripts = Scripts(staged, run.id, name, steps[-1], submitting.logs_folder(spec))
        usual = None if "preprocess" in steps else run.trials.usual_training()
        requests = with_readers(spec, plan(spec, steps, final_trials(run, spec), usual))
        with held(scripts, requests, new_chain(scripts, requests)) as chain:
            resumed = reopen(
                run, spec, self.name, until=until, job=name, staged=staged, image_digest=digest
            )
            save_chain(resumed, chain)
        return resumed

    def wait(self, run: Run, callback: Callback) -> None:
        relay = Relay(run, callback)
        with waiting_out_outages(callback.on_wait):
            _follow(run, relay)
            relay.catch_up()
        with suppress(StepwellError):  # the run has its outcome, however long a job takes to leave
            _wait_for_jobs(run, cancelling=False)

    def cancel(self, run: Run) -> None:
        if is_running(run) or any(job.is_queued for job in jobs_of(run)):
            _wait_for_jobs(run, cancelling=True)
            run.end("cancelled")

    def check(self, spec: Spec) -> Iterator[Check]:
        yield from super().check(spec)
        yield from check_slurm(spec)

    def board_tunnel(self, run: Run, port: int | None = None) -> str | None:
        """TensorBoard listens on the loopback of a node, or of this login node."""
        if (chain := read_chain(run)) is None:
            return None
        if port:
            return _ssh(port, f"{chain.user}@{socket.gethostname()}")
        board = next((job.board for job in chain.jobs if job.board), None)
        login = f"{chain.user}@{chain.login}"
        return _ssh(board.port, "-J", login, f"{chain.user}@{board.host}") if board else None

    def dry_run(self, spec: Spec, until: str | None) -> str:
        steps = plan_steps(spec, until)
        require_image(spec)  # the script pulls it
        return first_script(first_scripts(spec, steps), with_readers(spec, plan(spec, steps)))

    def location(self, run: Run) -> str:
        numbers = dict.fromkeys(str(commands.number_of(job.id)) for job in jobs_of(run))
        return f"jobs {', '.join(numbers)}"

    def refresh(self, run: Run, quick: bool) -> None:
        """Slurm answers at once, and a job that it kills leaves no word in the store."""
        try:
            reconcile(run)
        except (SlurmError, StorageError, OSError) as error:
            warnings.warn(f"The jobs of {run.id} are shown as last seen. {error}", stacklevel=2)

    def require_idle(self, run: Run) -> None:
        """If Slurm cannot be asked, as on another machine, an end in the store will do."""
        try:
            jobs = reconcile(run)
        except SlurmError:
            if is_running(run):
                raise
            return
        if any(job.is_queued for job in jobs):
            if is_running(run):
                raise still_running(run)
            _wait_for_jobs(run, cancelling=False)


def _follow(run: Run, relay: Relay) -> None:
    """The store is read often, and Slurm is asked less and less while nothing changes."""
    states, changed, asked = [job.state for job in jobs_of(run)], time.monotonic(), 0.0
    while is_running(run):
        relay.catch_up()
        pause = min(max((time.monotonic() - changed) / 4, _MIN_INTERVAL), _MAX_INTERVAL)
        if time.monotonic() - asked > pause:
            asked = time.monotonic()
            try:
                jobs = reconcile(run, resubmit=True)
            except SlurmError as error:
                relay.waiting(f"Slurm does not answer: {error}")
                continue
            if states != (states := [job.state for job in jobs]):
                changed = asked
            _report_queue(run, relay, jobs, asked - changed)
        time.sleep(min(pause, _STORE_INTERVAL))


def _report_queue(run: Run, relay: Relay, jobs: list[BatchJob], seconds: float) -> None:
    queued = [job for job in jobs if job.is_queued or job.state == "unsubmitted"]
    for note in filter(None, (job.note for job in queued)):
        relay.waiting(f"for the stages. {note}")
    if not queued or any(job.state == "running" for job in queued):
        return
    first = queued[0]
    if first.reason:
        relay.waiting(
            f"job {first.id}, for {first.step}: {first.reason.partition(', expected')[0]}"
        )
    if seconds > in_seconds(timeout := run.spec.tune.queue_timeout):
        raise StepwellError(
            f"No job of {run.id} has run for {timeout}, which is tune.queue_timeout. "
            f"It is still queued. Cancel it, or see why: {command_for(run.store, 'status', run.id)}"
        )


def _wait_for_jobs(run: Run, cancelling: bool) -> None:
    """Until the queue has none of its jobs. One may requeue itself just as it is cancelled."""
    deadline, pause = time.monotonic() + _SECONDS_TO_LEAVE, 0.25
    while queued := [job for job in reconcile(run) if job.is_queued]:
        if time.monotonic() > deadline:
            raise StepwellError(f"Job {queued[0].id} of {run.id} has not left the queue yet.")
        if cancelling:
            commands.cancel(str(job.id) for job in reversed(queued))
        time.sleep(pause := min(2 * pause, 5))


def _ssh(port: int, *route: str) -> str:
    return shlex.join(["ssh", "-L", f"{BOARD_PORT}:127.0.0.1:{port}", "-N", *route])
