"""All that a run creates on the cluster: its Experiment, its own trainings, and two empty Jobs."""

import hashlib
import re
from dataclasses import dataclass, field

from stepwell.engines.kubeflow.katib import pods
from stepwell.engines.kubeflow.katib.axes import Axes
from stepwell.engines.kubeflow.katib.collector import METRICS_FILE, katib_names
from stepwell.engines.kubeflow.katib.controllers import Controller, Job
from stepwell.engines.kubeflow.katib.objects import Json
from stepwell.engines.kubeflow.katib.pods import RUN_LABEL, Pod
from stepwell.spec import Kubeflow, Objective, Resources, Spec, in_seconds
from stepwell.storage.runs import job_tag

_DEFAULT_TIMEOUT = "7d"


def run_selector(job: str) -> str:
    return f"{RUN_LABEL}={job_tag(job)}"


def anchor_name(job: str) -> str:
    return f"stepwell-{job_tag(job)}-anchor"


def timer_name(job: str) -> str:
    return f"stepwell-{job_tag(job)}-timer"


def timer(job: str, settings: Kubeflow) -> Json:
    """Kubernetes deletes it after `keep`, along with all that it owns."""
    made = _empty_job(settings, completions=0, ttlSecondsAfterFinished=in_seconds(settings.keep))
    return made | {"metadata": _metadata(timer_name(job), job, None)}


@dataclass(frozen=True)
class Workload:
    spec: Spec
    run: str  # its URI
    job: str  # its id in KFP
    objective: Objective
    data_bytes: int
    service_account: str | None = None
    owner: Json | None = None
    controller: Controller = field(default_factory=Job)
    resumes: int = 0

    @property
    def name(self) -> str:
        """At most 40 characters, the first a letter, and unique in the cluster."""
        words = re.sub(r"[^a-z0-9]+", "-", self.spec.name.lower())
        words = words if words[0].isalpha() else f"run-{words}"
        room = 27 if isinstance(self.controller, Job) else 20  # a node's host name adds to it
        return f"{words[:room].rstrip('-')}-{job_tag(self.job)}"

    @property
    def parallel(self) -> int:
        return self.spec.tune.parallel_on_cluster

    def name_of(self, label: str) -> str:
        """That of a training which Katib does not start."""
        plain = re.fullmatch(r"[a-z0-9][a-z0-9-]{0,14}[a-z0-9]|\d", label)
        ending = label if plain else hashlib.sha256(label.encode()).hexdigest()[:12]
        return f"stepwell-{job_tag(self.job)}-{ending}"

    def controller_of(self, resources: Resources) -> Controller:
        return self.controller if resources.nodes > 1 else Job()

    def anchor(self) -> Json:
        """It owns those trainings, so that they can be deleted without knowing their names.

        It never ends, or a cluster that clears finished Jobs away would take them along.
        """
        metadata = _metadata(anchor_name(self.job), self.job, self.owner)
        return _empty_job(self.spec.kubeflow, parallelism=0) | {"metadata": metadata}

    def training(self, label: str, resources: Resources, owner: Json | None = None) -> Json:
        made = self._training(resources, {pods.TRIAL_VARIABLE: label})
        return made | {"metadata": _metadata(self.name_of(label), self.job, owner)}

    def experiment(self, trials: int, parallel: int = 1) -> Json:
        """No goal and no limit on failures: either would end it for good. The gates decide."""
        axes, controller = Axes(self.spec), self.controller
        references = {f"p{place}": label for place, label in enumerate(axes.labels)}
        told = {
            pods.JOB_VARIABLE: "${trialParameters.job}",
            pods.POINT_VARIABLE: " ".join(f"${{trialParameters.{name}}}" for name in references),
            pods.METRICS_VARIABLE: METRICS_FILE,
        }
        references["job"] = "${trialSpec.Name}"
        primary = {"primaryPodLabels": controller.FIRST_NODE} if controller.FIRST_NODE else {}
        return {
            "apiVersion": "kubeflow.org/v1beta1",
            "kind": "Experiment",
            "metadata": _metadata(self.name, self.job, self.owner),
            "spec": {
                "maxTrialCount": trials,
                "parallelTrialCount": parallel,
                "resumePolicy": "LongRunning",  # the only one that keeps the sampler's history
                "objective": self._objective(),
                "algorithm": self._algorithm(),
                "parameters": axes.parameters(),
                "metricsCollectorSpec": {
                    "collector": {"kind": "File"},
                    "source": {
                        "fileSystemPath": {"kind": "File", "path": METRICS_FILE, "format": "JSON"}
                    },
                },
                "trialTemplate": {
                    **primary,
                    "primaryContainerName": controller.CONTAINER,
                    "successCondition": _condition(controller.SUCCESS),
                    "failureCondition": _condition("Failed"),
                    "retain": True,  # or a dead trial's pod would be gone before it is asked why
                    "trialParameters": [{"name": n, "reference": r} for n, r in references.items()],
                    "trialSpec": self._training(self.spec.train.resources, told),
                },
            },
        }

    def pod(self, resources: Resources, told: dict[str, str]) -> Pod:
        account = self.service_account
        return Pod(self.spec, self.run, self.job, resources, self.data_bytes, told, account)

    def _training(self, resources: Resources, told: dict[str, str]) -> Json:
        # The last resort: the step and the harness watch these times, and say more. It includes
        # the time in the queue, where a trial may stand behind all its siblings.
        train = self.spec.train
        turns = self.parallel + train.restarts
        deadline = in_seconds(self.spec.tune.queue_timeout) * (1 + train.restarts)
        deadline += turns * (in_seconds(train.timeout or _DEFAULT_TIMEOUT) + 3600)
        return self.controller_of(resources).manifest(self.pod(resources, told), deadline)

    def _objective(self) -> Json:
        names = list(katib_names(self.spec, self.objective).values())
        return {
            "type": self.objective.goal,
            "objectiveMetricName": names[0],
            "additionalMetricNames": names[1:],
            # A trial's last report describes the model that it saved.
            "metricStrategies": [{"name": name, "value": "latest"} for name in names],
        }

    def _algorithm(self) -> Json:
        name: str = self.spec.tune.algorithm
        # With the same seed, a resumed search would begin with the same points.
        settings = {"random_state": (self.spec.seed + self.resumes) % 2**32}
        if name == "tpe":  # Katib's own tpe proposes one point for a whole stage
            name, settings["n_startup_trials"] = "multivariate-tpe", 7
        listed = [{"name": key, "value": str(value)} for key, value in settings.items()]
        return {"algorithmName": name, "algorithmSettings": listed}


def _metadata(name: str, job: str, owner: Json | None) -> Json:
    owners = {"ownerReferences": [owner]} if owner else {}
    return {"name": name, "labels": {RUN_LABEL: job_tag(job)}, **owners}


def _empty_job(settings: Kubeflow, **more: int) -> Json:
    container = {"name": "none", "image": settings.image_for(gpus=0)}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    return {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template, **more}}


def _condition(kind: str) -> str:
    return f'status.conditions.#(type=="{kind}")#|#(status=="True")#'
