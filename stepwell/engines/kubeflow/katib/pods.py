"""A training's pod: what it is given, and what its exit status means."""

from dataclasses import dataclass
from urllib.parse import quote

from stepwell.engines.kubeflow.katib.objects import RUN_LABEL, Json
from stepwell.engines.local.pool import FORK_SAFE
from stepwell.spec import Kubeflow, Resources, Spec, in_seconds, size_in_bytes
from stepwell.spec.values import kubernetes_size
from stepwell.storage import retry
from stepwell.storage.access import ENDPOINT_VARIABLE, SECRETS_FOLDER, SECRETS_VARIABLE, Access
from stepwell.storage.run import Run
from stepwell.storage.runs import job_tag

# Katib joins a command with spaces and hands it to a shell, so a pod gets only variables.
RUN_VARIABLE = "STEPWELL_RUN"
TAG_VARIABLE = "STEPWELL_TAG"  # of the job in KFP that started it
TRIAL_VARIABLE = "STEPWELL_TRIAL"  # its label, unless Katib has proposed it
JOB_VARIABLE = "STEPWELL_JOB"  # the name of its Trial in Katib
POINT_VARIABLE = "STEPWELL_POINT"  # never read: Katib wants each parameter in the template
METRICS_VARIABLE = "STEPWELL_METRICS"
STORAGE_EXIT = 74  # EX_IOERR
INTERRUPTED_EXIT = 128 + 15  # also that of a process which SIGTERM meets unprepared

# Katib appends a command to this line, so the shell must stay, and must pass SIGTERM on.
_SCRIPT = (
    f"trap 'kill $child; wait $child; exit {INTERRUPTED_EXIT}' TERM; "
    "python3 -P -m stepwell.engines.kubeflow.katib.trial & child=$!; wait $child"
)
_GRACE = 120  # seconds
_SCRATCH = "/scratch"
_DEFAULT_MEMORY = "2Gi"
_SPARE_DISK = 1 << 30
NO_ISTIO = {"sidecar.istio.io/inject": "false"}  # the collector would wait for the proxy to end


@dataclass(frozen=True)
class Pod:
    spec: Spec
    run: str  # its URI
    job: str  # its id in KFP
    resources: Resources
    data_bytes: int
    variables: dict[str, str]
    service_account: str | None

    def template(self, container_name: str) -> Json:
        settings = self.spec.kubeflow
        container = {
            "name": container_name,
            "image": settings.image_for(self.resources.whole_gpus),
            "command": ["sh", "-c", _SCRIPT],
            "env": [{"name": n, "value": v} for n, v in self._environment().items()],
            "resources": self._requirements(),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        tolerations = [t.model_dump(by_alias=True, exclude_none=True) for t in settings.tolerations]
        placed = {"nodeSelector": settings.node_selector, "tolerations": tolerations}
        spec = pod_spec(settings, self.service_account, container, self._volumes(), **placed)
        spec |= {"automountServiceAccountToken": False, "terminationGracePeriodSeconds": _GRACE}
        labels = {RUN_LABEL: job_tag(self.job), **NO_ISTIO}
        return {"metadata": {"labels": labels, "annotations": NO_ISTIO}, "spec": spec}

    def _volumes(self) -> dict[str, Json]:
        settings = self.spec.kubeflow
        volumes: dict[str, Json] = {_SCRATCH: {"emptyDir": {}}}
        if settings.shm or self.resources.distributed:  # NCCL needs more than a runtime's 64 MB
            limit = {"sizeLimit": kubernetes_size(settings.shm)} if settings.shm else {}
            volumes["/dev/shm"] = {"emptyDir": {"medium": "Memory", **limit}}
        # Those that become variables are mounted too, because a TrainJob has no envFrom.
        secrets = {f"env-{place}": name for place, name in enumerate(settings.env_secrets)}
        secrets["store"] = settings.secret or ""
        secrets["source"] = "" if self.spec.has_shards else self.spec.data.secret or ""
        for role in filter(secrets.get, secrets):
            volumes[f"{SECRETS_FOLDER}/{role}"] = {"secret": {"secretName": secrets[role]}}
        for claim, path in settings.volumes.items():
            volumes[path] = {"persistentVolumeClaim": {"claimName": claim}}
        return volumes

    def _environment(self) -> dict[str, str]:
        access = Access.to_store()
        variables = {
            RUN_VARIABLE: quote(self.run, safe="/:"),  # so that no $(…) or ${…} in it is replaced
            TAG_VARIABLE: job_tag(self.job),
            SECRETS_VARIABLE: SECRETS_FOLDER,
            ENDPOINT_VARIABLE: self.spec.kubeflow.endpoint or access.url,
            "AWS_REGION": access.region,
            retry.VARIABLE: str(retry.timeout()),
            "TMPDIR": _SCRATCH,
            **FORK_SAFE,
        }
        if self.resources.nodes > 1:  # torchrun would wait ten minutes for a node in the queue
            variables["PET_RDZV_CONF"] = f"timeout={in_seconds(self.spec.tune.queue_timeout) + 600}"
        return {name: value for name, value in variables.items() if value} | self.variables

    def _requirements(self) -> Json:
        asked = self.resources
        copied = self.data_bytes if self.spec.copies_data else 0
        disk = kubernetes_size(max(size_in_bytes(asked.disk or "1"), copied + _SPARE_DISK))
        memory = kubernetes_size(asked.memory or _DEFAULT_MEMORY)
        limits = {"memory": memory} if asked.memory else {}
        if asked.gpu:
            limits[self.spec.kubeflow.gpu_resource] = str(asked.whole_gpus)
        requests = {"cpu": str(asked.cpu), "memory": memory, "ephemeral-storage": disk}
        return {"requests": requests, **({"limits": limits} if limits else {})}


def pod_spec(
    settings: Kubeflow, account: str | None, container: Json, volumes: Json, **more: object
) -> Json:
    """One container without privileges. `volumes` are by their paths. Empty fields are left out."""
    names = {path: f"volume-{place}" for place, path in enumerate(volumes)}
    mounts = [{"name": name, "mountPath": path} for path, name in names.items()]
    plain = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    spec = {
        "serviceAccountName": account,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
        "containers": [container | {"volumeMounts": mounts, "securityContext": plain}],
        "volumes": [{"name": names[path], **source} for path, source in volumes.items()],
    }
    return {key: value for key, value in (spec | more).items() if value}


def data_bytes(run: Run, model: str | None = None) -> int:
    """What a pod copies, unless it reads in place. A scoring also needs the `model`'s files."""
    if not run.spec.has_shards:
        size = run.preprocessed.files.bytes if run.preprocessed.files else 0
    else:
        splits = (split for name, split in run.manifest.splits.items() if model or name != "test")
        size = sum(shard.bytes for split in splits for shard in split.shards)
    return size + (sum(entry.size for entry in run.store.entries(model)) if model else 0)
