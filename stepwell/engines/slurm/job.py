"""What a batch script calls: once in each of srun's tasks, and once more to conclude.

Jobs that wait in a queue name this module and its arguments, so they can only grow.
"""

import argparse
import os
import sys
from dataclasses import replace

from stepwell.engines.slurm.attempts import Job, job_attempt
from stepwell.engines.slurm.concluding import conclude
from stepwell.engines.slurm.requests import request_for
from stepwell.engines.slurm.requeues import SIGNALLED_EXIT, requeues, stop_waiting_for_the_store
from stepwell.engines.slurm.scripts import REQUEUE_EXIT
from stepwell.errors import StepwellError, exit_on_error
from stepwell.storage.advice import command_for
from stepwell.storage.records.jobs import job_label
from stepwell.storage.retry import waiting_out_outages
from stepwell.storage.runs import open_run


def main() -> int:
    parser = argparse.ArgumentParser()
    for name in ("run", "chain", "step"):
        parser.add_argument(name)
    parser.add_argument("--through", help="the last step that the job runs")
    parser.add_argument("--trials", type=int, help="that the job, or its array, runs at once")
    parser.add_argument("--element", type=int, help="the job's index in its array")
    parser.add_argument("--can-submit", action="store_true")
    parser.add_argument("--conclude", type=int, metavar="SRUN_STATUS")
    parser.add_argument("--queued", help="the outline of the jobs after this one")
    given = parser.parse_args()
    if given.conclude != SIGNALLED_EXIT:
        return _run(given)
    stop_waiting_for_the_store()
    try:
        return _run(given)
    except (StepwellError, OSError):
        return REQUEUE_EXIT


def _run(given: argparse.Namespace) -> int:
    run = open_run(given.run)
    if run.record.job != given.chain:
        raise StepwellError(f"{run.id} has been resumed since, so this job has nothing to do.")
    label = job_label(given.step, given.element)
    attempt = job_attempt(run, label, os.environ["SLURM_JOB_ID"], requeues())
    request = request_for(run.spec, given.step, given.through or given.step, given.trials or 0)
    request = replace(request, is_array=given.element is not None)
    job = Job(run, request, attempt, given.element, given.can_submit, given.queued)
    if given.conclude is not None:
        return conclude(job, given.conclude)
    if given.trials is None:  # its script does not connect the tasks
        run.end("failed", stale := "Its jobs were queued by an earlier release of Stepwell.")
        raise StepwellError(f"{stale} To go on: {command_for(run.store, 'resume', run.id)}")
    if request.only_reads:
        from stepwell.engines.slurm.reading import read

        read(job, given.element)
        return 0
    from stepwell.engines.slurm.task import work

    return work(job)


if __name__ == "__main__":
    with exit_on_error(), waiting_out_outages():
        sys.exit(main())
