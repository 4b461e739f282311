"""What a run creates on the cluster: its trainings, its Experiment and the Experiment's Trials."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import Self

from kubeflow_katib_api import models as katib

from stepwell.engines.kubeflow.katib import pods
from stepwell.engines.kubeflow.katib.controllers import Controller, Job
from stepwell.engines.kubeflow.katib.metrics import Columns
from stepwell.engines.kubeflow.katib.objects import Json, metadata, queued, reference_to
from stepwell.engines.kubeflow.katib.pod_spec import Identity, unused_template
from stepwell.engines.kubeflow.katib.space import as_text, feasible_space
from stepwell.spec import Objective, Params, Resources, Spec, in_seconds
from stepwell.storage.runs import job_tag

EXPERIMENT_LABEL = "katib.kubeflow.org/experiment"
_API_VERSION = "kubeflow.org/v1beta1"
_DEFAULT_TIMEOUT = "7d"
_CONDITION = 'status.conditions.#(type=="{}")#|#(status=="True")#'
_COLLECTOR = katib.V1beta1MetricsCollectorSpec(collector=katib.V1beta1CollectorSpec(kind="Push"))


@dataclass(frozen=True)
class Manifests:
    spec: Spec
    run: str  # its URI
    job: str  # its id in KFP
    objective: Objective
    data_bytes: int = 0
    identity: Identity = field(default_factory=Identity)
    owner: Json | None = None
    controller: Controller = field(default_factory=Job)
    resumes: int = 0

    @classmethod
    def before_a_run(cls, spec: Spec, controller: Controller) -> Self:
        """With a made-up id, and without what only the data can tell."""
        run, objective = f"{spec.store}/runs/check", spec.objective(spec.data.task or "regression")
        identity = Identity(spec.kubeflow.service_account)
        return cls(spec, run, "check", objective, 0, identity, None, controller)

    @property
    def resources(self) -> dict[str, Resources]:
        """Of each kind of pod that the run has, by the label of an example."""
        own = self.spec.evaluate.resources
        return {"baseline": self.spec.train.resources} | ({"test": own} if own else {})

    @property
    def _tag(self) -> str:
        """A Retry in the UI is a resume under the same id, and takes up none of the old objects."""
        return job_tag(f"{self.job}/{self.resumes}" if self.resumes else self.job)

    @property
    def name(self) -> str:
        """The Experiment's: at most 40 characters, the first a letter, unique in the cluster."""
        words = re.sub(r"[^a-z0-9]+", "-", self.spec.name.lower())
        words = words if words[0].isalpha() else f"run-{words}"
        room = 20 if self.controller.FIRST_NODE else 27  # a node's host name adds to it
        return f"{words[:room].rstrip('-')}-{self._tag}"

    def training_name(self, label: str) -> str:
        plain = re.fullmatch(r"[a-z0-9][a-z0-9-]{0,14}[a-z0-9]|\d", label)
        ending = label if plain else hashlib.sha256(label.encode()).hexdigest()[:12]
        return f"stepwell-{self._tag}-{ending}"

    def controller_of(self, resources: Resources) -> Controller:
        return self.controller if resources.nodes > 1 else Job()

    def metadata(self, name: str, owner: Json | None = None) -> Json:
        return metadata(self.spec.kubeflow, name, self.job, owner)

    def pod(self, resources: Resources, variables: dict[str, str]) -> pods.Pod:
        size, variables = self.data_bytes, {pods.RESUME_VARIABLE: str(self.resumes)} | variables
        return pods.Pod(self.spec, self.run, self.job, resources, size, variables, self.identity)

    def training(self, label: str, resources: Resources, owner: Json | None = None) -> Json:
        """One that Katib does not show, such as the baseline."""
        named = self.metadata(self.training_name(label), owner)
        return self._training(named, resources, {pods.TRIAL_VARIABLE: label})

    def training_pod(self, label: str, resources: Resources) -> Json:
        """As its controller would make it."""
        pod = self.pod(resources, {pods.TRIAL_VARIABLE: label})
        template = self.controller_of(resources).template(pod)
        named = {"name": self.training_name(label)} | template["metadata"]
        return {"apiVersion": "v1", "kind": "Pod"} | template | {"metadata": named}

    def paused_deployment(self, owner: Json | None = None) -> Json:
        """Katib takes it for its algorithm's, and proposes nothing while it is not ready."""
        labels = {"stepwell/idle": self.name}
        template = unused_template(self.spec.kubeflow, labels)
        spec = {"paused": True, "selector": {"matchLabels": labels}, "template": template}
        return {"metadata": self.metadata(f"{self.name}-random", owner), "spec": spec}

    def experiment(self, trials: int) -> Json:
        """It has no goal and no limit on failures. Either would end it for good."""
        tune, parameters = self.spec.tune, []
        for name, dimension in sorted(self.spec.space.items()):
            kind, feasible = feasible_space(dimension, tune.katib_algorithm)
            parameters.append(
                katib.V1beta1ParameterSpec(
                    name=as_text(name), parameter_type=kind, feasible_space=feasible
                )
            )
        settings = tune.settings if tune.katib_algorithm else {"proposed_by": "stepwell"}
        algorithm = katib.V1beta1AlgorithmSpec(
            algorithm_name=tune.katib_algorithm or "random",
            algorithm_settings=[
                {"name": name, "value": value if isinstance(value, str) else json.dumps(value)}
                for name, value in settings.items()
            ],
        )
        spec = katib.V1beta1ExperimentSpec(
            max_trial_count=trials,
            parallel_trial_count=trials,
            resume_policy="LongRunning",  # it may grow, and its algorithm keeps its history
            objective=self._objective(),
            algorithm=algorithm,
            parameters=parameters,
            metrics_collector_spec=_COLLECTOR,
            trial_template=self._template([p.name for p in parameters if tune.katib_algorithm]),
        )
        return _katib_object("Experiment", self.metadata(self.name, self.owner), spec)

    def trial(self, name: str, label: str, params: Params, experiment: Json) -> Json:
        named = self.metadata(name, reference_to(experiment) | {"controller": True})
        named["labels"][EXPERIMENT_LABEL] = self.name
        job = self._trial_job(name, {pods.TRIAL_VARIABLE: label})
        job["metadata"] |= {"name": name, "namespace": experiment["metadata"]["namespace"]}
        spec = katib.V1beta1TrialSpec(
            objective=self._objective(),
            parameter_assignments=[
                {"name": as_text(key), "value": as_text(value)} for key, value in params.items()
            ],
            run_spec=job,
            retain_run=True,
            metrics_collector=_COLLECTOR,
            **self._supervision(),
        )
        return _katib_object("Trial", named, spec)

    def _template(self, proposed: list[str]) -> katib.V1beta1TrialTemplate:
        """Katib makes a Trial from it only if it mentions every parameter."""
        references = {f"p{place}": name for place, name in enumerate(proposed)}
        point = " ".join(f"${{trialParameters.{name}}}" for name in references)
        variables = {pods.POINT_VARIABLE: point} if point else {}
        references["job"] = "${trialSpec.Name}"
        return katib.V1beta1TrialTemplate(
            trial_parameters=[{"name": n, "reference": r} for n, r in references.items()],
            trial_spec=self._trial_job("${trialParameters.job}", variables),
            retain=True,  # or a failed trial's pod would be gone before it is asked why
            **self._supervision(),
        )

    def _supervision(self) -> Json:
        return {
            "primary_container_name": self.controller.CONTAINER,
            "primary_pod_labels": self.controller.FIRST_NODE or None,
            "success_condition": _CONDITION.format(self.controller.SUCCESS),
            "failure_condition": _CONDITION.format("Failed"),
        }

    def _objective(self) -> katib.V1beta1ObjectiveSpec:
        names = Columns.of(self.spec, self.objective).names
        return katib.V1beta1ObjectiveSpec(
            type=self.objective.goal,
            objective_metric_name=names[0],
            additional_metric_names=names[1:],
            metric_strategies=[{"name": name, "value": "latest"} for name in names],
        )

    def _trial_job(self, name: str, variables: dict[str, str]) -> Json:
        """Without a name of its own, which a template may not have."""
        variables = variables | {pods.JOB_VARIABLE: name}
        job = self._training(self.metadata(name), self.spec.train.resources, variables)
        del job["metadata"]["name"]
        return job

    def _training(self, named: Json, resources: Resources, variables: dict[str, str]) -> Json:
        # This deadline is the last resort: the task and the harness watch these times too. It
        # includes the time in the queue, where a trial may stand behind all the others.
        train, tune = self.spec.train, self.spec.tune
        turns = tune.parallel_on_cluster + train.restarts
        deadline = in_seconds(tune.queue_timeout) * (1 + train.restarts)
        trainings = tune.parallel_on_cluster if train.timeout else turns  # restarts share its time
        deadline += trainings * in_seconds(train.timeout or _DEFAULT_TIMEOUT) + turns * 3600
        pod = self.pod(resources, variables)
        job = self.controller_of(resources).manifest(pod, named["name"], deadline)
        return job | {"metadata": queued(self.spec.kubeflow, named)}


def _katib_object(kind: str, named: Json, spec: object) -> Json:
    model = getattr(katib, f"V1beta1{kind}")
    return dict(model(api_version=_API_VERSION, kind=kind, metadata=named, spec=spec).to_dict())
