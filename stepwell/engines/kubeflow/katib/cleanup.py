"""Winding up a search. It needs no store, so that it works when the store is gone."""

import time

from stepwell.engines.kubeflow.katib.cluster import (
    EXPERIMENTS,
    JOBS,
    PODS,
    SUGGESTIONS,
    TRIALS,
    Cluster,
)
from stepwell.engines.kubeflow.katib.diagnosis import is_training
from stepwell.engines.kubeflow.katib.manifests import anchor_name, run_selector, timer, timer_name
from stepwell.engines.kubeflow.katib.objects import Json, all_ended, name_of, reference_to
from stepwell.spec import Kubeflow
from stepwell.storage import retry


def wind_up(cluster: Cluster, job: str, settings: Kubeflow) -> None:
    """Leave no trial running or about to run. An Experiment at rest stays, for Katib's UI."""
    ours = run_selector(job)
    for experiment in cluster.find(EXPERIMENTS, labelSelector=ours):
        name, wanted = name_of(experiment), experiment["spec"]["maxTrialCount"]
        if all_ended(cluster.find(TRIALS, labelSelector=ours), wanted):
            cluster.delete(SUGGESTIONS, name)  # with its pod, which LongRunning would keep
            cluster.create(JOBS, timer(job, settings))
            if owner := cluster.get(JOBS, timer_name(job)):
                owned = {"metadata": {"ownerReferences": [reference_to(owner)]}}
                cluster.patch(EXPERIMENTS, name, owned)
        else:
            cluster.delete(EXPERIMENTS, name)  # Katib cannot stop one in any other way
    cluster.delete(JOBS, anchor_name(job))
    deadline = time.monotonic() + retry.seconds()
    while time.monotonic() < deadline:
        if not any(map(is_training, cluster.find(PODS, labelSelector=ours))):
            break
        time.sleep(0.5)


def is_wound_up(experiment: Json, job: str) -> bool:
    owners = experiment["metadata"].get("ownerReferences", [])
    return any(owner["name"] == timer_name(job) for owner in owners)
