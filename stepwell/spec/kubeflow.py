"""The `kubeflow` section. Its patterns leave no room for KFP's or Katib's placeholders."""

import os
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, model_validator

from stepwell.spec.section import Section
from stepwell.spec.values import Duration, Endpoint, Host, ObjectName, Size, listed, matching
from stepwell.version import VERSION

DEFAULT_IMAGE = f"localhost/stepwell:{VERSION}"
KATIB_PREFIX = "katib/"  # in tune.algorithm, before the name of one of Katib's own

Image = Annotated[str, matching(r"\w[\w./:@-]*", "an image, such as registry.example/lab/app:1")]
Folder = Annotated[str, matching(r"/[^\x00-\x1f$:{}]+", "an absolute path without $, : or braces")]
LabelKey = Annotated[str, matching(r"([a-z0-9.-]+/)?\w([\w.-]*\w)?", "a label's key")]
LabelValue = Annotated[
    str,
    BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value),
    matching(r"(\w([\w.-]{0,61}\w)?)?", "a label's value"),
]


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


class Kubeflow(Section):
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
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    tolerations: list[Toleration] = Field(default_factory=list)
    shm: Size | None = None
    gpu_resource: LabelKey = "nvidia.com/gpu"
    trainer: Literal["TrainJob", "PyTorchJob"] | None = None
    runtime: ObjectName = "torch-distributed"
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
