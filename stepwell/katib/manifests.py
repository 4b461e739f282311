"""The Job that runs a training, and the Experiment that makes one for each trial."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from stepwell import patience
from stepwell.katib.axes import Axes
from stepwell.katib.objects import Json
from stepwell.records.run import job_tag
from stepwell.spec import METRICS, Kubeflow, Objective, Spec, in_seconds, size_in_bytes
from stepwell.spec.values import kubernetes_size
from stepwell.storage.access import ENDPOINT_VARIABLE, SECRETS_FOLDER, SECRETS_VARIABLE, Access
from stepwell.trials.launcher import FORK_SAFE
from stepwell.tuning.searcher import RANDOM_START

CONTAINER = "training"
RUN_LABEL = "stepwell/run"
# Katib joins a command with spaces and hands it to a shell, so a trial is told all by variables.
RUN_VARIABLE = "STEPWELL_RUN"
JOB_VARIABLE = "STEPWELL_JOB"
POINT_VARIABLE = "STEPWELL_POINT"
METRICS_VARIABLE = "STEPWELL_METRICS"
STORAGE_EXIT = 74  # EX_IOERR

_METRICS_FILE = "/var/log/katib/metrics.log"
_SCRATCH = "/scratch"
_DEFAULT_TIMEOUT = "7d"
_DEFAULT_MEMORY = "2Gi"
_SPARE_DISK = 1 << 30
_NO_ISTIO = {"sidecar.istio.io/inject": "false"}  # the collector would wait for the proxy to end


def baseline_name(job: str) -> str:
    return f"stepwell-{job_tag(job)}-baseline"


def timer_name(job: str) -> str:
    return f"stepwell-{job_tag(job)}-timer"


def timer(job: str, settings: Kubeflow) -> Json:
    """A Job of no pods, which Kubernetes deletes after `keep`, along with all that it owns."""
    container = {"name": "none", "image": settings.image_for(gpus=0)}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": timer_name(job), "labels": {RUN_LABEL: job_tag(job)}},
        "spec": {
            "completions": 0,
            "ttlSecondsAfterFinished": in_seconds(settings.keep),
            "template": {"spec": {"restartPolicy": "Never", "containers": [container]}},
        },
    }


def run_selector(job: str) -> str:
    return f"{RUN_LABEL}={job_tag(job)}"


@dataclass(frozen=True)
class Workload:
    """All that a run starts on the cluster."""

    spec: Spec
    run: str  # its URI
    job: str  # its id in KFP
    objective: Objective
    data_bytes: int
    service_account: str | None = None
    owner: Json | None = None

    @property
    def name(self) -> str:
        """At most 40 characters, the first a letter, and unique in the cluster."""
        words = re.sub(r"[^a-z0-9]+", "-", self.spec.name.lower())
        words = words if words[0].isalpha() else f"run-{words}"
        return f"{words[:27].rstrip('-')}-{job_tag(self.job)}"

    def counts(self, trials: int) -> Json:
        """Parallelism never falls as the Experiment grows, which would make Katib delete trials."""
        return {"maxTrialCount": trials, "parallelTrialCount": min(self._parallel, trials)}

    @property
    def _parallel(self) -> int:
        return self.spec.tune.parallel or max([4, *self.spec.tune.ramp])

    def baseline(self) -> Json:
        job = self._job({})
        job["spec"]["ttlSecondsAfterFinished"] = in_seconds(self.spec.kubeflow.keep)
        return job | {"metadata": self._metadata(baseline_name(self.job))}

    def experiment(self, trials: int) -> Json:
        """No goal and no limit on failures: either would end it for good. The gates decide."""
        axes = Axes(self.spec)
        references = {f"p{place}": label for place, label in enumerate(axes.labels)}
        told = {
            JOB_VARIABLE: "${trialParameters.job}",
            POINT_VARIABLE: " ".join(f"${{trialParameters.{name}}}" for name in references),
            METRICS_VARIABLE: _METRICS_FILE,
        }
        references["job"] = "${trialSpec.Name}"
        return {
            "apiVersion": "kubeflow.org/v1beta1",
            "kind": "Experiment",
            "metadata": self._metadata(self.name),
            "spec": {
                **self.counts(trials),
                "resumePolicy": "LongRunning",  # the only one that keeps the sampler's history
                "objective": self._objective(),
                "algorithm": self._algorithm(),
                "parameters": axes.parameters(),
                "metricsCollectorSpec": {
                    "collector": {"kind": "File"},
                    "source": {
                        "fileSystemPath": {"kind": "File", "path": _METRICS_FILE, "format": "JSON"}
                    },
                },
                "trialTemplate": {
                    "primaryContainerName": CONTAINER,
                    "successCondition": _condition("Complete"),
                    "failureCondition": _condition("Failed"),
                    "retain": True,  # or a dead trial's pod would be gone before it is asked why
                    "trialParameters": [{"name": n, "reference": r} for n, r in references.items()],
                    "trialSpec": self._job(told),
                },
            },
        }

    def _metadata(self, name: str) -> Json:
        owners = {"ownerReferences": [self.owner]} if self.owner else {}
        return {"name": name, "labels": {RUN_LABEL: job_tag(self.job)}, **owners}

    def _objective(self) -> Json:
        metric = self.objective.metric
        of_task = next(names for names in METRICS.values() if metric in names)
        others = [name for name in (*of_task, "train_loss") if name != metric]
        return {
            "type": self.objective.goal,
            "objectiveMetricName": metric,
            "additionalMetricNames": others,
            # A trial's last report describes the model that it saved.
            "metricStrategies": [{"name": name, "value": "latest"} for name in (metric, *others)],
        }

    def _algorithm(self) -> Json:
        name: str = self.spec.tune.algorithm
        settings = {"random_state": self.spec.seed}
        if name == "tpe":  # Katib's own tpe proposes one point for a whole stage
            name, settings["n_startup_trials"] = "multivariate-tpe", RANDOM_START
        listed = [{"name": key, "value": str(value)} for key, value in settings.items()]
        return {"algorithmName": name, "algorithmSettings": listed}

    def _job(self, told: dict[str, str]) -> Json:
        # The last resort: the step and the harness watch these times, and say more. It includes
        # the time in the queue, where a trial may stand behind all its siblings.
        training = in_seconds(self.spec.train.timeout or _DEFAULT_TIMEOUT)
        deadline = in_seconds(self.spec.tune.queue_timeout) + self._parallel * (training + 3600)
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": deadline,
                "template": {
                    "metadata": {
                        "labels": {RUN_LABEL: job_tag(self.job), **_NO_ISTIO},
                        "annotations": _NO_ISTIO,
                    },
                    "spec": self._pod(told),
                },
            },
        }

    def _pod(self, told: dict[str, str]) -> Json:
        settings, volumes = self.spec.kubeflow, self._volumes()
        names = {path: f"volume-{place}" for place, path in enumerate(volumes)}
        container = {
            "name": CONTAINER,
            "image": settings.image_for(self.spec.train.resources.gpu),
            "command": ["python3", "-P", "-m", "stepwell.katib.trial"],
            "env": [{"name": n, "value": v} for n, v in (self._environment() | told).items()],
            "resources": self._resources(),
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
        return {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "volumes": [{"name": names[path], **source} for path, source in volumes.items()],
            **{key: value for key, value in optional.items() if value},
        }

    def _volumes(self) -> dict[str, Json]:
        settings = self.spec.kubeflow
        volumes: dict[str, Json] = {_SCRATCH: {"emptyDir": {}}}
        if settings.shm:
            size = kubernetes_size(settings.shm)
            volumes["/dev/shm"] = {"emptyDir": {"medium": "Memory", "sizeLimit": size}}
        if settings.secret:
            volumes[f"{SECRETS_FOLDER}/store"] = {"secret": {"secretName": settings.secret}}
        for claim, path in settings.volumes.items():
            volumes[path] = {"persistentVolumeClaim": {"claimName": claim}}
        return volumes

    def _environment(self) -> dict[str, str]:
        access = Access.to_store()
        variables = {
            RUN_VARIABLE: quote(self.run, safe="/:"),  # so that no $(…) or ${…} in it is replaced
            SECRETS_VARIABLE: SECRETS_FOLDER,
            ENDPOINT_VARIABLE: self.spec.kubeflow.endpoint or access.url,
            "AWS_REGION": access.region,
            patience.VARIABLE: str(patience.seconds()),
            "TMPDIR": _SCRATCH,
            **FORK_SAFE,
        }
        return {name: value for name, value in variables.items() if value}

    def _resources(self) -> Json:
        asked = self.spec.train.resources
        copied = self.data_bytes if self.spec.data.access == "copy" else 0
        disk = kubernetes_size(max(size_in_bytes(asked.disk or "1"), copied + _SPARE_DISK))
        memory = kubernetes_size(asked.memory or _DEFAULT_MEMORY)
        limits = {"memory": memory} if asked.memory else {}
        if asked.gpu:
            limits[self.spec.kubeflow.gpu_resource] = str(asked.gpu)
        requests = {"cpu": str(asked.cpu), "memory": memory, "ephemeral-storage": disk}
        return {"requests": requests, **({"limits": limits} if limits else {})}


def _condition(kind: str) -> str:
    return f'status.conditions.#(type=="{kind}")#|#(status=="True")#'
