"""A training's pod: what it is given, and what its exit status means."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from stepwell.engines.kubeflow.katib import injection
from stepwell.engines.kubeflow.katib.objects import RUN_LABEL, Json
from stepwell.engines.kubeflow.katib.pod_spec import (
    Identity,
    mount_read_only,
    patched,
    placed_on,
    pod_metadata,
    pod_spec,
)
from stepwell.engines.local.pool import FORK_SAFE
from stepwell.spec import Resources, Spec, in_seconds, size_in_bytes
from stepwell.spec.globs import split_glob
from stepwell.spec.kubeflow import CONTAINER, INIT_CONTAINER
from stepwell.spec.values import kubernetes_size
from stepwell.storage import retry
from stepwell.storage.access import ENDPOINT_VARIABLE, SECRETS_FOLDER, SECRETS_VARIABLE, Access
from stepwell.storage.run import Run
from stepwell.storage.runs import job_tag

RUN_VARIABLE = "STEPWELL_RUN"
RESUME_VARIABLE = "STEPWELL_RESUME"  # which of the run's resumes started it
TRIAL_VARIABLE = "STEPWELL_TRIAL"  # its label, unless Katib has proposed it
JOB_VARIABLE = "STEPWELL_JOB"  # the name of its Trial in Katib
POINT_VARIABLE = "STEPWELL_POINT"  # never read: Katib wants each parameter in the template
STORAGE_EXIT = 74  # EX_IOERR
INTERRUPTED_EXIT = 128 + 15  # also that of a process which SIGTERM meets unprepared

_COMMAND = ["python3", "-P", "-m", "stepwell.engines.kubeflow.katib.trial"]
_GRACE = 120  # seconds
_SCRATCH = "/scratch"
_USUAL_MEMORY, _MAX_MEMORY_PER_GPU = "2Gi", 8 << 30
_USUAL_SPARE_DISK, _MAX_SPARE_DISK = 1 << 30, 100 << 30


@dataclass(frozen=True)
class Pod:
    spec: Spec
    run: str  # its URI
    job: str  # its id in KFP
    resources: Resources
    data_bytes: int
    variables: dict[str, str]
    identity: Identity

    def template(self, container_name: str = CONTAINER, **more: object) -> Json:
        """`more` are the fields of its spec that its controller decides."""
        settings, identity = self.spec.kubeflow, self.identity
        if settings.run_as_user is not None:
            identity = identity._replace(uid=settings.run_as_user)
        fields = placed_on(settings) | {
            "affinity": settings.affinity.model_dump(by_alias=True, exclude_none=True),
            "priorityClassName": settings.priority_class,
            "schedulerName": settings.scheduler,
            "runtimeClassName": settings.runtime_class,
            "terminationGracePeriodSeconds": _GRACE,
        }
        spec = pod_spec(settings, identity, self._containers(), self._volumes(), **fields, **more)
        if data := self._data_on_volume():
            mount_read_only(spec, data, settings.mount_of(str(data)) or "")
        ours = {
            "metadata": pod_metadata(settings, {RUN_LABEL: job_tag(self.job)}),
            "spec": spec | {"automountServiceAccountToken": False},
        }
        template: Json = patched(ours, settings.pod_template.model_dump())
        first, *others = template["spec"]["containers"]
        template["spec"]["containers"] = [first | {"name": container_name}, *others]
        return template

    def _containers(self) -> list[Json]:
        requirements = self._requirements()
        training = {
            "name": CONTAINER,
            "image": image_of(self.spec, self.resources),
            "command": injection.RUN_COMMAND if self.spec.train.image else _COMMAND,
            "env": [{"name": name, "value": value} for name, value in self._environment().items()],
            "resources": requirements,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        # The pod has all this anyway, and a LimitRange that admits the one admits the other.
        gpu = self.spec.kubeflow.gpu_resource
        without_gpus = patched(requirements, {"limits": {gpu: None}})
        copying = {
            "name": INIT_CONTAINER,
            "image": self.spec.kubeflow.image_for(gpus=0),
            "command": injection.COPY_COMMAND,
            "resources": without_gpus,
            "volumeMounts": [injection.FOLDER],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        return [copying, training] if self.spec.train.image else [training]

    def _volumes(self) -> dict[str, Json]:
        settings = self.spec.kubeflow
        # A runtime's own 64 MB are too few for a DataLoader's workers, and for NCCL.
        shm = {"sizeLimit": kubernetes_size(settings.shm)} if settings.shm else {}
        volumes: dict[str, Json] = {
            _SCRATCH: {"emptyDir": {}},
            "/dev/shm": {"emptyDir": {"medium": "Memory", **shm}},
        }
        if self.spec.train.image:
            volumes[injection.FOLDER] = {"emptyDir": {}}
        # Those that become variables are mounted too, because a TrainJob has no envFrom.
        secrets = {f"env-{place}": name for place, name in enumerate(settings.env_secrets)}
        secrets["store"] = settings.secret or ""
        secrets["source"] = "" if self.spec.has_shards else self.spec.data.secret or ""
        for role in filter(secrets.get, secrets):
            volumes[f"{SECRETS_FOLDER}/{role}"] = {"secret": {"secretName": secrets[role]}}
        for claim, path in settings.volumes.items():
            volumes[path] = {"persistentVolumeClaim": {"claimName": claim}}
        return volumes

    def _data_on_volume(self) -> Path | None:
        """What a command must not change there. A mount is the one guard that every pod has."""
        spec = self.spec
        place = f"{spec.store}/datasets" if spec.has_shards else spec.data.source
        if not (spec.train.command and spec.kubeflow.mount_of(place)) or split_glob(place)[1]:
            return None
        real = Path(place).resolve()  # the kubelet does not follow a link as the pod would
        holds_store = Path(spec.store).resolve().is_relative_to(real)
        is_plain = not re.search(r"[$:]", str(real))  # Katib and a runtime read these as syntax
        return real if spec.kubeflow.mount_of(str(real)) and is_plain and not holds_store else None

    def _environment(self) -> dict[str, str]:
        access = Access.to_store()
        variables = {
            RUN_VARIABLE: quote(self.run, safe="/:"),  # so that no $(…) or ${…} in it is replaced
            SECRETS_VARIABLE: SECRETS_FOLDER,
            ENDPOINT_VARIABLE: self.spec.kubeflow.endpoint or access.url,
            "AWS_REGION": access.region,
            retry.VARIABLE: str(retry.timeout()),
            retry.PATIENCE_VARIABLE: str(retry.patience()),
            "TMPDIR": _SCRATCH,
            **FORK_SAFE,
        }
        if self.resources.nodes > 1:  # torchrun would wait ten minutes for a node in the queue
            variables["PET_RDZV_CONF"] = f"timeout={in_seconds(self.spec.tune.queue_timeout) + 600}"
        return {name: value for name, value in variables.items() if value} | self.variables

    def _requirements(self) -> Json:
        """Every request has a limit, or a ResourceQuota or a LimitRange may refuse the pod."""
        asked = self.resources
        copied = self.data_bytes if self.spec.copies_data else 0
        disk = max(size_in_bytes(asked.disk or "1"), copied + _USUAL_SPARE_DISK)
        most_memory = asked.memory or _MAX_MEMORY_PER_GPU * (asked.whole_gpus or 1)
        requests = {
            "cpu": str(asked.cores),
            "memory": kubernetes_size(asked.memory or _USUAL_MEMORY),
            "ephemeral-storage": kubernetes_size(disk),
        }
        limits = requests | {
            "memory": kubernetes_size(most_memory),
            "ephemeral-storage": kubernetes_size(disk if asked.disk else copied + _MAX_SPARE_DISK),
        }
        if self.spec.kubeflow.queue and not asked.disk:  # few of Kueue's queues cover it
            del requests["ephemeral-storage"], limits["ephemeral-storage"]
        if asked.gpu:
            limits[self.spec.kubeflow.gpu_resource] = str(asked.whole_gpus)
        return {"requests": requests, "limits": limits}


def image_of(spec: Spec, resources: Resources) -> str:
    return spec.train.image or spec.kubeflow.image_for(resources.gpu)


def data_bytes(run: Run, model: str | None = None) -> int:
    """What a pod copies, unless it reads in place. A scoring also needs the `model`'s files."""
    if not run.spec.has_shards:
        size = run.preprocessed.files.bytes if run.preprocessed.files else 0
    else:
        splits = (split for name, split in run.manifest.splits.items() if model or name != "test")
        size = sum(shard.bytes for split in splits for shard in split.shards)
    return size + (sum(entry.size for entry in run.store.entries(model)) if model else 0)
