"""One of srun's tasks in a batch job. Every task runs trials, and the first also leads."""

import math
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from stepwell.engines.local.allocation import limit_to, memory_of
from stepwell.engines.local.devices import plan_devices
from stepwell.engines.local.srun.channel import Channel, Left
from stepwell.engines.local.srun.executor import Signalled
from stepwell.engines.local.srun.worker import Worker, hide_ranks
from stepwell.engines.slurm.attempts import Ending, Job, Task
from stepwell.engines.slurm.executor import SlurmExecutor
from stepwell.engines.slurm.leading import lead
from stepwell.engines.slurm.meter import Meter
from stepwell.engines.slurm.requests import Request
from stepwell.engines.slurm.requeues import (
    SIGNALLED_EXIT,
    may_hand_over,
    stop_waiting_for_the_store,
)
from stepwell.engines.slurm.scratch import node_scratch
from stepwell.errors import StepwellError, StorageError
from stepwell.spec import in_seconds
from stepwell.storage.records.jobs import Address
from stepwell.storage.run import Run
from stepwell.text import printable


def work(job: Job) -> int:
    """Returns the task's exit status. Any but 0 makes srun kill the other tasks."""
    run, request = job.run, job.request
    number, node = int(os.environ["SLURM_PROCID"]), os.environ["SLURM_NODEID"]
    cpus = int(os.environ["SLURM_CPUS_PER_TASK"])
    limit_to(cpus, has_gpus=bool(request.each.gpu))
    hide_ranks()
    channel = Channel.of_task(number, wants_reports=not number)
    executor = None if number else _executor(job, channel)
    with ExitStack() as stack:
        name = f"stepwell-{os.environ['SLURM_JOB_ID']}-{node}"
        scratch = stack.enter_context(node_scratch(run.spec.slurm.scratch, name))
        worker = Worker(run, channel, number, scratch / "copies", run.spec.copies_data)
        signal.signal(signal.SIGTERM, lambda *_: _heed_signal(worker))
        serves = run.spec.slurm.board and request.trials and not number
        board = _serve_board(run, worker.address.host, stack) if serves else None
        meter = Meter(job.attempt, number, Task(board=board, cpus=cpus, memory=memory_of(cpus)))
        if executor:
            left, ending = _serve_and_lead(job, channel, worker, executor)
        else:
            left, ending = _serve(request, worker), None
        state = "signalled" if worker.is_signalled else "failed" if left.error else "dismissed"
        with suppress(*[StorageError] * worker.is_signalled):
            meter.close(state=state, error=left.error, ending=ending)
    if executor is None:
        channel.send(left)
        return 0
    executor.wait_until_left()
    return SIGNALLED_EXIT if worker.is_signalled else 0


def _executor(job: Job, channel: Channel) -> SlurmExecutor:
    request, room, slow = job.request, job.request.trials, math.inf
    if job.element is not None:
        room = min(request.per_task, room - job.element * request.per_task)
    elif job.can_submit and may_hand_over(job.run, request.step):
        slow = in_seconds(str(job.run.spec.slurm.array))
    return SlurmExecutor(job.run, channel, request, room, slow)


def _serve(request: Request, worker: Worker) -> Left:
    def devices() -> list[str]:
        if not request.trials:
            return ["cpu"]  # a scoring finds its own
        return plan_devices(request.each, 1, any_framework=True) * request.per_task

    return worker.serve(devices, scoring=request.each)


def _serve_and_lead(
    job: Job, channel: Channel, worker: Worker, executor: SlurmExecutor
) -> tuple[Left, Ending | None]:
    def serve() -> Left:
        left = Left(task=0, error="The first task has crashed.")
        try:
            return (left := _serve(job.request, worker))
        finally:
            channel.send(left)

    with ThreadPoolExecutor(1) as thread:
        serving, ending = thread.submit(serve), None
        try:
            with _ended_by_sigterm(worker):
                ending = lead(job, executor)
        except Signalled:
            _heed_signal(worker)
            _say("The job makes way, so its trials checkpoint.")
        except (StepwellError, OSError) as error:
            _say(f"Error: {error}")
        finally:
            executor.dismiss()
        return serving.result(), ending


def _heed_signal(worker: Worker) -> None:
    worker.is_signalled = True
    stop_waiting_for_the_store()


@contextmanager
def _ended_by_sigterm(worker: Worker) -> Iterator[None]:
    def end(*_: object) -> None:
        is_first = not worker.is_signalled
        _heed_signal(worker)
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


def _say(line: str) -> None:
    with suppress(OSError):  # srun may be gone
        print(printable(line), file=sys.stderr, flush=True)
