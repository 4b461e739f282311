"""Winding up a search. It needs no store, so that it works when the store is gone."""

import time
from datetime import datetime, timedelta

from stepwell import patience
from stepwell.katib.cluster import EXPERIMENTS, JOBS, PODS, SUGGESTIONS, TRIALS, Cluster
from stepwell.katib.diagnosis import is_training
from stepwell.katib.manifests import KEEP_SECONDS, RUN_LABEL, baseline_name, run_selector
from stepwell.katib.objects import Json, all_ended, name_of
from stepwell.records.base import now

_EXPIRES = "stepwell/expires"


def wind_up(cluster: Cluster, job: str) -> None:
    """Leave no trial running or about to run. An Experiment at rest stays, for Katib's UI."""
    ours = run_selector(job)
    for experiment in cluster.find(EXPERIMENTS, labelSelector=ours):
        name, wanted = name_of(experiment), experiment["spec"]["maxTrialCount"]
        if all_ended(cluster.find(TRIALS, labelSelector=ours), wanted):
            until = (now() + timedelta(seconds=KEEP_SECONDS)).isoformat(timespec="seconds")
            cluster.patch(EXPERIMENTS, name, {"metadata": {"annotations": {_EXPIRES: until}}})
            cluster.delete(SUGGESTIONS, name)  # with its pod, which LongRunning would keep
        else:
            cluster.delete(EXPERIMENTS, name)  # Katib cannot stop one in any other way
    cluster.delete(JOBS, baseline_name(job))
    deadline = time.monotonic() + patience.seconds()
    while time.monotonic() < deadline:
        if not any(map(is_training, cluster.find(PODS, labelSelector=ours))):
            break
        time.sleep(0.5)


def sweep(cluster: Cluster) -> None:
    """Delete what earlier runs kept, once its time is up."""
    for experiment in cluster.find(EXPERIMENTS, labelSelector=RUN_LABEL):
        if (until := expiry(experiment)) and until < now():
            cluster.delete(EXPERIMENTS, name_of(experiment))


def expiry(experiment: Json) -> datetime | None:
    """None until it has been wound up, and if someone has edited the date away."""
    try:
        return datetime.fromisoformat(experiment["metadata"]["annotations"][_EXPIRES]).astimezone()
    except (KeyError, ValueError):
        return None
