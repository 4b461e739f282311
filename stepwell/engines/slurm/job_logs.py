"""What a job's log says of it."""

import re
from pathlib import Path

from stepwell.engines.slurm.scripts import START_MARK
from stepwell.storage.files import read_tail
from stepwell.storage.records.jobs import BatchJob, JobState

_STATES_IN_LOG: dict[str, JobState] = {
    "DUE TO TIME LIMIT": "timeout",
    "DUE TO NODE FAILURE|Node failure on": "node-failure",
    "DUE TO PREEMPTION": "preempted",
    "oom[-_]kill event|: Out Of Memory|[Ee]xceeded (job )?memory limit": "out-of-memory",
    r"\*\*\* JOB \d+ ON \S+ CANCELLED AT": "cancelled",
}


def log_of_last_attempt(job: BatchJob) -> str:
    return read_tail(Path(job.log)).rpartition(START_MARK)[2]


def state_in_log(job: BatchJob) -> JobState | None:
    """By Slurm. A trial's own output goes elsewhere."""
    log = log_of_last_attempt(job)
    return next((state for words, state in _STATES_IN_LOG.items() if re.search(words, log)), None)
