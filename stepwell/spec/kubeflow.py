"""The `kubeflow` section. Its patterns leave no room for KFP's or Katib's placeholders."""

import json
import os
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, StrictInt, model_validator

from stepwell.spec.section import Section
from stepwell.spec.values import Count, Duration, Endpoint, Host, ObjectName, Size, listed, matching
from stepwell.version import VERSION

DEFAULT_IMAGE = f"localhost/stepwell:{VERSION}"
KATIB_PREFIX = "katib/"  # in tune.algorithm, before the name of one of Katib's own
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
CONTAINER, INIT_CONTAINER = "training", "stepwell-runner"  # of a training's pod
_OUR_LABELS = ("stepwell/", "katib.kubeflow.org/")


def _as_typed(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _unreserved(key: str) -> str:
    if key == QUEUE_LABEL:
        raise ValueError("would put the tasks into the queue too. Set kubeflow.queue.")
    if key.startswith(_OUR_LABELS):
        raise ValueError("is set by Stepwell, which finds a run's objects by it.")
    return key


def _without_placeholders(fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if "${trial" in json.dumps(fields):
        raise ValueError("cannot hold ${trial…}, which Katib would replace.")
    return fields


def _is_training(given: JsonValue) -> bool:
    return isinstance(given, dict) and given.get("name") == CONTAINER


def _is_init_container(given: JsonValue) -> bool:
    if not (isinstance(given, dict) and isinstance(given.get("name"), str)):
        return False
    return given["name"] == INIT_CONTAINER or ("image" in given and given["name"] != CONTAINER)


Image = Annotated[str, matching(r"\w[\w./:@-]*", "an image, such as registry.example/lab/app:1")]
Folder = Annotated[str, matching(r"/[^\x00-\x1f$:{}]+", "an absolute path without $, : or braces")]
LabelKey = Annotated[str, matching(r"([a-z0-9.-]+/)?\w([\w.-]*\w)?", "a label's key")]
LabelValue = Annotated[
    str,
    BeforeValidator(_as_typed),
    matching(r"(\w([\w.-]{0,61}\w)?)?", "a label's value"),
]
Annotation = Annotated[
    str, BeforeValidator(_as_typed), matching(r"(?s)(?!.*(\{\{|\$\{)).*", "text without {{ or ${")
]
Address = Annotated[str, matching(r"[\w.-]+:\d{1,5}", "HOST:PORT")]
PodFields = Annotated[dict[str, JsonValue], AfterValidator(_without_placeholders)]


class Toleration(Section):
    """As in a pod's spec."""

    key: LabelKey | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: Annotated[LabelValue | None, AfterValidator(lambda text: text or None)] = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    toleration_seconds: StrictInt | None = Field(default=None, alias="tolerationSeconds")

    @model_validator(mode="after")
    def _is_admissible(self) -> Self:
        if self.value if self.operator == "Exists" else not self.key:
            raise ValueError("needs a key and a value, or the operator Exists and no value.")
        return self


class Affinity(Section):
    """As in a pod's spec."""

    node_affinity: PodFields | None = Field(default=None, alias="nodeAffinity")
    pod_affinity: PodFields | None = Field(default=None, alias="podAffinity")
    pod_anti_affinity: PodFields | None = Field(default=None, alias="podAntiAffinity")


class PodTemplate(Section):
    metadata: PodFields = Field(default_factory=dict)
    spec: PodFields = Field(default_factory=dict)

    @model_validator(mode="after")
    def _names_its_containers(self) -> Self:
        main, first = (self.spec.get(key, []) for key in ("containers", "initContainers"))
        if not (isinstance(main, list) and all(map(_is_training, main))):
            raise ValueError(
                f"spec.containers may name only {CONTAINER}, which runs your command. Another "
                "would keep its GPUs held, so put a sidecar into spec.initContainers, with "
                "restartPolicy: Always."
            )
        if not (isinstance(first, list) and all(map(_is_init_container, first))):
            raise ValueError("each of spec.initContainers needs an image, and a name of its own.")
        return self

    @model_validator(mode="after")
    def _leaves_our_labels(self) -> Self:
        labels = self.metadata.get("labels", {})
        if not isinstance(labels, dict):
            raise ValueError("metadata.labels should be a mapping.")
        if ours := [key for key in labels if key.startswith(_OUR_LABELS)]:
            raise ValueError(f"{ours[0]} is set by Stepwell, which finds a run's objects by it.")
        return self


class Placement(Section):
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    tolerations: list[Toleration] = Field(default_factory=list)


class Tasks(Placement):
    """The pipeline's own pods, which never train."""

    cpu: Count | None = None
    memory: Size | None = None
    min_cpu: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    min_memory: Size | None = None
    run_as_non_root: bool = False


class Kubeflow(Placement):
    host: Host | None = None
    namespace: ObjectName | None = None
    image: Image | None = None
    gpu_image: Image | None = None
    code: Folder | None = None
    service_account: ObjectName | None = None
    secret: ObjectName | None = None
    endpoint: Endpoint | None = None
    pull_secrets: Annotated[list[ObjectName], BeforeValidator(listed)] = Field(default_factory=list)
    env_secrets: Annotated[list[ObjectName], BeforeValidator(listed)] = Field(default_factory=list)
    volumes: dict[ObjectName, Folder] = Field(default_factory=dict)
    labels: dict[Annotated[LabelKey, AfterValidator(_unreserved)], LabelValue] = Field(
        default_factory=dict
    )
    annotations: dict[LabelKey, Annotation] = Field(default_factory=dict)
    queue: ObjectName | None = None
    priority_class: ObjectName | None = None
    scheduler: ObjectName | None = None
    runtime_class: ObjectName | None = None
    affinity: Affinity = Affinity()
    run_as_user: Annotated[StrictInt, Field(ge=0, lt=2**31)] | None = None
    pod_template: PodTemplate = PodTemplate()
    tasks: Tasks = Tasks()
    shm: Size | None = None
    gpu_resource: LabelKey = "nvidia.com/gpu"
    trainer: Literal["TrainJob", "PyTorchJob", "Job"] | None = None
    runtime: ObjectName = "torch-distributed"
    katib_db: Address = "katib-db-manager.kubeflow:6789"
    task_timeout: Duration = "24h"
    keep: Duration = "24h"

    def find_namespace(self) -> str | None:
        return self.namespace or os.environ.get("KUBEFLOW_NAMESPACE") or None

    def image_for(self, gpus: float | None) -> str:
        return (self.gpu_image if gpus else None) or self.image or DEFAULT_IMAGE

    def mount_of(self, path: str) -> str | None:
        """The folder of the volume on which pods see this path."""
        mounts = self.volumes.values()
        return next((mount for mount in mounts if PurePosixPath(path).is_relative_to(mount)), None)
