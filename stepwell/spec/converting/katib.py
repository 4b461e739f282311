"""A Katib Experiment as a spec."""

from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.fields import Field
from stepwell.spec.converting.katib_command import convert_command
from stepwell.spec.converting.katib_jobs import convert_job, find_job
from stepwell.spec.converting.katib_metrics import convert_objective
from stepwell.spec.converting.katib_pods import NO_PLACEHOLDER
from stepwell.spec.converting.katib_search import convert_search
from stepwell.text import listing

_VERSION = "kubeflow.org/v1beta1"


def is_manifest(keys: object) -> bool:
    if not isinstance(keys, dict) or keys.get("kind") == "sweep":
        return False
    named = [key for key in ("apiVersion", "kind") if isinstance(keys.get(key), str)]
    return len(named) + ("spec" in keys) >= 2


def convert_manifests(documents: list[Field], draft: Draft) -> None:
    objects = [each for document in documents for each in _objects_in(document)]
    experiment = _the_experiment(objects, documents[0])
    metadata, spec = experiment["metadata"], experiment["spec"].required()
    if metadata["name"]:
        draft.set_name(metadata["name"])
    draft.offer("kubeflow.namespace", metadata["namespace"].raw, metadata["namespace"])
    convert_objective(spec["objective"].required(), draft)
    convert_search(spec, draft)
    job = find_job(spec["trialTemplate"].required(), objects)
    container = convert_job(job, spec["trialTemplate"], draft)
    convert_command(experiment, job, container, draft)
    _require_no_placeholder(job)
    for each in (experiment, job):
        draft.leave_unread(each)
    for each in objects:
        if each is not experiment and not each["data"].is_touched():
            draft.leave(each["kind"], f"Stepwell does not create the {_described(each)}.")


def _objects_in(document: Field) -> list[Field]:
    """kubectl prints several as a List."""
    is_list = str(document["kind"].raw).endswith("List")
    return document["items"].elements() if is_list else [document]


def _described(manifest: Field) -> str:
    return f"{manifest['kind'].raw} {manifest['metadata']['name'].raw or ''}".strip()


def _the_experiment(objects: list[Field], file: Field) -> Field:
    experiments = [each for each in objects if each["kind"].text() == "Experiment"]
    if not experiments:
        holds = f", only {listing(map(_described, objects))}" if objects else ""
        raise file.mistake(f"there is no Katib Experiment in it{holds}.")
    if len(experiments) > 1:
        raise file.mistake(
            f"it holds {listing(map(_described, experiments))}, and a run is one search. Give "
            "each a file of its own."
        )
    [experiment] = experiments
    if (version := experiment["apiVersion"].text()) != _VERSION:
        raise experiment["apiVersion"].mistake(f"Stepwell reads {_VERSION}, not {version}.")
    return experiment


def _require_no_placeholder(job: Field) -> None:
    """All trials would be alike in what the Experiment meant to vary."""
    for each, _ in job.unread():
        if "${trialParameters." in str(each.raw) and each.path[-1] not in ("name", "namespace"):
            raise each.mistake(NO_PLACEHOLDER)
