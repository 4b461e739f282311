"""Ending what a run has on the cluster. It needs no store, so it works when the store is gone."""

from functools import partial
from typing import TYPE_CHECKING

from stepwell.engines.kubeflow.katib import cluster as kinds
from stepwell.engines.kubeflow.katib.cluster import Cluster
from stepwell.engines.kubeflow.katib.controllers import CONTROLLERS
from stepwell.engines.kubeflow.katib.diagnosis import is_training
from stepwell.engines.kubeflow.katib.objects import (
    Json,
    ending,
    metadata,
    name_of,
    queued,
    reference_to,
)
from stepwell.engines.kubeflow.katib.pod_spec import unused_template
from stepwell.spec import Kubeflow, in_seconds
from stepwell.storage import retry
from stepwell.storage.runs import job_tag

if TYPE_CHECKING:
    from stepwell.engines.kubeflow.katib.manifests import Manifests

_KINDS = {controller.NAME: controller.KIND for controller in CONTROLLERS}


def clean_up(cluster: Cluster, job: str, settings: Kubeflow) -> None:
    """Leave no trial running or about to run. A finished Experiment stays, for Katib's UI."""
    for experiment in cluster.of_run(kinds.EXPERIMENTS, job):
        trials = _trials(cluster, job, experiment)
        # The Trials are asked, because an Experiment that has just grown still says Succeeded.
        has_all = len(trials) >= experiment["spec"]["maxTrialCount"]
        if has_all and all(_has_ended(cluster, trial) for trial in trials):
            _keep(cluster, name_of(experiment), job, settings)
        else:
            _delete(cluster, job, experiment)  # Katib cannot stop one in any other way
    cluster.delete(kinds.JOBS, _owner_name(job))
    pods = partial(cluster.of_run, kinds.PODS, job)
    retry.wait_until(lambda: not any(map(is_training, pods())), retry.timeout(), interval=0.2)


def owner_until_cleanup(cluster: Cluster, manifests: "Manifests") -> Json:
    """A reference to a Job without pods. Whatever it owns is deleted by `clean_up`.

    It never completes, or a cluster that clears finished Jobs away would delete it too early.
    """
    return _create(cluster, owner_job(manifests))


def owner_job(manifests: "Manifests") -> Json:
    named = manifests.metadata(_owner_name(manifests.job), manifests.owner)
    return _empty_job(manifests.spec.kubeflow, named, {"parallelism": 0})


def is_cleaned_up(experiment: Json) -> bool:
    return _owner(experiment).get("name") == _expiry_name(name_of(experiment))


def _keep(cluster: Cluster, experiment: str, job: str, settings: Kubeflow) -> None:
    cluster.delete(kinds.SUGGESTIONS, experiment)  # with its pod, which LongRunning would keep
    # This Job is complete at once. After `keep`, Kubernetes deletes it and all it owns.
    expiry = {"completions": 0, "ttlSecondsAfterFinished": in_seconds(settings.keep)}
    named = metadata(settings, _expiry_name(experiment), job)
    owner = _create(cluster, _empty_job(settings, named, expiry))
    cluster.set_owner(kinds.EXPERIMENTS, experiment, owner)


def _delete(cluster: Cluster, job: str, experiment: Json) -> None:
    """A Trial stays, with its job, for as long as Katib's database is away."""

    def are_given_up() -> bool:
        """Until then, Katib would make a job anew."""
        return all("deletionTimestamp" in t["metadata"] for t in _trials(cluster, job, experiment))

    cluster.delete(kinds.EXPERIMENTS, name_of(experiment))
    retry.wait_until(are_given_up, retry.timeout(), interval=0.2)
    for trial in _trials(cluster, job, experiment):
        cluster.delete(_job_kind(trial), name_of(trial))


def _trials(cluster: Cluster, job: str, experiment: Json) -> list[Json]:
    uid = experiment["metadata"]["uid"]
    return [trial for trial in cluster.of_run(kinds.TRIALS, job) if _owner(trial).get("uid") == uid]


def _has_ended(cluster: Cluster, trial: Json) -> bool:
    """Katib ends a Trial some time after its job, and not while its database is away."""
    return bool(ending(trial) or ending(cluster.get(_job_kind(trial), name_of(trial)) or {}))


def _job_kind(trial: Json) -> kinds.Kind:
    return _KINDS[trial["spec"]["runSpec"]["kind"]]


def _empty_job(settings: Kubeflow, named: Json, fields: Json) -> Json:
    """It names the queue too, since a cluster may admit no Job without one."""
    template = unused_template(settings, {}, restartPolicy="Never")
    return {"metadata": queued(settings, named), "spec": {"template": template, **fields}}


def _create(cluster: Cluster, job: Json) -> Json:
    found = cluster.create(kinds.JOBS, job) or cluster.get(kinds.JOBS, name_of(job))
    return reference_to(found or {})


def _owner(thing: Json) -> Json:
    return dict(next(iter(thing["metadata"].get("ownerReferences", [])), {}))


def _owner_name(job: str) -> str:
    return f"stepwell-{job_tag(job)}-owner"


def _expiry_name(experiment: str) -> str:
    return f"{experiment}-expiry"
