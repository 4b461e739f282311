"""Katib 0.19's admission rules and its change to trials' pods, called by the real API server."""

import base64
import json
import re
import ssl
import subprocess
from contextlib import contextmanager

from rig.kubernetes import KATIB, LABEL
from rig.servers import serving, until
from rig.suggestions import SETTINGS
from support import need

_COUNTS = ("maxTrialCount", "parallelTrialCount", "maxFailedTrialCount")


def holds(thing, kind):
    conditions = thing.get("status", {}).get("conditions", [])
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, "True")), None)


def job_of(pod):
    """Katib follows the owners instead, up to the one that a Trial owns."""
    names = ("jobset.sigs.k8s.io/jobset-name", "training.kubeflow.org/job-name", "job-name")
    return next(filter(None, map(pod["metadata"].get("labels", {}).get, names)), None)


def objections(new, old=None):
    spec, name = new["spec"], new["metadata"]["name"]
    most, parallel = spec["maxTrialCount"], spec.get("parallelTrialCount", 3)
    objective = spec["objective"]
    rules = {
        "name": re.match("[a-z]", name) and len(name) <= 40,
        "counts": 0 < parallel <= most and 0 <= spec.get("maxFailedTrialCount", 0) <= most,
        "objective": objective["type"] in ("minimize", "maximize")
        and objective["objectiveMetricName"] not in ("", *objective["additionalMetricNames"]),
        "algorithm": spec["algorithm"]["algorithmName"] in SETTINGS,
        "resumePolicy": spec.get("resumePolicy", "Never") in ("Never", "LongRunning", "FromVolume"),
        "parameters": spec["parameters"] and all(map(_is_parameter, spec["parameters"])),
        "trialTemplate": _is_template(spec["trialTemplate"], spec["parameters"]),
        "metricsCollectorSpec": spec["metricsCollectorSpec"] == {"collector": {"kind": "Push"}},
    }
    if old and old["spec"] != spec:
        fixed = [
            {k: v for k, v in each.items() if k not in _COUNTS} for each in (spec, old["spec"])
        ]
        too_few = (
            f"spec.maxTrialCount: Invalid value: {most}: must be greater than status.trials count"
        )
        restartable = holds(old, "Succeeded") and spec["resumePolicy"] != "Never"
        rules |= {
            "only the counts are editable": fixed[0] == fixed[1],
            "restart": restartable or not (holds(old, "Succeeded") or holds(old, "Failed")),
            too_few: most > old.get("status", {}).get("trials", 0),
        }
    return [rule for rule, kept in rules.items() if not kept]


def _is_parameter(parameter):
    space = parameter["feasibleSpace"]
    if parameter["parameterType"] in ("categorical", "discrete"):
        return set(space) == {"list"} and all(isinstance(each, str) for each in space["list"])
    return (
        parameter["parameterType"] in ("int", "double")
        and {"min", "max"} <= set(space) <= {"min", "max", "step", "distribution"}
        and all(isinstance(each, str) for each in space.values())
        and space.get("distribution", "uniform") in ("uniform", "logUniform")
    )


def _is_template(template, parameters):
    names, references = (
        [p[key] for p in template["trialParameters"]] for key in ("name", "reference")
    )
    job = template["trialSpec"]
    used = set(re.findall(r"\$\{trialParameters\.(.+?)\}", json.dumps(job)))
    return (
        all(
            template.get(key)
            for key in ("primaryContainerName", "successCondition", "failureCondition")
        )
        and len(set(names)) == len(set(references)) == len(names)
        and used == set(names)
        and set(references) - {"${trialSpec.Name}"} <= {each["name"] for each in parameters}
        and {"apiVersion", "kind"} <= set(job)
        and not {"name", "namespace"} & set(job.get("metadata", {}))
    )


def survives(given, typed):
    """Katib refuses a template that Kubernetes's types change, except in its resources."""
    if isinstance(given, dict):
        kept = (key for key in given if key not in ("requests", "limits"))
        return all(key in typed and survives(given[key], typed[key]) for key in kept)
    return all(map(survives, given, typed)) if isinstance(given, list) else given == typed


def _review(api, request):
    thing, namespace = request["object"], request["namespace"]
    if thing["kind"] == "Experiment":
        found = objections(thing, request.get("oldObject"))
        if (
            api.must("GET", f"/api/v1/namespaces/{namespace}")["metadata"]["labels"].get(LABEL)
            != "enabled"
        ):
            found.append(f"the namespace lacks the label {LABEL}")
        job = thing["spec"]["trialTemplate"]["trialSpec"]
        if job["kind"] == "Job":  # it checks no other kind
            named = job | {"metadata": job.get("metadata", {}) | {"name": "template"}}
            typed = api.call("POST", "/apis/batch/v1/namespaces/default/jobs", named, dryRun="All")
            if not (typed.ok and survives(job, typed.json())):
                found.append("unable to convert the trialSpec to a Job")
        return {"allowed": not found, "status": {"code": 400, "message": f"invalid: {found}"}}
    trial = api.call("GET", f"{KATIB}/namespaces/{namespace}/trials/{job_of(thing)}")
    if not trial.ok:
        return {"allowed": True}
    spec, name = trial.json()["spec"], trial.json()["metadata"]["name"]
    assert spec["metricsCollector"]["collector"]["kind"] == "Push", "no other has a stand-in"
    [primary] = (
        c for c in thing["spec"]["containers"] if c["name"] == spec["primaryContainerName"]
    )
    primary.setdefault("env", []).append({"name": "KATIB_TRIAL_NAME", "value": name})
    thing["metadata"]["labels"] |= trial.json()["metadata"]["labels"]
    patch = [
        {"op": "replace", "path": f"/{key}", "value": thing[key]} for key in ("metadata", "spec")
    ]
    encoded = base64.b64encode(json.dumps(patch).encode()).decode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": encoded}


@contextmanager
def webhooks(api):
    key, certificate, called = api.folder / "hook.key", api.folder / "hook.crt", []
    subject = ["-subj", "/CN=katib", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [need("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    def respond(_, body):
        review = json.loads(body)
        request = review.pop("request")
        called.append(request["uid"])
        review["response"] = {"uid": request["uid"], **_review(api, request)}
        return 200, {"Content-Type": "application/json"}, json.dumps(review).encode()

    with serving(respond, tls) as url:
        reach = {"url": url, "caBundle": base64.b64encode(certificate.read_bytes()).decode()}
        for kind, group, resource, operations in (
            ("validating", "kubeflow.org", "experiments", ["CREATE", "UPDATE"]),
            ("mutating", "", "pods", ["CREATE"]),
        ):
            rule = {"apiGroups": [group], "apiVersions": ["*"], "resources": [resource]}
            hook = {"name": "stand-in.katib.test", "clientConfig": reach, "sideEffects": "None"}
            hook |= {
                "admissionReviewVersions": ["v1"],
                "rules": [rule | {"operations": operations}],
            }
            path = f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
            api.must("POST", path, {"metadata": {"name": "katib"}, "webhooks": [hook]})
        api.must(
            "POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}}
        )
        probe = {
            "metadata": {"name": "probe"},
            "spec": {"containers": [{"name": "c", "image": "i"}]},
        }
        until(
            lambda: (
                api.call("POST", "/api/v1/namespaces/default/pods", probe, dryRun="All") and called
            )
        )
        yield
