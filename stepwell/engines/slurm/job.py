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

from stepwell.engines.local.allocation import keep_to, memory_of
from stepwell.engines.slurm.executor import Allocation, Signalled
from stepwell.engines.slurm.requests import resources_in, trains
from stepwell.engines.slurm.requeues import has_stalled, is_owed_another_stint, take_stock
from stepwell.engines.slurm.scratch import node_scratch
from stepwell.engines.slurm.scripts import AGAIN, NOTHING_NEW
from stepwell.engines.slurm.worker import Worker, rendezvous
from stepwell.errors import GateStopError, StepwellError, exit_on_error
from stepwell.storage import retry
from stepwell.storage.records.jobs import Address, JobAttempt, Task
from stepwell.storage.records.run import Run
from stepwell.text import printable
from stepwell.workflow.progress import PlainProgress

# Lightning, JAX and MPI would take the tasks for the processes of one training.
_RANKS = ("PROCID", "LOCALID", "NODEID", "NTASKS", "NPROCS", "NTASKS_PER_NODE", "STEP_NUM_TASKS")


def work(run: Run, step: str, stint: JobAttempt) -> None:
    """Every task runs trials. The first also takes the step through."""
    number, tasks, node = (int(os.environ[f"SLURM_{n}"]) for n in ("PROCID", "NTASKS", "NODEID"))
    job, cpus = int(os.environ["SLURM_JOB_ID"]), int(os.environ["SLURM_CPUS_PER_TASK"])
    each = resources_in(run.spec, step)
    keep_to(cpus, has_gpus=bool(each.gpu))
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
        worker = Worker(run, stint, number, task, each, scratch)
        signal.signal(signal.SIGTERM, lambda *_: setattr(worker, "is_signalled", True))
        with ThreadPoolExecutor(1) as thread:
            serving = thread.submit(worker.serve)
            if not number:
                _lead(run, step, Allocation(run, stint, tasks, each, serving), worker)
            serving.result()


def _lead(run: Run, step: str, allocation: Allocation, worker: Worker) -> None:
    """It ends with status 0 even so: srun would kill the other tasks as they checkpoint."""
    try:
        with _ended_by_sigterm(worker):
            from stepwell.tuning.tuner import OptunaSearcher
            from stepwell.workflow.steps import run_step

            take_stock(run)
            watcher = PlainProgress()
            run_step(run, step, OptunaSearcher(run, allocation, watcher), watcher)
    except Signalled:
        _say("Slurm wants the nodes back, so the trials checkpoint.")
    except GateStopError:
        pass
    except (StepwellError, OSError) as error:
        _say(f"Error: {error}")
    finally:
        try:
            allocation.dismiss()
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


def conclude(run: Run, step: str, stint: JobAttempt, srun_status: int) -> int:
    """The job's exit status, from the store. srun's is an error if one trial ran out of memory."""
    stint.discard_orders()
    record = run.step(step)
    if record and record.state == "succeeded":
        return NOTHING_NEW if run.ends_at(record) else 0
    if record and record.state == "stopped":
        return GateStopError.exit_status
    if has_stalled(run, step, _requeues()):
        run.end("failed", f"The job for {step} gets nowhere before it is ended. Raise slurm.time.")
        return 1
    before_it_could_listen = srun_status == 128 + signal.SIGTERM
    return AGAIN if before_it_could_listen or is_owed_another_stint(run, step, stint) else 1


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
    run = Run.at(given.run)
    if run.record.job != given.chain:
        raise StepwellError(f"{run.id} has been resumed since, so this job has nothing to do.")
    stint = run.batch.stint(given.step, os.environ["SLURM_JOB_ID"], _requeues())
    if given.conclude is not None:
        return conclude(run, given.step, stint, given.conclude)
    work(run, given.step, stint)
    return 0


if __name__ == "__main__":
    with exit_on_error():
        sys.exit(main())
