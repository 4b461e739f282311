"""Whether a cluster would take a run's objects and find room for its pods. Nothing is created."""

import re
from collections.abc import Iterator
from decimal import Decimal

from kubernetes.utils import parse_quantity

from stepwell.engines.checks import Outcome
from stepwell.engines.kubeflow.katib import cluster as kinds
from stepwell.engines.kubeflow.katib.cleanup import owner_job
from stepwell.engines.kubeflow.katib.cluster import Cluster, ForbiddenError, Kind
from stepwell.engines.kubeflow.katib.controllers import Job, PyTorchJob, controller_for
from stepwell.engines.kubeflow.katib.manifests import Manifests
from stepwell.engines.kubeflow.katib.objects import Json, name_of
from stepwell.engines.kubeflow.katib.pod_spec import (
    Identity,
    patched,
    placed_on,
    pod_metadata,
    pod_spec,
)
from stepwell.engines.kubeflow.task_resources import task_resources
from stepwell.errors import StepwellError
from stepwell.spec import Spec
from stepwell.text import counted, suggest

_QUOTAS = Kind("", "v1", "resourcequotas")
_LOCAL_QUEUES = [Kind("kueue.x-k8s.io", each, "localqueues") for each in ("v1beta2", "v1beta1")]
_OPERATORS_CONTAINER = {
    "name": PyTorchJob.INIT_CONTAINER,
    "image": "alpine:3.10",
    "resources": {"limits": {"cpu": "100m", "memory": "20Mi"}},
}
_EXCEEDED = re.compile(r"exceeded quota: .*requested: (\S+), used: .*limited: (\S*\w)")
_SECTIONS = {"baseline": "train.resources", "test": "evaluate.resources"}  # by a pod's label
# By words of a refusal.
_CURES = {
    "PriorityClass": "Correct kubeflow.priority_class.",
    "RuntimeClass": "Correct kubeflow.runtime_class.",
    "runAsUser=0": "Remove kubeflow.run_as_user.",
    "unable to convert": "Take what is false, 0 or empty out of kubeflow.pod_template.",
    "unknown field": "Correct kubeflow.pod_template or kubeflow.affinity.",
}
_TASK_CURES = {
    "PodSecurity": "Set kubeflow.tasks.run_as_non_root: true, which needs Pipelines 2.16.",
    "must specify": "Argo's containers name no resources, so the namespace needs a LimitRange.",
    "maximum": "Lower kubeflow.tasks.cpu or kubeflow.tasks.memory.",
    "exceeded quota": "Lower kubeflow.tasks.cpu or kubeflow.tasks.memory.",
    "minimum": "Raise kubeflow.tasks.min_cpu or kubeflow.tasks.min_memory.",
    "request ratio": "Raise kubeflow.tasks.min_cpu or kubeflow.tasks.min_memory.",
}


def require_admission(spec: Spec, cluster: Cluster) -> Manifests:
    """Let the cluster's webhooks and policies judge all that a task creates, in a dry run."""
    manifests = Manifests.before_a_run(spec, controller_for(spec, cluster))
    objects = [(kinds.JOBS, owner_job(manifests))]
    for label, resources in manifests.resources.items():
        kind = manifests.controller_of(resources).KIND
        objects.append((kind, manifests.training(label, resources)))
    if spec.space:
        objects.append((kinds.EXPERIMENTS, manifests.experiment(1)))
    if spec.space and not spec.tune.katib_algorithm:
        objects.append((kinds.DEPLOYMENTS, manifests.paused_deployment()))
    for kind, manifest in objects:
        if refusal := _refusal(cluster, kind, manifest, _CURES):
            raise StepwellError(refusal)
    return manifests


def trainings(spec: Spec, cluster: Cluster) -> Outcome:
    """Pod Security, quotas and classes judge only pods, which a task may not create."""
    manifests = require_admission(spec, cluster)
    controller, cures = manifests.controller, _CURES
    if not isinstance(controller, Job):
        cures = cures | {'"restricted': "Set kubeflow.trainer to Job, whose pods Stepwell makes."}
    for label, resources in manifests.resources.items():
        pod = manifests.training_pod(label, resources)
        if isinstance(manifests.controller_of(resources), PyTorchJob):
            pod = patched(pod, {"spec": {"initContainers": [_OPERATORS_CONTAINER]}})
        amounts = {"usage per": f"Set that amount in {_SECTIONS[label]}."}
        if refusal := _refusal(cluster, kinds.PODS, pod, cures | amounts):
            return "failed", refusal
    return "ok", f"The cluster would accept the search, and a training's {controller.NAME} and pod."


def tasks(spec: Spec, cluster: Cluster) -> Outcome:
    """On a pod as a stock KFP 2.17 makes it. An administrator may have told KFP to do better."""
    settings, image = spec.kubeflow, spec.kubeflow.image_for(gpus=0)
    argo = {"name": "wait", "image": image}
    identity = Identity(settings.service_account)
    named = pod_metadata(settings, {}) | {"name": "stepwell-check"}
    for task in ("preprocess", "tune"):
        main = {"name": "main", "image": image, "resources": task_resources(task, spec)}
        pod = pod_spec(settings, identity, [argo, main], {}, **placed_on(settings.tasks))
        pod["containers"] += pod.pop("initContainers")  # Argo's runs beside the task's
        pod["securityContext"]["runAsNonRoot"] = settings.tasks.run_as_non_root or None
        if refusal := _refusal(cluster, kinds.PODS, {"metadata": named, "spec": pod}, _TASK_CURES):
            return (
                "warning",
                f"Unless KFP is set up for this namespace, {task} never starts. {refusal}",
            )
    return "ok", "The cluster would accept a task's pod."


def queue(spec: Spec, cluster: Cluster) -> Outcome:
    """Kueue refuses nothing: a job that names a wrong queue waits for ever."""
    name = spec.kubeflow.queue or ""
    if (kind := next(filter(cluster.serves, _LOCAL_QUEUES), None)) is None:
        return "failed", "This cluster has no Kueue. Remove kubeflow.queue."
    if name not in (known := list(map(name_of, cluster.find(kind)))):
        return "failed", f"{cluster.namespace} has no LocalQueue {name}. {suggest(name, known)}"
    return "ok", f"Trainings wait in the LocalQueue {name}."


def quota(spec: Spec, cluster: Cluster) -> Outcome:
    """A pod that does not fit now waits. One that can never fit is a mistake."""
    quotas = [each for each in cluster.find(_QUOTAS) if set(each["spec"]) == {"hard"}]  # no scopes
    tuning, fitting = _quota_names(task_resources("tune", spec)), []
    for section, pod, nodes in _pods(spec):
        needed = _quota_names(_resources(pod))
        for each in quotas:
            for name, hard in each["spec"]["hard"].items():
                if not needed.get(name):
                    continue
                room = parse_quantity(hard) - tuning.get(name, 0)
                fitting.append(room // (needed[name] * nodes))
                if fitting[-1] < 1:
                    return "failed", (
                        f"The ResourceQuota {name_of(each)} allows {hard} of {name}, which is too "
                        f"little for one training beside its task. Ask for less in {section}."
                    )
    if not fitting:
        return "ok", "No ResourceQuota limits the trainings."
    return "ok", f"The quota has room for {counted(int(min(fitting)), 'training')} at once."


def placement(spec: Spec, cluster: Cluster) -> Outcome:
    """Only a warning, since an autoscaler may add the nodes. Affinity is left to the scheduler."""
    name, gpus = spec.kubeflow.gpu_resource, spec.train.resources.whole_gpus
    if gpus > 1 and ("/mig-" in name or name.endswith(".shared")):
        return "warning", (
            f"A training asks for {gpus} of {name}, but NCCL cannot join slices of a GPU. Ask for "
            "one, or name whole GPUs in kubeflow.gpu_resource."
        )
    found = (cluster.request("GET", f"{kinds.PODS.api}/nodes") or {})["items"]
    for _, pod, nodes in _pods(spec):
        reasons = [next(_misfits(pod, node), None) for node in found]
        if (fit := reasons.count(None)) < nodes:
            said = "".join(f" {each}" for each in sorted(set(filter(None, reasons)))[:4])
            needed = counted(nodes, "node")
            return "warning", f"A training needs {needed}, and {fit} would do.{said}"
    return "ok", "There are nodes on which a training fits."


def _refusal(cluster: Cluster, kind: Kind, manifest: Json, cures: dict[str, str]) -> str | None:
    try:
        cluster.create(kind, manifest, dryRun="All")
    except ForbiddenError:
        raise
    except StepwellError as error:
        if not _is_quota_in_use(str(error)):
            return " ".join([str(error), *(cures[word] for word in cures if word in str(error))])
    return None


def _is_quota_in_use(refusal: str) -> bool:
    """Rather than too small, even with nothing in it."""
    if not (found := _EXCEEDED.search(refusal)):
        return False
    asked, hard = (dict(each.split("=") for each in part.split(",")) for part in found.groups())
    return all(parse_quantity(asked[name]) <= parse_quantity(hard[name]) for name in hard)


def _pods(spec: Spec) -> Iterator[tuple[str, Json, int]]:
    """Of each kind of pod, the keys that size it, its spec, and how many run together."""
    manifests = Manifests.before_a_run(spec, Job())
    for label, resources in manifests.resources.items():
        yield _SECTIONS[label], manifests.training_pod(label, resources)["spec"], resources.nodes


def _resources(pod: Json) -> Json:
    """A pod template may have removed them."""
    return dict(pod["containers"][0].get("resources", {}))


def _requests(resources: Json) -> dict[str, Decimal]:
    """A GPU is named only as a limit."""
    asked = resources.get("limits", {}) | resources.get("requests", {})
    return {name: parse_quantity(amount) for name, amount in asked.items()}


def _quota_names(resources: Json) -> dict[str, Decimal]:
    requests, limits = _requests(resources), resources.get("limits", {})
    amounts = requests | {f"requests.{name}": amount for name, amount in requests.items()}
    amounts |= {f"limits.{name}": parse_quantity(amount) for name, amount in limits.items()}
    return amounts | {"pods": Decimal(1)}


def _misfits(pod: Json, node: Json) -> Iterator[str]:
    if not pod.get("nodeSelector", {}).items() <= node["metadata"].get("labels", {}).items():
        yield "Some lack the labels in kubeflow.node_selector."
    has = node["status"].get("allocatable", {})
    for name, amount in _requests(_resources(pod)).items():
        if amount > parse_quantity(has.get(name, 0)):
            slices = [each for each in has if "/" in name and each.startswith(name.split("/")[0])]
            other = f" They offer {', '.join(slices)}." * bool(slices and name not in has)
            yield f"Some have too little {name}.{other}"
    # An admission plugin may let a pod tolerate the taint that is named after its GPU.
    asked = _resources(pod).get("limits", {})
    for taint in node["spec"].get("taints", []):
        blocks = taint["effect"] != "PreferNoSchedule" and taint["key"] not in asked
        if blocks and not any(_tolerates(each, taint) for each in pod.get("tolerations", [])):
            yield f"Some have the taint {taint['key']}, which kubeflow.tolerations lacks."


def _tolerates(toleration: Json, taint: Json) -> bool:
    compared = ("key", "effect", *(("value",) if toleration.get("operator") != "Exists" else ()))
    return all(toleration.get(key) in (None, taint.get(key)) for key in compared)
