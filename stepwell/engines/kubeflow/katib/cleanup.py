"""Ending what a run has on the cluster. It needs no store, so it works when the store is gone."""

from functools import partial
from typing import TYPE_CHECKING

from stepwell.engines.kubeflow.katib import cluster as kinds
from stepwell.engines.kubeflow.katib.cluster import Cluster
from stepwell.engines.kubeflow.katib.diagnosis import is_training
from stepwell.engines.kubeflow.katib.objects import Json, ending, metadata, name_of, reference_to
from stepwell.spec import Kubeflow, in_seconds
from stepwell.storage import retry
from stepwell.storage.runs import job_tag

if TYPE_CHECKING:
    from stepwell.engines.kubeflow.katib.manifests import Manifests


def clean_up(cluster: Cluster, job: str, settings: Kubeflow) -> None:
    """Leave no trial running or about to run. A finished Experiment stays, for Katib's UI."""
    for experiment in cluster.of_run(kinds.EXPERIMENTS, job):
        name, trials = name_of(experiment), cluster.of_run(kinds.TRIALS, job)
        # The Trials are asked, because an Experiment that has just grown still says Succeeded.
        if len(trials) >= experiment["spec"]["maxTrialCount"] and all(map(ending, trials)):
            cluster.delete(kinds.SUGGESTIONS, name)  # with its pod, which LongRunning would keep
            # This Job is complete at once. After `keep`, Kubernetes deletes it and all it owns.
            expiry = {"completions": 0, "ttlSecondsAfterFinished": in_seconds(settings.keep)}
            owner = _empty_job(cluster, settings, metadata(_name(job, "expiry"), job), expiry)
            cluster.set_owner(kinds.EXPERIMENTS, name, owner)
        else:
            cluster.delete(kinds.EXPERIMENTS, name)  # Katib cannot stop one in any other way
    cluster.delete(kinds.JOBS, _name(job, "owner"))
    pods = partial(cluster.of_run, kinds.PODS, job)
    retry.wait_until(lambda: not any(map(is_training, pods())), retry.timeout(), interval=0.2)


def owner_until_cleanup(cluster: Cluster, manifests: "Manifests") -> Json:
    """A reference to a Job without pods. Whatever it owns is deleted by `clean_up`.

    It never completes, or a cluster that clears finished Jobs away would delete it too early.
    """
    named = metadata(_name(manifests.job, "owner"), manifests.job, manifests.owner)
    return _empty_job(cluster, manifests.spec.kubeflow, named, {"parallelism": 0})


def is_cleaned_up(experiment: Json, job: str) -> bool:
    owners = experiment["metadata"].get("ownerReferences", [])
    return any(owner["name"] == _name(job, "expiry") for owner in owners)


def _empty_job(cluster: Cluster, settings: Kubeflow, named: Json, fields: Json) -> Json:
    container = {"name": "none", "image": settings.image_for(gpus=0)}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    job = {"metadata": named, "spec": {"template": template, **fields}}
    return reference_to(
        cluster.create(kinds.JOBS, job) or cluster.get(kinds.JOBS, named["name"]) or {}
    )


def _name(job: str, role: str) -> str:
    return f"stepwell-{job_tag(job)}-{role}"
