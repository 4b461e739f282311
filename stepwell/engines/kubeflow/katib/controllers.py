"""What makes and replaces a training's pods: a Job, a TrainJob or a PyTorchJob."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from stepwell.engines.kubeflow.katib.cluster import JOBS, PYTORCH_JOBS, TRAIN_JOBS, Cluster, Kind
from stepwell.engines.kubeflow.katib.objects import Json
from stepwell.engines.kubeflow.katib.pods import INTERRUPTED_EXIT, Pod
from stepwell.errors import InputError
from stepwell.spec import Spec

INDEX_LABEL = "batch.kubernetes.io/job-completion-index"


class Controller(ABC):
    KIND: ClassVar[Kind]
    CONTAINER: ClassVar[str]
    JOB_LABEL: ClassVar[str]  # under which its pods have its name
    FIRST_NODE: ClassVar[dict[str, str]] = {}  # the labels of the pod that runs the harness
    SUCCESS: ClassVar[str] = "Complete"

    @property
    def name(self) -> str:
        return type(self).__name__

    def manifest(self, pod: Pod, deadline: int) -> Json:
        version = f"{self.KIND.group}/{self.KIND.version}"
        return {"apiVersion": version, "kind": self.name, "spec": self._spec(pod, deadline)}

    @abstractmethod
    def _spec(self, pod: Pod, deadline: int) -> Json: ...


class Job(Controller):
    KIND, CONTAINER, JOB_LABEL = JOBS, "training", "job-name"

    def _spec(self, pod: Pod, deadline: int) -> Json:
        """With a policy, a pod is replaced only once it has ended, and has left its checkpoint."""
        template = pod.template(self.CONTAINER)
        template["spec"]["restartPolicy"] = "Never"
        disrupted = {"type": "DisruptionTarget", "status": "True"}
        by_itself = {"containerName": self.CONTAINER, "operator": "NotIn"}
        rules = [
            {"action": "Count", "onPodConditions": [disrupted]},
            {"action": "FailJob", "onExitCodes": by_itself | {"values": [INTERRUPTED_EXIT]}},
        ]
        return {
            "backoffLimit": pod.spec.train.restarts,
            "podFailurePolicy": {"rules": rules},
            "activeDeadlineSeconds": deadline,
            "template": template,
        }


class TrainJob(Controller):
    """Its runtime restarts a container that fails, six times in all. That cannot be changed."""

    KIND, CONTAINER, JOB_LABEL = TRAIN_JOBS, "node", "jobset.sigs.k8s.io/jobset-name"
    FIRST_NODE: ClassVar = {"jobset.sigs.k8s.io/replicatedjob-name": "node", INDEX_LABEL: "0"}

    def __init__(self, schema: Json) -> None:
        self._schema = schema  # of its spec, which differs from release to release

    def _spec(self, pod: Pod, deadline: int) -> Json:
        template = pod.template(self.CONTAINER)
        [container] = template["spec"]["containers"]
        trainer = {key: container.pop(key) for key in ("image", "command", "env")} | {
            "numNodes": pod.resources.nodes,
            "numProcPerNode": pod.resources.processes,
            "resourcesPerNode": container.pop("resources"),
        }
        jobs = [{"name": "node", "template": {"spec": {"template": template}}}]
        patch = {"template": {"spec": {"replicatedJobs": jobs}}}
        of_any_release = {
            "runtimeRef": {"name": pod.spec.kubeflow.runtime},
            "trainer": trainer,
            "activeDeadlineSeconds": deadline,
            "podTemplateOverrides": [{"targetJobs": [{"name": "node"}], **template}],
            "runtimePatches": [{"manager": "stepwell/training", "trainingRuntimeSpec": patch}],
        }
        return dict(_known_to(self._schema, of_any_release))


class PyTorchJob(Controller):
    KIND, CONTAINER, JOB_LABEL = PYTORCH_JOBS, "pytorch", "training.kubeflow.org/job-name"
    FIRST_NODE: ClassVar = {"training.kubeflow.org/job-role": "master"}
    SUCCESS = "Succeeded"

    def _spec(self, pod: Pod, deadline: int) -> Json:
        """As a TrainJob behaves. The policy ExitCode would replace a pod that ran out of memory."""
        nodes = pod.resources.nodes
        replica = {"restartPolicy": "OnFailure", "template": pod.template(self.CONTAINER)}
        return {
            "nprocPerNode": str(pod.resources.processes),
            "runPolicy": {
                "backoffLimit": 2 * (nodes + 1),  # of all containers together, Katib's too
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
    """That of the baseline and the trials."""
    nodes, asked = spec.train.resources.nodes, spec.kubeflow.trainer
    if nodes == 1:
        return Job()
    if asked != "PyTorchJob" and cluster.serves(TRAIN_JOBS):
        return TrainJob(cluster.schema(TRAIN_JOBS, "TrainJob")["properties"]["spec"])
    if asked != "TrainJob" and cluster.serves(PYTORCH_JOBS):
        return PyTorchJob()
    raise InputError(
        f"train.resources.nodes is {nodes}, but this cluster has no "
        f"{asked or 'TrainJob or PyTorchJob'}. Install Kubeflow Trainer or the Training Operator, "
        "or train on one node."
    )


def _known_to(schema: Json, value: Any) -> Any:
    """Without the fields that the schema lacks."""
    if isinstance(value, list):
        return [_known_to(schema["items"], each) for each in value]
    if isinstance(value, dict) and (known := schema.get("properties")):
        return {key: _known_to(known[key], each) for key, each in value.items() if key in known}
    return value
