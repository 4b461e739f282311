"""The few requests that Stepwell makes of Kubernetes, in one namespace."""

import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple, Self

import urllib3
from kubernetes import client, config

from stepwell.engines.kubeflow.katib.objects import RUN_LABEL, Json
from stepwell.errors import InputError, StepwellError
from stepwell.spec.paths import user_path
from stepwell.storage import retry
from stepwell.storage.runs import job_tag

POD_VARIABLE = "KFP_POD_NAME"
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_AUTHORIZATION = "/apis/authorization.k8s.io/v1"

_LACKS_RIGHT = re.compile(r'User ".*" cannot \w+ |cannot set (an ownerRef|blockOwnerDeletion)')


class Kind(NamedTuple):
    group: str
    version: str
    plural: str

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}".lstrip("/")

    @property
    def api(self) -> str:
        return f"/{'apis' if self.group else 'api'}/{self.api_version}"


EXPERIMENTS = Kind("kubeflow.org", "v1beta1", "experiments")
TRIALS = Kind("kubeflow.org", "v1beta1", "trials")
SUGGESTIONS = Kind("kubeflow.org", "v1beta1", "suggestions")
JOBS = Kind("batch", "v1", "jobs")
DEPLOYMENTS = Kind("apps", "v1", "deployments")
TRAIN_JOBS = Kind("trainer.kubeflow.org", "v1alpha1", "trainjobs")
PYTORCH_JOBS = Kind("kubeflow.org", "v1", "pytorchjobs")
PODS = Kind("", "v1", "pods")
SERVICES = Kind("", "v1", "services")
EVENTS = Kind("", "v1", "events")

# All that a run's tasks may need. deploy/rbac.yaml grants this and no more.
RIGHTS = {
    EXPERIMENTS: ("create", "get", "list", "patch", "delete"),
    TRIALS: ("create", "list"),
    DEPLOYMENTS: ("create", "patch", "delete"),
    SUGGESTIONS: ("get", "delete"),
    JOBS: ("create", "get", "patch", "delete"),
    TRAIN_JOBS: ("create", "get", "patch", "delete"),
    PYTORCH_JOBS: ("create", "get", "patch", "delete"),
    SERVICES: ("create",),
    PODS: ("list",),
    EVENTS: ("list",),
}
# Only several nodes need the first three. Events only explain, and pipeline-runner sees none.
_OPTIONAL = (TRAIN_JOBS, PYTORCH_JOBS, SERVICES, EVENTS)
RBAC_CURE = "Apply this release's deploy/rbac.yaml, and run the pipeline as its service account."


class ForbiddenError(StepwellError):
    """The account lacks a right."""


class Cluster:
    def __init__(self, settings: Any, namespace: str) -> None:
        settings.retries = 0
        self._client = client.ApiClient(settings)
        self.namespace = namespace

    @classmethod
    def connect(cls, namespace: str | None) -> Self:
        """Through the kubeconfig or, without one, as this pod. No address is ever guessed."""
        settings = client.Configuration()
        files = os.environ.get("KUBECONFIG") or "~/.kube/config"
        try:
            if any(user_path(file).is_file() for file in files.split(os.pathsep)):
                config.load_kube_config(files, client_configuration=settings)
                usual = config.list_kube_config_contexts(files)[1]["context"].get("namespace")
            else:
                config.load_incluster_config(client_configuration=settings)
                usual = own_namespace()
        except config.ConfigException as error:
            raise StepwellError(
                f"There is no way into a cluster, through {files} or as a pod: {error} "
                "Set KUBECONFIG, or work in one of Kubeflow's notebooks."
            ) from None
        if not (namespace := namespace or usual):
            raise InputError("Name your namespace in kubeflow.namespace or KUBEFLOW_NAMESPACE.")
        return cls(settings, namespace)

    def get(self, kind: Kind, name: str) -> Json | None:
        return self.request("GET", self._path(kind, name), unless=404)

    def find(self, kind: Kind, **selectors: str) -> list[Json]:
        found = self.request("GET", self._path(kind), query=selectors)
        return list(found["items"]) if found else []

    def of_run(self, kind: Kind, job: str) -> list[Json]:
        """Those of the run whose id in KFP is `job`."""
        return self.find(kind, labelSelector=f"{RUN_LABEL}={job_tag(job)}")

    def create(self, kind: Kind, body: Json, **query: str) -> Json | None:
        """Returns None if it exists already, and leaves it as it is."""
        query["fieldValidation"] = "Strict"  # or a misspelt field would be dropped without a word
        return self.request("POST", self._path(kind), body, query, unless=409)

    def patch(self, kind: Kind, name: str, changes: Json, unless: int | None = None) -> None:
        self.request("PATCH", self._path(kind, name), changes, unless=unless)

    def set_owner(self, kind: Kind, name: str, owner: Json) -> None:
        self.patch(kind, name, {"metadata": {"ownerReferences": [owner]}})

    def delete(self, kind: Kind, name: str) -> None:
        # Without the policy, a Job's pods would be left running.
        query = {"propagationPolicy": "Background"}
        self.request("DELETE", self._path(kind, name), query=query, unless=404)

    def serves(self, kind: Kind) -> bool:
        """This and `schema` are open to every account."""
        served = self.request("GET", kind.api, unless=404) or {"resources": []}
        return any(each["name"] == kind.plural for each in served["resources"])

    def schema(self, kind: Kind, name: str) -> Json:
        described = self.request("GET", f"/openapi/v3{kind.api}") or {}
        schemas = described["components"]["schemas"]
        return dict(next(schemas[key] for key in schemas if key.endswith(f".{name}")))

    def missing_rights(
        self, used: Collection[Kind], service_account: str | None = None
    ) -> list[str]:
        """What the account, or else whoever asks, may not do for a run with such trainings."""
        return [
            f"{verb} {kind.plural}"
            for kind, verbs in RIGHTS.items()
            if kind in used or kind not in _OPTIONAL
            for verb in verbs
            if not self._allows(verb, kind, service_account)
        ]

    def _allows(self, verb: str, kind: Kind, service_account: str | None) -> bool:
        namespace = self.namespace
        act = {"namespace": namespace, "verb": verb, "group": kind.group, "resource": kind.plural}
        question: Json = {"resourceAttributes": act}
        path = f"{_AUTHORIZATION}/selfsubjectaccessreviews"
        if service_account:
            path = f"{_AUTHORIZATION}/namespaces/{namespace}/localsubjectaccessreviews"
            question["user"] = f"system:serviceaccount:{namespace}:{service_account}"
            question["groups"] = ["system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
        answer = self.request("POST", path, {"spec": question})
        return bool(answer and answer["status"]["allowed"])

    def _path(self, kind: Kind, name: str = "") -> str:
        return f"{kind.api}/namespaces/{self.namespace}/{kind.plural}/{name}".rstrip("/")

    def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: dict[str, str] | None = None,
        unless: int | None = None,
    ) -> Json | None:
        """The answer, or None if it has the status `unless`."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"

        def send() -> Json:
            response = self._client.call_api(
                path,
                method,
                query_params=list((query or {}).items()),
                header_params={"Content-Type": kind, "Accept": "application/json"},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _return_http_data_only=True,
                _request_timeout=retry.timeout(),
            )
            return dict(json.loads(response.data))

        try:
            return retry.with_retries(send, _is_transient, "Kubernetes")
        except client.ApiException as error:
            if error.status == unless:
                return None
            raise _refusal(method, path, error) from error
        except urllib3.exceptions.HTTPError as error:
            host, reason = self._client.configuration.host, getattr(error, "reason", error)
            raise StepwellError(
                f"Kubernetes at {host} does not answer ({type(reason).__name__}). "
                f"{retry.timeout_message()}"
            ) from error


def own_namespace() -> str | None:
    """That of the pod in which this runs."""
    return _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.is_file() else None


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, client.ApiException):
        return retry.is_transient_status(error.status)
    return isinstance(error, urllib3.exceptions.HTTPError)


def _refusal(method: str, path: str, error: Any) -> StepwellError:
    try:
        said = str(json.loads(error.body)["message"])
    except (ValueError, KeyError, TypeError):
        said = str(error.reason)
    message = f"Kubernetes refused {method} {path}: {said.rstrip('.')}."
    if error.status == 403 and _LACKS_RIGHT.search(said):
        return ForbiddenError(f"{message} {RBAC_CURE}")
    no_katib = error.status == 404 and path.startswith(EXPERIMENTS.api)
    return StepwellError(f"{message} Is Katib installed?" if no_katib else message)
