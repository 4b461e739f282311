"""A training's pod: what it is given, and what its exit status means."""

from dataclasses import dataclass
from urllib.parse import quote

from stepwell.engines.kubeflow.katib.objects import Json
from stepwell.engines.local.pool import FORK_SAFE
from stepwell.spec import Resources, Spec, in_seconds, size_in_bytes
from stepwell.spec.values import kubernetes_size
from stepwell.storage import retry
from stepwell.storage.access import ENDPOINT_VARIABLE, SECRETS_FOLDER, SECRETS_VARIABLE, Access
from stepwell.storage.runs import job_tag

RUN_LABEL = "stepwell/run"
# Katib joins a command with spaces and hands it to a shell, so a pod is told all by variables.
RUN_VARIABLE = "STEPWELL_RUN"
TAG_VARIABLE = "STEPWELL_TAG"  # of the job in KFP that started it
TRIAL_VARIABLE = "STEPWELL_TRIAL"  # a label. Katib's trials have the next three instead
JOB_VARIABLE = "STEPWELL_JOB"
POINT_VARIABLE = "STEPWELL_POINT"
METRICS_VARIABLE = "STEPWELL_METRICS"
STORAGE_EXIT = 74  # EX_IOERR
INTERRUPTED_EXIT = 128 + 15  # also that of a process which SIGTERM meets unprepared

# A shell hands on no signal by itself. It has to stay, since Katib adds a command to this line.
_SCRIPT = (
    f"trap 'kill $child; wait $child; exit {INTERRUPTED_EXIT}' TERM; "
    "python3 -P -m stepwell.engines.kubeflow.katib.trial & child=$!; wait $child"
)
_GRACE_SECONDS = 120
_SCRATCH = "/scratch"
_DEFAULT_MEMORY = "2Gi"
_SPARE_DISK = 1 << 30
_NO_ISTIO = {"sidecar.istio.io/inject": "false"}  # the collector would wait for the proxy to end


@dataclass(frozen=True)
class Pod:
    spec: Spec
    run: str  # its URI
    job: str  # its id in KFP
    resources: Resources
    data_bytes: int
    told: dict[str, str]
    service_account: str | None

    def template(self, container_name: str) -> Json:
        settings, volumes = self.spec.kubeflow, self._volumes()
        names = {path: f"volume-{place}" for place, path in enumerate(volumes)}
        container = {
            "name": container_name,
            "image": settings.image_for(self.resources.whole_gpus),
            "command": ["sh", "-c", _SCRIPT],
            "env": [{"name": n, "value": v} for n, v in self._environment().items()],
            "resources": self._requirements(),
            "volumeMounts": [{"name": name, "mountPath": path} for path, name in names.items()],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        optional = {
            "serviceAccountName": self.service_account,
            "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
            "nodeSelector": settings.node_selector,
            "tolerations": [
                each.model_dump(by_alias=True, exclude_none=True) for each in settings.tolerations
            ],
        }
        labels = {RUN_LABEL: job_tag(self.job), **_NO_ISTIO}
        return {
            "metadata": {"labels": labels, "annotations": _NO_ISTIO},
            "spec": {
                "automountServiceAccountToken": False,
                "terminationGracePeriodSeconds": _GRACE_SECONDS,
                "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [container],
                "volumes": [{"name": names[path], **source} for path, source in volumes.items()],
                **{key: value for key, value in optional.items() if value},
            },
        }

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
            retry.VARIABLE: str(retry.seconds()),
            "TMPDIR": _SCRATCH,
            **FORK_SAFE,
        }
        if self.resources.nodes > 1:  # torchrun would wait ten minutes for a node in the queue
            variables["PET_RDZV_CONF"] = f"timeout={in_seconds(self.spec.tune.queue_timeout) + 600}"
        return {name: value for name, value in variables.items() if value} | self.told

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
