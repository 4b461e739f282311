"""A stand-in for Katib 0.19's controllers, in one namespace. Kubernetes itself runs the Jobs."""

import json
import os
import re
import time
from datetime import datetime

from rig import suggestions
from rig.webhooks import holds

_STALE_SECONDS = 0.5  # for which an Experiment that was grown still says Succeeded
_ENDINGS = {
    "Succeeded": "trialsSucceeded",
    "Failed": "trialsFailed",
    "MetricsUnavailable": "trialMetricsUnavailable",
}


def collect(text, names):
    """As the File collector reads JSON: only strings count, and a malformed line is its end."""
    lines = [json.loads(line) for line in text.splitlines() if line]
    lines.sort(key=lambda line: datetime.fromisoformat(line["timestamp"]))
    return {
        name: [line[name] for line in lines if isinstance(line.get(name), str)] for name in names
    }


class Katib:
    def __init__(self, namespace):
        self.namespace = namespace
        self.metrics = {}  # its database, by trial
        self.counts = []  # each (maxTrialCount, parallelTrialCount) that it has seen
        self.stale_for = []
        self.suggestion_fault = None
        self._proposals, self._grown_at = {}, None

    def reconcile(self):
        for trial in self.namespace.all("trials"):
            self._reconcile_trial(trial)
        for experiment in self.namespace.all("experiments"):
            self._reconcile_experiment(experiment)

    def _reconcile_experiment(self, experiment):
        spec, name = experiment["spec"], experiment["metadata"]["name"]
        if (counts := (spec["maxTrialCount"], spec["parallelTrialCount"])) not in self.counts:
            self.counts.append(counts)
        if holds(experiment, "Failed") or (
            holds(experiment, "Succeeded") and not self._restarts(experiment)
        ):
            return
        if name not in self._proposals and not self._start_suggestion(experiment):
            return
        trials = [
            t
            for t in self.namespace.all("trials")
            if t["metadata"]["ownerReferences"][0]["name"] == name
        ]
        ended = {
            field: sum(bool(holds(t, kind)) for t in trials) for kind, field in _ENDINGS.items()
        }
        active = len(trials) - sum(ended.values())
        assert active <= spec["parallelTrialCount"], "Katib would delete the newest trials"
        done = sum(ended.values()) >= spec["maxTrialCount"]
        status = {
            field: count or None
            for field, count in {"trials": len(trials), "trialsRunning": active, **ended}.items()
        }
        ending = (
            ("Succeeded", "ExperimentMaxTrialsReached")
            if done
            else ("Running", "ExperimentRunning")
        )
        status["currentOptimalTrial"] = _best(trials, spec["objective"])
        known = {field: experiment.get("status", {}).get(field) for field in status}
        if known != status or not holds(experiment, ending[0]):
            self._set(experiment, *ending, **status)
        # Trials without metrics are left out of this count, and so are replaced.
        left = spec["maxTrialCount"] - ended["trialsSucceeded"] - ended["trialsFailed"]
        for _ in range(0 if done else min(left, spec["parallelTrialCount"]) - active):
            self._create_trial(experiment, next(self._proposals[name]))

    def _restarts(self, experiment):
        if experiment["spec"]["maxTrialCount"] <= experiment["status"]["trials"]:
            return False
        self._grown_at = self._grown_at or time.monotonic()
        if time.monotonic() - self._grown_at < _STALE_SECONDS:
            return False
        self._grown_at = None
        self.stale_for.append(experiment["spec"]["maxTrialCount"])
        return True

    def _start_suggestion(self, experiment):
        name = experiment["metadata"]["name"]
        suggestion = _child(experiment, "Suggestion", name, {})
        self.namespace.api.call("POST", self.namespace.path("suggestions"), suggestion)
        if fault := self.suggestion_fault or suggestions.fault(experiment["spec"]):
            self._set(suggestion, "Failed", fault)
            self._set(experiment, "Failed", "Suggestion has failed")
            return False
        self._proposals[name] = suggestions.proposals(experiment["spec"])
        return True

    def _create_trial(self, experiment, assignments):
        spec, name = experiment["spec"], f"{experiment['metadata']['name']}-{os.urandom(4).hex()}"
        template = spec["trialTemplate"]
        values = {each["name"]: each["value"] for each in assignments} | {"${trialSpec.Name}": name}
        text = json.dumps(template["trialSpec"])
        for each in template["trialParameters"]:  # unescaped
            text = text.replace(f"${{trialParameters.{each['name']}}}", values[each["reference"]])
        kept = ("primaryContainerName", "primaryPodLabels", "successCondition", "failureCondition")
        trial = {key: template[key] for key in kept if key in template} | {
            "objective": spec["objective"],
            "parameterAssignments": assignments,
            "runSpec": json.loads(text),
            "retainRun": template.get("retain", False),
            "metricsCollector": spec["metricsCollectorSpec"],
        }
        self.namespace.create("trials", _child(experiment, "Trial", name, trial))

    def _reconcile_trial(self, trial):
        spec, name = trial["spec"], trial["metadata"]["name"]
        jobs = f"{spec['runSpec']['kind'].lower()}s"
        if any(holds(trial, kind) for kind in _ENDINGS):
            if not spec["retainRun"]:
                self.namespace.delete(f"{jobs}/{name}")
            return
        job = self.namespace.api.call("GET", self.namespace.path(f"{jobs}/{name}")).json()
        if job["kind"] == "Status":  # also if someone has deleted it
            metadata = _child(trial, "Job", name, {})["metadata"]
            self.namespace.create(jobs, spec["runSpec"] | {"metadata": metadata | {"labels": {}}})
            self._set(trial, "Running", "TrialRunning")
        elif failed := _meets(job, spec["failureCondition"]):
            self._set(trial, "Failed", f"TrialFailed. Job reason: {failed['reason']}")
        elif _meets(job, spec["successCondition"]):
            logged = {metric: values for metric, values in self.metrics[name].items() if values}
            metrics = [
                {
                    "name": metric,
                    "min": min(v, key=float),
                    "max": max(v, key=float),
                    "latest": v[-1],
                }
                for metric, v in logged.items()
            ]
            kind = (
                "Succeeded"
                if spec["objective"]["objectiveMetricName"] in logged
                else "MetricsUnavailable"
            )
            self._set(trial, kind, f"Trial{kind}", observation={"metrics": metrics})

    def _set(self, thing, kind, reason, **status):
        condition = {"type": kind, "status": "True", "reason": reason, "message": reason}
        what = f"{thing['kind'].lower()}s/{thing['metadata']['name']}/status"
        self.namespace.patch(what, {"status": {"conditions": [condition], **status}})


def _meets(job, expression):
    kind = re.fullmatch(
        r'status\.conditions\.#\(type=="(\w+)"\)#\|#\(status=="True"\)#', expression
    )[1]
    return holds(job, kind)


def _child(parent, kind, name, spec):
    above = parent["metadata"]
    owner = {
        "apiVersion": parent["apiVersion"],
        "kind": parent["kind"],
        "name": above["name"],
        "uid": above["uid"],
    }
    labels = {"katib.kubeflow.org/experiment": above["name"]} | above["labels"]
    metadata = {"name": name, "labels": labels, "ownerReferences": [owner | {"controller": True}]}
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
