"""A run's id, and how a cluster's job leads to it."""

import hashlib
import secrets
from itertools import count

from stepwell.storage import Store
from stepwell.storage.records.base import now


def new_id(store: Store, name: str, job: str | None) -> str:
    """A random id, or one that follows from the job, even if it is retried after midnight."""
    if job is None:
        drawn = (f"{name}-{now():%Y%m%d}-{secrets.token_hex(2)}" for _ in count())
        return next(id for id in drawn if store.size(f"runs/{id}/run.json") is None)
    return id_of_job(store, job) or f"{name}-{now():%Y%m%d}-{job_tag(job)}"


def job_tag(job: str) -> str:
    """The end of the run's id, and the mark on all that it starts on a cluster."""
    return hashlib.sha256(job.encode()).hexdigest()[:12]


def resumed_by(job: str) -> str:
    """The key of an object that holds the run's id."""
    return f"jobs/{job_tag(job)}"


def id_of_job(store: Store, job: str) -> str | None:
    return next((id for id in store.children("runs") if id.endswith(f"-{job_tag(job)}")), None)
