"""What a trial's pod has besides its command, as the `kubeflow` section."""

from typing import Any

from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.fields import Field
from stepwell.spec.kubeflow import CONTAINER, QUEUE_LABEL

_TEMPLATE = ("kubeflow", "pod_template", "spec")
_POD_KEYS = {
    "nodeSelector": "node_selector",
    "tolerations": "tolerations",
    "affinity": "affinity",
    "priorityClassName": "priority_class",
    "schedulerName": "scheduler",
    "runtimeClassName": "runtime_class",
    "serviceAccountName": "service_account",
}
NO_PLACEHOLDER = "holds ${trialParameters…}. Stepwell can vary only the command, args and env."
ONLY_THERE = "takes effect only on Kubeflow."


def convert_pod(pod: Field, container: Field, draft: Draft) -> None:
    convert_metadata(pod["metadata"], draft)
    spec = pod["spec"]
    for theirs, ours in _POD_KEYS.items():
        draft.offer(("kubeflow", ours), spec[theirs].raw, spec[theirs])
    if draft.get("kubeflow.service_account"):
        draft.note(spec["serviceAccountName"], "now runs the pipeline too, so it needs its rights.")
    for secret in spec["imagePullSecrets"].elements():
        draft.append("kubeflow.pull_secrets", secret["name"].text(), secret)
    for context in (spec["securityContext"], container["securityContext"]):
        draft.offer("kubeflow.run_as_user", context["runAsUser"].raw, context["runAsUser"])
    if spec["restartPolicy"].raw == "Never":
        spec["restartPolicy"].take()
    if policy := container["imagePullPolicy"]:
        container_template(policy, draft)["imagePullPolicy"] = policy.text()
    for other in spec["containers"].elements():
        if other is not container:
            draft.leave(other, "A training's pod has one container.")
    _convert_sources(container["envFrom"], draft)
    _convert_volumes(spec, container, draft)


def convert_metadata(metadata: Field, draft: Draft) -> None:
    for kind in ("labels", "annotations"):
        for name, value in metadata[kind].entries().items():
            key = ("kubeflow", "queue") if name == QUEUE_LABEL else ("kubeflow", kind, name)
            draft.offer(key, value.raw, value)


def as_it_is(field: Field) -> Any:
    """For the pod's template, which is the same for all trials."""
    if "${trial" in str(field.raw):
        raise field.mistake(NO_PLACEHOLDER)
    return field.take()


def _convert_sources(sources: Field, draft: Draft) -> None:
    for source in sources.elements():
        if source["secretRef"] and not source["prefix"]:
            draft.append("kubeflow.env_secrets", source["secretRef"]["name"].text(), source)
        else:
            add_to_container("envFrom", as_it_is(source), source, draft)
    if sources:
        draft.note(sources, f"{ONLY_THERE} Elsewhere, export the variables.")


def _convert_volumes(spec: Field, container: Field, draft: Draft) -> None:
    volumes = {str(each["name"].raw): each for each in spec["volumes"].elements()}
    first = spec["initContainers"].elements()
    shared = {each["name"].text() for other in first for each in other["volumeMounts"].elements()}
    for place in container["volumeMounts"].elements():
        if (volume := volumes.get(name := place["name"].text())) is None:
            raise place.mistake(f"the pod has no volume named {name}.")
        path, claim = place["mountPath"].text(), volume["persistentVolumeClaim"]
        volume["name"].take()
        if path == "/dev/shm":  # which every training has
            volume["emptyDir"]["medium"].take()
            size = volume["emptyDir"]["sizeLimit"]
            draft.offer("kubeflow.shm", size.raw, size)
            continue
        is_plain = len(place.raw) == 2 and claim.names() == ["claimName"] and name not in shared
        if is_plain and not draft.get(key := ("kubeflow", "volumes", claim["claimName"].text())):
            draft.set(key, path, place)
        else:
            mount(as_it_is(place), as_it_is(volume), place, draft)
        draft.note(place, f"{ONLY_THERE} Elsewhere, {path} is the machine's own.")
    for name in sorted(shared & volumes.keys()):
        _add_volume(as_it_is(volumes[name]), volumes[name], draft)
    for each in first:
        draft.append((*_TEMPLATE, "initContainers"), as_it_is(each), each)
        draft.note(each, ONLY_THERE)


def mount(place: dict[str, Any], volume: dict[str, Any], origin: Field, draft: Draft) -> None:
    _add_volume(volume, origin, draft)
    add_to_container("volumeMounts", {"name": volume["name"], **place}, origin, draft)


def _add_volume(volume: dict[str, Any], origin: Field, draft: Draft) -> None:
    if volume not in (draft.get((*_TEMPLATE, "volumes")) or []):
        draft.append((*_TEMPLATE, "volumes"), volume, origin)


def add_to_container(key: str, entry: Any, origin: Field, draft: Draft) -> None:
    container_template(origin, draft).setdefault(key, []).append(entry)


def container_template(origin: Field, draft: Draft) -> dict[str, Any]:
    """The training's container in kubeflow.pod_template, to be filled in."""
    if not draft.get(key := (*_TEMPLATE, "containers")):
        draft.set(key, [{"name": CONTAINER}], origin)
    container: dict[str, Any] = draft.get(key)[0]
    return container
