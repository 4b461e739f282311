"""What a batch script calls: once in each of srun's tasks, and once more to conclude.

Jobs that wait in a queue name this module and its arguments, so they can only grow.
"""

import argparse
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from stepwell.engines.local.allocation import limit_to, memory_of
from stepwell.engines.slurm.executor import Signalled, SlurmExecutor
from stepwell.engines.slurm.messages import JobAttempt, Task, job_attempt
from stepwell.engines.slurm.requests import resources_in, trains
from stepwell.engines.slurm.requeues import has_stalled, record_interruptions, should_requeue
from stepwell.engines.slurm.scratch import node_scratch
from stepwell.engines.slurm.scripts import REQUEUE_EXIT, UNCHANGED_EXIT
from stepwell.engines.slurm.worker import Worker, rendezvous
from stepwell.errors import GateStopError, StepwellError, exit_on_error
from stepwell.storage import retry
from stepwell.storage.records.jobs import Address
from stepwell.storage.run import Run
from stepwell.storage.runs import open_run
from stepwell.text import printable
from stepwell.workflow.progress import PlainProgress

# Lightning, JAX and MPI would take the tasks for the processes of one training.
_RANKS = ("PROCID", "LOCALID", "NODEID", "NTASKS", "NPROCS", "NTASKS_PER_NODE", "STEP_NUM_TASKS")


def work(run: Run, step: str, attempt: JobAttempt) -> None:
    """Every task runs trials. The first also takes the step through."""
    number, tasks, node = (int(os.environ[f"SLURM_{n}"]) for n in ("PROCID", "NTASKS", "NODEID"))
    job, cpus = int(os.environ["SLURM_JOB_ID"]), int(os.environ["SLURM_CPUS_PER_TASK"])
    each = resources_in(run.spec, step)
    limit_to(cpus, has_gpus=bool(each.gpu))
    for name in list(os.environ):
        if name.startswith(("PMI_", "PMIX_")) or name.removeprefix("SLURM_") in _RANKS:
            del os.environ[name]
    with ExitStack() as stack:
        scratch = stack.enter_context(
            node_scratch(run.spec.slurm.scratch, f"stepwell-{job}-{node}")
        )
        address = rendezvous(os.environ["SLURMD_NODENAME"], job, number)
        serves = run.spec.slurm.board and trains(step) and not number
        board = _serve_board(run, address.host, stack) if serves else None
        task = Task(rendezvous=address, board=board, cpus=cpus, memory=memory_of(cpus))
        worker = Worker(run, attempt, number, task, each, scratch)
        signal.signal(signal.SIGTERM, lambda *_: setattr(worker, "is_signalled", True))
        with ThreadPoolExecutor(1) as thread:
            serving = thread.submit(worker.serve)
            if not number:
                _run_step(run, step, SlurmExecutor(run, attempt, tasks, each, serving), worker)
            serving.result()


def _run_step(run: Run, step: str, executor: SlurmExecutor, worker: Worker) -> None:
    """It ends with status 0 even so: srun would kill the other tasks as they checkpoint."""
    try:
        with _ended_by_sigterm(worker):
            from stepwell.workflow.steps import run_step

            record_interruptions(run)
            run_step(run, step, executor, PlainProgress())
    except Signalled:
        _say("Slurm wants the nodes back, so the trials checkpoint.")
    except GateStopError:
        pass
    except (StepwellError, OSError) as error:
        _say(f"Error: {error}")
    finally:
        try:
            executor.dismiss()
        finally:
            worker.is_dismissed = True  # also if the store is out of reach


@contextmanager
def _ended_by_sigterm(worker: Worker) -> Iterator[None]:
    def end(*_: object) -> None:
        is_first, worker.is_signalled = not worker.is_signalled, True
        if is_first:
            raise Signalled

    gentle = signal.signal(signal.SIGTERM, end)
    try:
        if worker.is_signalled:
            raise Signalled
        yield
    finally:
        signal.signal(signal.SIGTERM, gentle)


def _serve_board(run: Run, host: str, stack: ExitStack) -> Address | None:
    from stepwell.reporting.tensorboard.server import Board

    try:
        return Address(host=host, port=stack.enter_context(Board(run, "127.0.0.1", 0)).port)
    except StepwellError as error:
        _say(f"Warning: {error}")
        return None


def conclude(run: Run, step: str, attempt: JobAttempt, srun_status: int) -> int:
    """The job's exit status, from the store. srun's is an error if one trial ran out of memory."""
    attempt.discard_orders()
    record = run.step(step)
    if record and record.state == "succeeded":
        return UNCHANGED_EXIT if run.ends_at(record) else 0
    if record and record.state == "stopped":
        return GateStopError.exit_status
    if has_stalled(run, step, _requeues()):
        run.end("failed", f"The job for {step} gets nowhere before it is ended. Raise slurm.time.")
        return 1
    before_it_could_listen = srun_status == 128 + signal.SIGTERM
    return REQUEUE_EXIT if before_it_could_listen or should_requeue(run, step, attempt) else 1


def _requeues() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def _say(line: str) -> None:
    with suppress(OSError):  # srun may be gone
        print(printable(line), file=sys.stderr, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser()
    for name in ("run", "chain", "step"):
        parser.add_argument(name)
    parser.add_argument("--conclude", type=int, metavar="SRUN_STATUS")
    given = parser.parse_args()
    os.environ.setdefault(retry.VARIABLE, str(retry.UNATTENDED))
    run = open_run(given.run)
    if run.record.job != given.chain:
        raise StepwellError(f"{run.id} has been resumed since, so this job has nothing to do.")
    attempt = job_attempt(run, given.step, os.environ["SLURM_JOB_ID"], _requeues())
    if given.conclude is not None:
        return conclude(run, given.step, attempt, given.conclude)
    work(run, given.step, attempt)
    return 0


if __name__ == "__main__":
    with exit_on_error():
        sys.exit(main())
