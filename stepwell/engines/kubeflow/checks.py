"""The checks of a cluster. Each failure says how to mend it."""

from collections.abc import Callable, Iterator
from functools import partial

from stepwell.engines.checks import Check, Outcome, check_project, checked
from stepwell.engines.kubeflow import admission
from stepwell.engines.kubeflow.client import PipelineClient
from stepwell.engines.kubeflow.katib import cluster as kinds
from stepwell.engines.kubeflow.katib.cluster import RBAC_CURE, RIGHTS, Cluster, ForbiddenError, Kind
from stepwell.engines.kubeflow.katib.controllers import TrainJob, controller_for
from stepwell.engines.kubeflow.katib.pods import image_of
from stepwell.engines.kubeflow.services import service_at
from stepwell.engines.kubeflow.staging import require_registry_image, require_shared_store
from stepwell.errors import InputError, StepwellError
from stepwell.spec import Spec
from stepwell.spec.paths import is_url
from stepwell.storage import Access
from stepwell.storage.access import holds_keys, names_endpoint

_LABEL = "katib.kubeflow.org/metrics-collector-injection"
_ACCOUNTS = Kind("", "v1", "serviceaccounts")
_SECRETS = Kind("", "v1", "secrets")
_CLAIMS = Kind("", "v1", "persistentvolumeclaims")
_USUAL_ACCOUNTS = ("default-editor", "pipeline-runner")  # KFP's, with many users and with one
_WITHOUT_SERVICE: dict[str, Outcome] = {
    "endpoint": ("failed", "pods would not reach the store. Kubeflow's own needs no address."),
    "katib_db": ("warning", "Katib's UI would show no metrics."),
}


def check_kubeflow(spec: Spec) -> Iterator[Check]:
    train = spec.train.model_copy(update={"code": None}) if spec.kubeflow.code else spec.train
    yield from check_project(spec.model_copy(update={"train": train}), spec.kubeflow.mount_of)
    yield checked("pipelines", partial(_pipelines, spec))
    yield checked("image", partial(_image, spec))
    try:
        cluster = Cluster.connect(spec.kubeflow.find_namespace())
        cluster.request("GET", kinds.PODS.api)
    except StepwellError as error:
        yield Check(check="cluster", result="failed", message=str(error))
        return
    yield Check(check="cluster", result="ok", message=f"Signed in, for {cluster.namespace}.")
    tests = {
        "katib": _katib,
        **({"nodes": _nodes} if spec.train.resources.nodes > 1 else {}),
        "namespace": _namespace,
        "rbac": _rights,
        "secret": _secrets,
        "volumes": _volumes,
        "services": _services,
        **({"queue": admission.queue} if spec.kubeflow.queue else {}),
        "admission": admission.trainings,
        "tasks": admission.tasks,
        "quota": admission.quota,
        "placement": admission.placement,
    }
    for name, test in tests.items():
        yield checked(name, partial(_unless_forbidden, test, spec, cluster))


def _unless_forbidden(
    test: Callable[[Spec, Cluster], Outcome], spec: Spec, cluster: Cluster
) -> Outcome:
    try:
        return test(spec, cluster)
    except ForbiddenError:
        return "skipped", "You lack the right to look. An administrator can run this check."


def _pipelines(spec: Spec) -> Outcome:
    client = PipelineClient(spec)
    server, _ = client.server, client.pipeline_id()
    if server.namespace != "kubeflow" and not server.call("get_kfp_healthz").multi_user:
        return "warning", (
            "This KFP has a single user, and runs everything in its own namespace, usually "
            "kubeflow. Name that one in kubeflow.namespace."
        )
    return "ok", f"Signed in to {server.host}, for {server.namespace}."


def _image(spec: Spec) -> Outcome:
    if spec.kubeflow.image is None:
        return "failed", "Build and push an image, and name it in kubeflow.image."
    require_registry_image(spec)
    if spec.train.resources.gpu and not (spec.train.image or spec.kubeflow.gpu_image):
        return "warning", (
            f"Trials ask for a GPU, so {spec.kubeflow.image} must have CUDA's torch. "
            "If it has not, name an image that has in kubeflow.gpu_image."
        )
    return "ok", f"{image_of(spec, spec.train.resources)} is named. It is not pulled."


def _katib(spec: Spec, cluster: Cluster) -> Outcome:
    katibs = (kind for kind in RIGHTS if kind.api == kinds.EXPERIMENTS.api)
    if missing := sorted(kind.plural for kind in katibs if not cluster.serves(kind)):
        return "failed", f"There are no CRDs for {', '.join(missing)}. Install Katib 0.18 or later."
    return "ok", "Katib's CRDs are installed."


def _nodes(spec: Spec, cluster: Cluster) -> Outcome:
    controller = controller_for(spec, cluster)
    needs = f" That needs Katib 0.19 and the runtime {spec.kubeflow.runtime}."
    return "ok", f"Each training is a {controller.NAME}.{needs * isinstance(controller, TrainJob)}"


def _namespace(spec: Spec, cluster: Cluster) -> Outcome:
    name = cluster.namespace
    found = cluster.request("GET", f"{kinds.PODS.api}/namespaces/{name}", unless=404)
    if found is None:
        return "failed", f"There is no namespace {name}. Name your own in kubeflow.namespace."
    if found["metadata"]["labels"].get(_LABEL) != "enabled":
        cure = f"kubectl label namespace {name} {_LABEL}=enabled --overwrite"
        return "failed", f"Katib refuses a namespace without its label. Run: {cure}"
    return "ok", f"{name} has Katib's label."


def _rights(spec: Spec, cluster: Cluster) -> Outcome:
    candidates = [named] if (named := spec.kubeflow.service_account) else _USUAL_ACCOUNTS
    account = next((name for name in candidates if cluster.get(_ACCOUNTS, name)), None)
    if account is None:
        return "failed", (
            f"There is no service account {' or '.join(candidates)}. Apply deploy/rbac.yaml, and "
            "name its account in kubeflow.service_account."
        )
    try:
        require_rights(spec, cluster, who := account, account)
    except ForbiddenError:
        require_rights(spec, cluster, who := f"Your own account (not asked: {account})")
    return "ok", f"{who} has the rights that a run needs."


def require_rights(spec: Spec, cluster: Cluster, who: str, account: str | None = None) -> None:
    controller = controller_for(spec, cluster)
    used = (controller.KIND, *controller.ALSO_NEEDS)
    if missing := ", ".join(cluster.missing_rights(used, account)):
        raise InputError(f"{who} may not {missing} in {cluster.namespace}. {RBAC_CURE}")


def _secrets(spec: Spec, cluster: Cluster) -> Outcome:
    settings = spec.kubeflow
    with_keys = [name for name in (settings.secret, spec.data.secret) if name]
    found: dict[str, set[str]] = {}
    for name in [*with_keys, *settings.pull_secrets, *settings.env_secrets]:
        if (secret := cluster.get(_SECRETS, name)) is None:
            return "failed", f"There is no Secret {name}. {_how_to_make(name, spec, cluster)}"
        found[name] = set(secret.get("data") or {})
        if name in with_keys and not holds_keys(found[name]):
            return "failed", (
                f"The Secret {name} needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                "accesskey and secretkey, or key.json."
            )
    has_endpoint = settings.endpoint or names_endpoint(found.get(settings.secret or "", set()))
    if spec.store.startswith("s3://") and Access.to_store().endpoint and not has_endpoint:
        return "failed", (
            "Pods would look for the store on AWS. Name its address, as they see it, in "
            "kubeflow.endpoint or as the Secret's AWS_ENDPOINT_URL."
        )
    if is_url(spec.store) and not settings.secret:
        return "warning", "Without kubeflow.secret, pods need a workload identity for the store."
    return "ok", f"Found {', '.join(found)}." if found else "None is needed."


def _how_to_make(secret: str, spec: Spec, cluster: Cluster) -> str:
    create = f"Make it: kubectl create secret -n {cluster.namespace}"
    if secret in spec.kubeflow.pull_secrets:
        flags = "--docker-server=HOST --docker-username=USER --docker-password=TOKEN"
        return f"{create} docker-registry {secret} {flags}"
    if secret in spec.kubeflow.env_secrets:
        return f"{create} generic {secret} --from-literal=VARIABLE=VALUE"
    return "deploy/secret.example.yaml, in Stepwell's clone, shows one."


def _volumes(spec: Spec, cluster: Cluster) -> Outcome:
    require_shared_store(spec)
    outcome: Outcome = "ok", f"Found {', '.join(spec.kubeflow.volumes)}."
    for name in spec.kubeflow.volumes:
        if (claim := cluster.get(_CLAIMS, name)) is None:
            return "failed", f"There is no claim {name}. Create it, or correct kubeflow.volumes."
        if not any(mode.endswith("Many") for mode in claim["spec"]["accessModes"]):
            outcome = "warning", f"Only one node at a time can mount {name}. Use ReadWriteMany."
    return outcome if spec.kubeflow.volumes else ("ok", "None is needed.")


def _services(spec: Spec, cluster: Cluster) -> Outcome:
    settings, found = spec.kubeflow, []
    for key, address in (("endpoint", settings.endpoint), ("katib_db", settings.katib_db)):
        if (named := service_at(address)) is None:
            continue
        path = f"{kinds.SERVICES.api}/namespaces/{named.namespace}/services/{named.name}"
        service = cluster.request("GET", path, unless=404) or {"spec": {}}
        if named.port not in (each["port"] for each in service["spec"].get("ports", [])):
            result, effect = _WITHOUT_SERVICE[key]
            return result, f"No Service answers at {address}, so {effect} Correct kubeflow.{key}."
        found.append(address)
    return "ok", f"Found {', '.join(map(str, found))}." if found else "None is named."
