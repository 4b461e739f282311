"""The array that parses a table's files before preprocess."""

import os
from dataclasses import replace

from stepwell.engines.local.allocation import limit_to, memory_of
from stepwell.engines.slurm.attempts import Job, Task
from stepwell.engines.slurm.meter import Meter
from stepwell.engines.slurm.requests import Request
from stepwell.spec import Spec
from stepwell.storage import open_store
from stepwell.workflow.progress import PlainProgress


def with_readers(spec: Spec, requests: list[Request]) -> list[Request]:
    """It is planned at submission, since a site's nodes may be unable to submit jobs."""
    first, data = requests[0], spec.data
    is_refused = spec.slurm.array is False and not data.readers
    if first.step != "preprocess" or is_refused or not data.may_be_several_tables:
        return requests
    from stepwell.data.parts.readers import readers_needed

    readers = readers_needed(data, open_store(spec.store))
    return [replace(first, trials=readers, is_array=True), *requests] if readers else requests


def read(job: Job, element: int) -> None:
    from stepwell.data.parts.readers import read_share

    limit_to(cpus := int(os.environ["SLURM_CPUS_PER_TASK"]), has_gpus=False)
    meter = Meter(job.attempt, 0, Task(cpus=cpus, memory=memory_of(cpus)))
    progress = PlainProgress().on_preprocess
    read_share(job.run.spec.data, job.run.store, element, job.request.trials, progress)
    meter.close(state="dismissed", ending="spare")
