"""What makes and replaces a training's pods: a Job, a TrainJob or a PyTorchJob."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from stepwell.engines.kubeflow.katib import cluster as kinds
from stepwell.engines.kubeflow.katib.cluster import Cluster, Kind
from stepwell.engines.kubeflow.katib.objects import RUN_LABEL, Json
from stepwell.engines.kubeflow.katib.pod_spec import Identity, patched
from stepwell.engines.kubeflow.katib.pods import INTERRUPTED_EXIT, Pod
from stepwell.errors import InputError
from stepwell.spec import Spec
from stepwell.spec.kubeflow import CONTAINER
from stepwell.storage.runs import job_tag

INDEX_LABEL = "batch.kubernetes.io/job-completion-index"
_MASTER_PORT = "29500"
# A training works without these. Its user is one of them, unless the spec names another.
_DISPENSABLE = {"automountServiceAccountToken", "terminationGracePeriodSeconds"}
_DISPENSABLE |= {"terminationMessagePolicy", "securityContext"}


class Controller(ABC):
    KIND: ClassVar[Kind]
    NAME: ClassVar[str]
    CONTAINER: ClassVar[str] = CONTAINER
    JOB_LABEL: ClassVar[str] = "job-name"  # under which its pods have its name
    FIRST_NODE: ClassVar[dict[str, str]] = {}  # the labels of the pod that runs the harness
    SUCCESS: ClassVar[str] = "Complete"
    ALSO_NEEDS: ClassVar[tuple[Kind, ...]] = ()
    CHILD_SUFFIX: ClassVar[str] = ""  # after its name, in that of a Job which makes its pods

    def manifest(self, pod: Pod, name: str, deadline: int) -> Json:
        """On several nodes it is suspended, until Kueue or the task lets it start."""
        spec = self._spec(pod, name, deadline)
        if pod.resources.nodes > 1:
            spec = patched(spec, self.suspension(True))
        return {"apiVersion": self.KIND.api_version, "kind": self.NAME, "spec": spec}

    def template(self, pod: Pod) -> Json:
        """Of the pods that it will make, as far as Stepwell decides them."""
        return pod.template(self.CONTAINER)

    def suspension(self, suspend: bool) -> Json:
        """A patch for its spec."""
        return {"suspend": suspend}

    def is_suspended(self, job: Json) -> bool:
        return bool(patched(job["spec"], self.suspension(True)) == job["spec"])

    @abstractmethod
    def _spec(self, pod: Pod, name: str, deadline: int) -> Json: ...


class Job(Controller):
    KIND, NAME = kinds.JOBS, "Job"

    def template(self, pod: Pod) -> Json:
        return pod.template(restartPolicy="Never")

    def _spec(self, pod: Pod, name: str, deadline: int) -> Json:
        """With a policy, a pod is replaced only once it has ended, and has left its checkpoint."""
        disrupted = {"type": "DisruptionTarget", "status": "True"}
        by_itself = {"containerName": self.CONTAINER, "operator": "NotIn"}
        rules = [
            {"action": "Count", "onPodConditions": [disrupted]},
            {"action": "FailJob", "onExitCodes": by_itself | {"values": [INTERRUPTED_EXIT]}},
        ]
        return {
            "backoffLimit": pod.spec.train.restarts * pod.resources.nodes,
            "podFailurePolicy": {"rules": rules},
            "activeDeadlineSeconds": deadline,
            "template": self.template(pod),
        }


class IndexedJob(Job):
    """Several nodes without an operator. They find the first through the run's headless Service."""

    FIRST_NODE: ClassVar = {INDEX_LABEL: "0"}
    ALSO_NEEDS = (kinds.SERVICES,)

    @staticmethod
    def service(job: str) -> tuple[str, Json]:
        """Its name and its spec, for the run whose id in KFP is `job`."""
        reached = {"clusterIP": "None", "publishNotReadyAddresses": True}
        return f"stepwell-{job_tag(job)}", reached | {"selector": {RUN_LABEL: job_tag(job)}}

    def _spec(self, pod: Pod, name: str, deadline: int) -> Json:
        nodes, (service, _) = pod.resources.nodes, self.service(pod.job)
        index = {"fieldRef": {"fieldPath": f"metadata.annotations['{INDEX_LABEL}']"}}
        env = [
            {"name": "PET_NODE_RANK", "valueFrom": index},
            {"name": "PET_MASTER_ADDR", "value": f"{name}-0.{service}"},
            {"name": "PET_MASTER_PORT", "value": _MASTER_PORT},
        ]
        linked = {"subdomain": service, "containers": [{"name": self.CONTAINER, "env": env}]}
        counts = {"completionMode": "Indexed", "completions": nodes, "parallelism": nodes}
        return dict(
            patched(super()._spec(pod, name, deadline), counts | {"template": {"spec": linked}})
        )


class TrainJob(Controller):
    """Its runtime restarts a container that fails, six times in all. That cannot be changed."""

    KIND, NAME, CONTAINER = kinds.TRAIN_JOBS, "TrainJob", "node"
    JOB_LABEL = "jobset.sigs.k8s.io/jobset-name"
    FIRST_NODE: ClassVar = {"jobset.sigs.k8s.io/replicatedjob-name": "node", INDEX_LABEL: "0"}
    CHILD_SUFFIX = "-node-0"
    _IN_TRAINER = ("image", "command", "env", "resources")

    def __init__(self, schema: Json) -> None:
        self._schema = schema  # of its spec, which differs from release to release

    def template(self, pod: Pod) -> Json:
        whole = super().template(pod)
        kept = _known_to(self._template_schema, whole)
        kept["spec"]["containers"][0] |= self._trainer_fields(whole)
        return dict(kept)

    def missing_fields(self, pod: Pod) -> list[str]:
        """Of the pod's, those for which a TrainJob has no place."""
        missing = set(_missing(super().template(pod), self.template(pod)))
        settings = pod.spec.kubeflow
        asked = settings.pod_template.model_dump_json()
        asked += "securityContext" * (settings.run_as_user is not None)
        return sorted(
            path
            for path in missing
            if (key := path.rpartition(".")[2]) in asked or key not in _DISPENSABLE
        )

    def _spec(self, pod: Pod, name: str, deadline: int) -> Json:
        template = super().template(pod)
        trainer = self._trainer_fields(template)
        del template["spec"]["containers"][0]["env"]
        jobs = [{"name": "node", "template": {"spec": {"template": template}}}]
        patch = {"template": {"spec": {"replicatedJobs": jobs}}}
        of_any_release = {
            "runtimeRef": {"name": pod.spec.kubeflow.runtime},
            "trainer": trainer
            | {
                "numNodes": pod.resources.nodes,
                "numProcPerNode": pod.resources.processes,
                "resourcesPerNode": trainer["resources"],
            },
            "activeDeadlineSeconds": deadline,
            "podTemplateOverrides": [{"targetJobs": [{"name": "node"}], **template}],
            "runtimePatches": [{"manager": "stepwell/training", "trainingRuntimeSpec": patch}],
        }
        return dict(_known_to(self._schema, of_any_release))

    def _trainer_fields(self, template: Json) -> Json:
        return {key: template["spec"]["containers"][0][key] for key in self._IN_TRAINER}

    @property
    def _template_schema(self) -> Json:
        path = "podTemplateOverrides"
        if path not in self._schema["properties"]:
            path = "runtimePatches.trainingRuntimeSpec.template.spec.replicatedJobs"
            path += ".template.spec.template"
        schema = self._schema
        for key in path.split("."):
            schema = schema["properties"][key]
            schema = schema.get("items", schema)
        return schema


class PyTorchJob(Controller):
    KIND, NAME, CONTAINER = kinds.PYTORCH_JOBS, "PyTorchJob", "pytorch"
    JOB_LABEL = "training.kubeflow.org/job-name"
    FIRST_NODE: ClassVar = {"training.kubeflow.org/job-role": "master"}
    SUCCESS = "Succeeded"
    # The operator adds it to each worker, where it fails until the first node has an address.
    INIT_CONTAINER = "init-pytorch"

    def suspension(self, suspend: bool) -> Json:
        return {"runPolicy": {"suspend": suspend}}

    def _spec(self, pod: Pod, name: str, deadline: int) -> Json:
        """As a TrainJob behaves. The policy ExitCode would replace a pod that ran out of memory."""
        nodes = pod.resources.nodes
        replica = {"restartPolicy": "OnFailure", "template": self.template(pod)}
        return {
            "nprocPerNode": str(pod.resources.processes),
            "runPolicy": {
                "backoffLimit": 2 * (nodes + 1),  # of all containers together
                "activeDeadlineSeconds": deadline,
                "cleanPodPolicy": "Running",
            },
            "pytorchReplicaSpecs": {
                "Master": replica | {"replicas": 1},
                "Worker": replica | {"replicas": nodes - 1},
            },
        }


CONTROLLERS = (Job, TrainJob, PyTorchJob)


def controller_for(spec: Spec, cluster: Cluster) -> Controller:
    """That of the baseline and the trials: the first that the cluster has and that will do."""
    resources, asked = spec.train.resources, spec.kubeflow.trainer
    if resources.nodes == 1:
        return Job()
    if asked in (None, "TrainJob") and cluster.serves(TrainJob.KIND):
        train_job = TrainJob(cluster.schema(TrainJob.KIND, "TrainJob")["properties"]["spec"])
        missing = train_job.missing_fields(Pod(spec, "run", "job", resources, 0, {}, Identity()))
        if not missing:
            return train_job
        if asked:
            raise InputError(
                f"A TrainJob has no place for {', '.join(missing)}. Set kubeflow.trainer to Job."
            )
    if asked in (None, "PyTorchJob") and cluster.serves(PyTorchJob.KIND):
        return PyTorchJob()
    if asked in (None, "Job"):
        return IndexedJob()
    raise InputError(f"This cluster has no {asked}. Install it, or set kubeflow.trainer to Job.")


def _known_to(schema: Json, value: Any) -> Any:
    """Without the fields that the schema lacks."""
    if isinstance(value, list):
        return [_known_to(schema["items"], each) for each in value]
    if isinstance(value, dict) and (known := schema.get("properties")):
        return {key: _known_to(known[key], each) for key, each in value.items() if key in known}
    return value


def _missing(whole: Any, kept: Any, path: str = "") -> Iterator[str]:
    if isinstance(whole, list):
        for each, its in zip(whole, kept, strict=True):
            yield from _missing(each, its, path)
    elif isinstance(whole, dict):
        for key, each in whole.items():
            below = f"{path}.{key}".lstrip(".")
            yield from _missing(each, kept[key], below) if key in kept else [below]
