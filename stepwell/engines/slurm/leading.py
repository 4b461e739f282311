"""What the first task of a job does, beside running trials."""

import os
import sys
from contextlib import suppress

from stepwell.engines.slurm.attempts import Ending, Job
from stepwell.engines.slurm.executor import SlurmExecutor, Unfit
from stepwell.engines.slurm.requeues import (
    array_left_in_order,
    record_handover,
    record_interruptions,
)
from stepwell.engines.slurm.scripts import CUT_SHORT_MARK
from stepwell.errors import GateStopError, StepwellError
from stepwell.storage.records.step import StepRecord
from stepwell.storage.run import Run
from stepwell.workflow.progress import PlainProgress


def lead(job: Job, executor: SlurmExecutor) -> Ending | None:
    """None if it has taken its steps to their verdicts."""
    run, step, steps = job.run, job.request.step, job.request.steps_of(job.run)
    if job.element is not None:
        from stepwell.engines.slurm.array import Element

        array = os.environ["SLURM_ARRAY_JOB_ID"]
        return Element(run, steps, array, job.element, executor, PlainProgress()).work()
    from stepwell.workflow.steps import run_steps

    if job.request.trials:
        record_interruptions(run)
    begun = run.step(next((each for each in steps if not run.has_passed(each)), step))
    try:
        with suppress(GateStopError):
            run_steps(run, steps, executor, PlainProgress())
    except Unfit:
        if job.request.trials:
            print("A slow trial keeps GPUs idle, so it goes on in a smaller job.", file=sys.stderr)
            executor.cancel()
            record_handover(run)
        elif not array_left_in_order(run, step):
            raise StepwellError(CUT_SHORT_MARK) from None
        return "handover"
    if begun and begun.state == "running":
        _keep_start(run, begun)
    return None


def _keep_start(run: Run, begun: StepRecord) -> None:
    """Of a step that earlier jobs have begun. Else a stage would seem as short as its gate."""
    from stepwell.reporting.html.report import write_report

    if step := run.step(begun.step):
        run.save_step(step.replace(started=begun.started))
        write_report(run)
