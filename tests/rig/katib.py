"""A stand-in for Katib 0.19's controllers, in one namespace. Kubernetes itself runs the Jobs.

test_katib_stand_in.py holds it to a recording of the real ones.
"""

import json
import os
import re
from copy import deepcopy

from rig import suggestions
from rig.servers import until
from rig.webhooks import holds

EXPERIMENT_LABEL = "katib.kubeflow.org/experiment"
_STATES = {  # each with its count and its list in an Experiment's status
    "Succeeded": ("trialsSucceeded", "succeededTrialList"),
    "Failed": ("trialsFailed", "failedTrialList"),
    "MetricsUnavailable": ("trialMetricsUnavailable", "metricsUnavailableTrialList"),
    "Running": ("trialsRunning", "runningTrialList"),
    "Pending": ("trialsPending", "pendingTrialList"),
}
_ACTIVE = ("Running", "Pending")


def state(trial):
    return next((kind for kind in _STATES if holds(trial, kind)), "Pending")


def from_template(template, name, assignments):
    """A Trial's job, or None if the template does not mention every parameter."""
    values = {each["name"]: each["value"] for each in assignments} | {"${trialSpec.Name}": name}
    if {each["reference"] for each in template["trialParameters"]} != set(values):
        return None
    text = json.dumps(template["trialSpec"])
    for each in template["trialParameters"]:  # unescaped
        text = text.replace(f"${{trialParameters.{each['name']}}}", values[each["reference"]])
    return json.loads(text)


class Katib:
    def __init__(self, namespace, database):
        self.namespace, self.database, self.metrics = namespace, database, database.metrics
        self.requests = []  # to its algorithms: how many points, after how many results
        self.deleted = []  # the Trials that it has deleted, to keep to the parallelism
        self.is_down = False
        self.cache_is_stale = False  # it then learns of no edit to an Experiment
        self.restart()

    def restart(self):
        """Its controller and its algorithms' pods forget what they had in memory."""
        self._algorithms, self._cached = {}, {}

    def reconcile(self):
        if self.is_down:
            return
        trials = self.namespace.all("trials")
        for trial in trials:
            self._reconcile_trial(trial)
        for experiment in self.namespace.all("experiments"):
            # It hears of an edit later than of a new Trial, as its caches may.
            cache, uid = self._cached, experiment["metadata"]["uid"]
            seen = cache.setdefault(uid, experiment["spec"])
            cache[uid] = seen if self.cache_is_stale else experiment["spec"]
            self._reconcile_experiment(experiment | {"spec": seen}, _of(experiment, trials))

    def trial_name(self, label):
        """That of the Trial which Stepwell's sampler has proposed last under this label."""
        names = [trial["metadata"]["name"] for trial in self.namespace.all("trials")]
        return next(name for name in names if name.endswith(f"-{label}"))

    def finished_table(self):
        until(lambda: holds(self.namespace.all("experiments")[0], "Succeeded"))
        return self.table()

    def table(self):
        """The rows of the UI's table, for the only Experiment."""
        [experiment] = self.namespace.all("experiments")
        objective = experiment["spec"]["objective"]
        best = min if objective["type"] == "minimize" else max
        metrics, names = (
            _metric_names(objective),
            [p["name"] for p in experiment["spec"]["parameters"]],
        )
        rows = [["Status", "trialName", *metrics, *names]]
        for trial in self.namespace.all("trials"):
            name = trial["metadata"]["name"]
            logged = self.metrics[name] if state(trial) == "Succeeded" else {}
            values = {each["name"]: each["value"] for each in trial["spec"]["parameterAssignments"]}
            assert set(values) <= set(names), "the UI would put it into the objective's column"
            assert set(logged) <= set(metrics), "the UI would put it into the objective's column"
            cells = [best(logged.get(metric, []), key=float, default="") for metric in metrics]
            rows.append([state(trial), name, *cells, *(values.get(each, "") for each in names)])
        return [",".join(row) for row in rows]

    def _reconcile_experiment(self, experiment, trials):
        spec, before = experiment["spec"], deepcopy(experiment.get("status"))
        status = experiment.setdefault("status", {"currentOptimalTrial": {"observation": {}}})
        if holds(experiment, "Failed"):
            return
        if holds(experiment, "Succeeded"):
            if spec["maxTrialCount"] <= status["trials"]:
                return
            status["conditions"] = [c for c in status["conditions"] if c["type"] != "Succeeded"]
            _mark(experiment, "Restarting", "ExperimentRestarting")
        _mark(experiment, "Created", "ExperimentCreated")
        if trials:
            _count(experiment, trials)
        if not holds(experiment, "Succeeded"):
            self._keep_to_the_counts(experiment, trials)
        if {key: value for key, value in status.items() if value} != before:
            self._save(experiment)

    def _keep_to_the_counts(self, experiment, trials):
        spec, states = experiment["spec"], list(map(state, trials))
        active = sum(each in _ACTIVE for each in states)
        newest = sorted(trials, key=lambda trial: trial["metadata"]["creationTimestamp"])[::-1]
        for trial in newest[: max(active - spec["parallelTrialCount"], 0)]:
            self.deleted.append(trial["metadata"]["name"])
            self.namespace.delete(f"trials/{trial['metadata']['name']}")
        # Trials without metrics are left out of this count, and so are replaced.
        left = spec["maxTrialCount"] - states.count("Succeeded") - states.count("Failed")
        if (more := min(left, spec["parallelTrialCount"]) - active) > 0:
            self._request(experiment, trials, len(trials) + more)

    def _request(self, experiment, trials, requests):
        name = experiment["metadata"]["name"]
        if (suggestion := self._get(f"suggestions/{name}")) is None:
            suggestion = self._create(
                _child(experiment, "Suggestion", name, {"requests": requests})
            )
        elif suggestion["spec"]["requests"] != requests:
            self.namespace.patch(f"suggestions/{name}", {"spec": {"requests": requests}})
        if suggestion is None:
            return
        before = deepcopy(suggestion.get("status"))
        self._reconcile_suggestion(suggestion, experiment, trials, requests)
        if suggestion["status"] != before:
            self._save(suggestion)
        if holds(suggestion, "Failed"):
            _mark(experiment, "Failed", "ExperimentFailed", message="Suggestion has failed")
        made = {trial["metadata"]["name"] for trial in trials}
        for proposal in suggestion["status"].get("suggestions", []):
            if proposal["name"] not in made:
                self._create_trial(experiment, proposal["name"], proposal["parameterAssignments"])

    def _reconcile_suggestion(self, suggestion, experiment, trials, requests):
        spec, name = experiment["spec"], experiment["metadata"]["name"]
        _mark(suggestion, "Created", "SuggestionCreated")
        # Where there is none, Katib makes its own, which is ready here at once.
        deployment = self._get(f"deployments/{name}-{spec['algorithm']['algorithmName']}")
        if deployment and deployment["spec"].get("paused"):
            _mark(suggestion, "DeploymentReady", "DeploymentNotReady", "False")
            return
        _mark(suggestion, "DeploymentReady", "DeploymentReady")
        if not holds(suggestion, "Running") and (fault := suggestions.fault(spec)):
            _mark(suggestion, "Failed", "SuggestionFailed", message=f"Validation failed: {fault}")
            return
        _mark(suggestion, "Running", "SuggestionRunning")
        proposals = suggestion["status"].setdefault("suggestions", [])
        if (count := requests - len(proposals)) > 0:
            self.requests.append((count, sum(state(trial) == "Succeeded" for trial in trials)))
            algorithm = self._algorithms.setdefault(name, suggestions.Algorithm(spec))
            for point in algorithm.ask(*self.requests[-1]):
                trial = f"{name}-{os.urandom(4).hex()}"
                proposals.append({"name": trial, "parameterAssignments": point})

    def _create_trial(self, experiment, name, assignments):
        spec, template = experiment["spec"], experiment["spec"]["trialTemplate"]
        if job := from_template(template, name, assignments):
            kept = (
                "primaryContainerName",
                "primaryPodLabels",
                "successCondition",
                "failureCondition",
            )
            place = {"name": name, "namespace": self.namespace.name}
            trial = {key: template[key] for key in kept if key in template} | {
                "objective": spec["objective"],
                "parameterAssignments": assignments,
                "runSpec": job | {"metadata": job.get("metadata", {}) | place},
                "retainRun": template.get("retain", False),
                "metricsCollector": spec["metricsCollectorSpec"],
            }
            self._create(_child(experiment, "Trial", name, trial))

    def _reconcile_trial(self, trial):
        spec, name = trial["spec"], trial["metadata"]["name"]
        jobs, before = f"{spec['runSpec']['kind'].lower()}s", deepcopy(trial.get("status"))
        if "deletionTimestamp" in trial["metadata"]:  # its metrics are deleted first
            if not self.database.is_away:
                self.namespace.patch(f"trials/{name}", {"metadata": {"finalizers": None}})
            return
        if self.database.is_away and "finalizers" not in trial["metadata"]:
            # The real one always adds it, which would only slow the other tests down.
            finalizers = {"finalizers": ["kubeflow.org/clean-metrics-in-db"]}
            self.namespace.patch(f"trials/{name}", {"metadata": finalizers})
        if state(trial) not in _ACTIVE:
            if not spec["retainRun"]:
                self.namespace.delete(f"{jobs}/{name}")
            return
        _mark(trial, "Created", "TrialCreated")
        if (job := self._get(f"{jobs}/{name}")) is None:  # also if someone has deleted it
            metadata = spec["runSpec"]["metadata"]
            assert (metadata["name"], metadata["namespace"]) == (name, self.namespace.name)
            owned = metadata | {"ownerReferences": [_reference(trial)]}
            self.namespace.create(jobs, spec["runSpec"] | {"metadata": owned})
            _mark(trial, "Running", "TrialRunning")
        elif failed := _meets(job, spec["failureCondition"]):
            _end(trial, "Failed", f"TrialFailed. Job reason: {failed['reason']}")
        elif (complete := _meets(job, spec["successCondition"])) and not self.database.is_away:
            logged, names = self.metrics.get(name, {}), _metric_names(spec["objective"])
            metrics = [_observed(metric, logged.get(metric)) for metric in names]
            trial["status"]["observation"] = {"metrics": metrics}
            kind = "Succeeded" if logged.get(names[0]) else "MetricsUnavailable"
            reason = "TrialSucceeded" if kind == "Succeeded" else kind
            _end(trial, kind, f"{reason}. Job reason: {complete['reason']}")
        if trial["status"] != before:
            self._save(trial)

    def _get(self, what):
        response = self.namespace.api.call("GET", self.namespace.path(what))
        return response.json() if response.ok else None

    def _create(self, thing):
        response = self.namespace.api.call("POST", self.namespace.path(_plural(thing)), thing)
        return response.json() if response.ok else None

    def _save(self, thing):
        what = f"{_plural(thing)}/{thing['metadata']['name']}/status"
        self.namespace.patch(what, {"status": thing["status"]})


def _plural(thing):
    return f"{thing['kind'].lower()}s"


def _of(experiment, trials):
    name = experiment["metadata"]["name"]
    return [trial for trial in trials if trial["metadata"]["labels"].get(EXPERIMENT_LABEL) == name]


def _mark(thing, kind, reason, status="True", message=None):
    """A condition that changes moves to the end."""
    conditions = thing.setdefault("status", {}).setdefault("conditions", [])
    new = {"type": kind, "status": status, "reason": reason, "message": message or reason}
    if new not in conditions:
        conditions[:] = [*(each for each in conditions if each["type"] != kind), new]


def _end(thing, kind, reason):
    _mark(thing, "Running", f"{thing['kind']}Running", "False")
    _mark(thing, kind, reason)


def _count(experiment, trials):
    """In a patch, None removes a field."""
    status, spec = experiment["status"], experiment["spec"]
    for kind, (count, names) in _STATES.items():
        status[names] = [t["metadata"]["name"] for t in trials if state(t) == kind] or None
        status[count] = len(status[names] or []) or None
    status["trials"] = len(trials)
    status["currentOptimalTrial"] = _best(trials, spec["objective"]) or {"observation": {}}
    if sum(state(trial) not in _ACTIVE for trial in trials) >= spec["maxTrialCount"]:
        _end(experiment, "Succeeded", "ExperimentMaxTrialsReached")
    else:
        _mark(experiment, "Running", "ExperimentRunning")


def _metric_names(objective):
    return [objective["objectiveMetricName"], *objective["additionalMetricNames"]]


def _observed(name, values):
    if not values:
        return {"name": name} | dict.fromkeys(("min", "max", "latest"), "unavailable")
    least, most = min(values, key=float), max(values, key=float)
    return {"name": name, "min": least, "max": most, "latest": values[-1]}


def _meets(job, expression):
    pattern = r'status\.conditions\.#\(type=="(\w+)"\)#\|#\(status=="True"\)#'
    return holds(job, re.fullmatch(pattern, expression)[1])


def _reference(owner):
    fields = owner | owner["metadata"]
    return {key: fields[key] for key in ("apiVersion", "kind", "name", "uid")} | {
        "controller": True
    }


def _child(experiment, kind, name, spec):
    above = experiment["metadata"]
    labels = {EXPERIMENT_LABEL: above["name"]} | above.get("labels", {})
    metadata = {"name": name, "labels": labels, "ownerReferences": [_reference(experiment)]}
    return {"apiVersion": "kubeflow.org/v1beta1", "kind": kind, "metadata": metadata, "spec": spec}


def _best(trials, objective):
    name = objective["objectiveMetricName"]
    [strategy] = (each["value"] for each in objective["metricStrategies"] if each["name"] == name)

    def value(trial):
        [metric] = (m for m in trial["status"]["observation"]["metrics"] if m["name"] == name)
        return float(metric[strategy]) * (1 if objective["type"] == "minimize" else -1)

    best = min((trial for trial in trials if holds(trial, "Succeeded")), key=value, default=None)
    return best and {
        "bestTrialName": best["metadata"]["name"],
        "parameterAssignments": best["spec"]["parameterAssignments"],
        "observation": best["status"]["observation"],
    }
