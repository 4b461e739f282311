"""Waiting for a cluster: saying why, and knowing when to stop."""

import time
from collections.abc import Mapping

from stepwell.engines.kubeflow.katib import diagnosis
from stepwell.engines.kubeflow.katib.cluster import EVENTS, SUGGESTIONS, Cluster
from stepwell.engines.kubeflow.katib.objects import Json, conditions
from stepwell.engines.kubeflow.katib.verdicts import Death
from stepwell.errors import Cause, StepwellError
from stepwell.spec import in_seconds
from stepwell.storage import retry
from stepwell.storage.run import Run
from stepwell.workflow.callback import Callback

Pods = Mapping[str, Json | None]  # by the name of their Job

_USUAL_START_SECONDS = 15  # a wait as short as this needs no explanation


class Queue:
    def __init__(self, run: Run, cluster: Cluster, callback: Callback) -> None:
        self._run, self._cluster, self._callback = run, cluster, callback
        self._idle_since = time.monotonic()
        self._stuck_since: dict[str, float] = {}
        self._shown: str | None = None

    def look(
        self, unfinished: Pods, others: Pods | None = None, proven: bool = False
    ) -> dict[str, Death]:
        """The Jobs to give up on. `others` is what is waited for once no training is left.

        The queue's clock runs only while none of the run's trials does. Once trials have `proven`
        the image, a failing pull is the registry's fault, and is waited out like a queue.
        """
        moment, timeout = time.monotonic(), self._run.spec.tune.queue_timeout
        if any(map(diagnosis.is_training, unfinished.values())):
            self._idle_since = moment
        idle = moment - self._idle_since
        overdue = idle > in_seconds(timeout)
        reason = None
        if idle:
            name, pod = next(iter((unfinished or others or {}).items()))
            if found := diagnosis.obstacle(pod):
                reason = found.reason
            elif overdue or idle > _USUAL_START_SECONDS:
                reason = self._ask_why(name, pod, has_job=bool(unfinished))
        self._show(reason)
        if not overdue:
            return {} if proven else self._dead_ends(unfinished, moment)
        error = f"nothing ran for {timeout}: {reason}"
        if not unfinished:
            raise StepwellError(f"Katib has stalled, and {error}.")
        return dict.fromkeys(unfinished, Death(Cause.QUEUE_TIMEOUT, error))

    def _dead_ends(self, pods: Pods, moment: float) -> dict[str, Death]:
        """A registry may fail for a moment, so even these get some time."""
        found = {name: diagnosis.obstacle(pod) for name, pod in pods.items()}
        reasons = {name: each.reason for name, each in found.items() if each and each.dead_end}
        # Kept while a pull is tried again, when the pod shows no fault.
        self._stuck_since = dict.fromkeys(reasons, moment) | self._stuck_since
        return {
            name: Death(Cause.CANNOT_START, reason)
            for name, reason in reasons.items()
            if moment - self._stuck_since[name] > retry.seconds()
        }

    def _ask_why(self, name: str, pod: Json | None, has_job: bool) -> str:
        """A quota, an admission rule or a volume shows only in events."""
        about = pod["metadata"]["name"] if pod else name
        events = self._cluster.find(
            EVENTS, fieldSelector=f"involvedObject.name={about},type=Warning"
        )
        if events:
            newest = max(events, key=lambda event: event.get("lastTimestamp") or "")
            return str(newest["message"]).rstrip(".")
        if has_job:
            return f"{name} has not started yet"
        if pod:
            return f"Katib has not collected the metrics of {name}"
        said = [each.get("message") for each in conditions(self._cluster.get(SUGGESTIONS, name))]
        return f"Katib has proposed no trial ({said[-1] if said else 'it has no Suggestion'})"

    def _show(self, reason: str | None) -> None:
        if reason == self._shown:
            return
        self._shown = reason
        if reason:
            self._callback.on_wait(reason)
        if (step := self._run.current_step()) and step.state == "running":
            self._run.save_step(step.model_copy(update={"waiting": reason}))
