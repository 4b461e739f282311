"""A Job whose pod has not started lasts only while a task extends its deadline.

Such a pod cannot watch the lease, but it holds its GPUs, as while its image cannot be pulled.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from stepwell.engines.kubeflow.katib.cluster import JOBS, Cluster
from stepwell.engines.kubeflow.katib.objects import Json, ending
from stepwell.errors import StepwellError
from stepwell.storage import retry
from stepwell.storage.records.base import now

SECONDS = 100
_LOOKS = 10  # in that time
_USUAL = "stepwell/deadline"  # an annotation, for as long as the Job has the short one


def was_abandoned(job: Json) -> bool:
    is_overdue = (ending(job) or {}).get("reason") == "DeadlineExceeded"
    return is_overdue and _USUAL in job["metadata"].get("annotations", {})


@contextmanager
def extending(cluster: Cluster, names: Callable[[], Iterable[str]]) -> Iterator[None]:
    """In a thread, since the task itself may be waiting for the store."""
    done = threading.Event()

    def keep_extending() -> None:
        while not done.wait(SECONDS / _LOOKS):
            for name in names():
                with suppress(StepwellError), retry.once():
                    if (job := cluster.get(JOBS, name)) and (changes := _changes(job)):
                        cluster.patch(JOBS, name, changes)

    threading.Thread(target=keep_extending, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _changes(job: Json) -> Json | None:
    status, usual = job.get("status", {}), job["metadata"].get("annotations", {}).get(_USUAL)
    if ending(job):
        return None
    # Kueue clears the start of a Job that it suspends.
    if status.get("startTime") and status.get("active", 0) > status.get("ready", 0):
        age = now() - datetime.fromisoformat(status["startTime"])
        usual = usual or str(job["spec"]["activeDeadlineSeconds"])
        return _deadline(max(int(age.total_seconds()), 0) + SECONDS, usual)
    return _deadline(int(usual), None) if usual else None


def _deadline(seconds: int, usual: str | None) -> Json:
    named = {"annotations": {_USUAL: usual}}
    return {"metadata": named, "spec": {"activeDeadlineSeconds": seconds}}
