"""A training on several nodes starts whole or not at all, also without a gang scheduler.

Its job begins suspended. One at a time looks for nodes, and gives back those that it has found if
the rest do not follow.
"""

import time
from collections.abc import Sequence

from stepwell.engines.kubeflow.katib.cluster import Cluster
from stepwell.engines.kubeflow.katib.jobs import TrialJob
from stepwell.engines.kubeflow.katib.objects import Json, queue_of

FIRST_WAIT, _MAX_WAIT = 60.0, 600.0  # it doubles, for an autoscaler and for a full cluster


class GangScheduler:
    """It leaves a job that is in one of Kueue's queues to Kueue."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._partial_since: dict[TrialJob, float] = {}
        self._wait, self._paused_until = FIRST_WAIT, 0.0

    def schedule(self, jobs: Sequence[TrialJob]) -> None:
        moment, ours = time.monotonic(), [job for job in jobs if not queue_of(job.found)]
        placed = {job: sum(map(_has_node, job.pods)) for job in ours if not job.is_suspended}
        looking = [job for job, count in placed.items() if count < job.nodes]
        self._partial_since = {j: self._partial_since.get(j, moment) for j in looking if placed[j]}
        for job, since in self._partial_since.items():
            if moment - since > self._wait:
                self._suspend(job, True)
                self._wait, self._paused_until = min(2 * self._wait, _MAX_WAIT), moment + FIRST_WAIT
        suspended = [job for job in ours if job.is_suspended]
        if suspended and not looking and moment >= self._paused_until:
            self.let_start(suspended[0])

    def let_start(self, job: TrialJob) -> None:
        if job.is_suspended and not queue_of(job.found):
            self._suspend(job, False)

    def _suspend(self, job: TrialJob, suspend: bool) -> None:
        changes = {"spec": job.controller.suspension(suspend)}
        self._cluster.patch(job.controller.KIND, job.name, changes, unless=404)


def _has_node(pod: Json) -> bool:
    is_over = pod["metadata"].get("deletionTimestamp") or pod["status"].get("phase") == "Failed"
    return "nodeName" in pod["spec"] and not is_over
