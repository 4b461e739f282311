"""Waiting for a cluster: saying why, and knowing when to stop."""

import time
from collections.abc import Mapping
from contextlib import suppress

from stepwell.engines.kubeflow.katib import diagnosis
from stepwell.engines.kubeflow.katib.cluster import EVENTS, Cluster, ForbiddenError
from stepwell.engines.kubeflow.katib.objects import Json, name_of
from stepwell.errors import StepwellError
from stepwell.spec import in_seconds
from stepwell.storage import retry
from stepwell.storage.run import Run
from stepwell.workflow.callback import Callback

Pods = Mapping[str, Json | None]  # by the name of what makes them

_USUAL_START_SECONDS = 15  # a wait as short as this needs no explanation


class Queue:
    def __init__(self, run: Run, cluster: Cluster, callback: Callback) -> None:
        self._run, self._cluster, self._callback = run, cluster, callback
        self._stuck_since: dict[str, float] = {}
        self._shown: str | None = None
        self.restart_clock()

    def restart_clock(self) -> None:
        self._idle_since = time.monotonic()

    def timed_out(self, pods: Pods, usual_reason: str) -> str | None:
        """Show why none of these pods runs. Returns the error once that has lasted too long."""
        if any(map(diagnosis.is_training, pods.values())):
            self.restart_clock()
            self._show(None)
            return None
        idle, timeout = time.monotonic() - self._idle_since, self._run.spec.tune.queue_timeout
        overdue, (name, pod) = idle > in_seconds(timeout), next(iter(pods.items()))
        reason = found.reason if (found := diagnosis.obstacle(pod)) else None
        if not reason and (overdue or idle > _USUAL_START_SECONDS):
            reason = self._last_warning(name_of(pod) if pod else name) or usual_reason
        self._show(reason)
        return f"nothing ran for {timeout}: {reason}" if overdue else None

    def wait_for_katib(self, pods: Pods, usual_reason: str) -> None:
        if error := self.timed_out(pods, usual_reason):
            raise StepwellError(f"Katib has stalled, and {error}.")

    def dead_end(self, name: str, pod: Json | None) -> str | None:
        """Why this pod will never start. A registry may fail for a moment, so it gets some time."""
        found = diagnosis.obstacle(pod) if pod else diagnosis.refusal(self._last_warning(name))
        if found and found.dead_end:
            since = self._stuck_since.setdefault(name, time.monotonic())
            return found.reason if time.monotonic() - since > retry.timeout() else None
        return None

    def _last_warning(self, name: str) -> str:
        """A quota, an admission rule or a volume shows only in events."""
        selector, events = f"involvedObject.name={name},type=Warning", []
        with suppress(ForbiddenError):
            events = self._cluster.find(EVENTS, fieldSelector=selector)
        newest = max(events, key=lambda event: event.get("lastTimestamp") or "", default={})
        return str(newest.get("message", "")).rstrip(".")

    def _show(self, reason: str | None) -> None:
        if reason == self._shown:
            return
        self._shown = reason
        if reason:
            self._callback.on_wait(reason)
        if (step := self._run.current_step()) and step.state == "running":
            self._run.save_step(step.replace(waiting=reason))
