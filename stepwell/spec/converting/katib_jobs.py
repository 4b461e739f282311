"""The object that an Experiment starts for each trial, and the container in it that trains."""

import re

from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.fields import Field, read_documents
from stepwell.spec.converting.katib_pods import convert_metadata, convert_pod
from stepwell.spec.converting.katib_resources import convert_resources

_REPLICAS = {
    "PyTorchJob": "pytorchReplicaSpecs",
    "TFJob": "tfReplicaSpecs",
    "XGBoostJob": "xgbReplicaSpecs",
    "PaddleJob": "paddleReplicaSpecs",
    "JAXJob": "jaxReplicaSpecs",
}
_ONLY_TORCH = "Stepwell starts several pods for a training only as PyTorch does, with torchrun."
_LAUNCHER = re.compile(r"torchrun|torch\.distributed\.\w+|accelerate|deepspeed")


def find_job(template: Field, objects: list[Field]) -> Field:
    if not (source := template["configMap"]):
        return template["trialSpec"].required()
    name, key = source["configMapName"].text(), source["templatePath"].text()
    source["configMapNamespace"].take()
    for each in objects:
        if (each["kind"].raw, each["metadata"]["name"].raw) == ("ConfigMap", name):
            text = each["data"][key].text()
            for job in read_documents(text, f"{template.origin.name}, ConfigMap {name}, {key}"):
                return job
    raise source.mistake(
        f"the command is in the ConfigMap {name}, which this file does not hold. Add that to the "
        "file, after a line of ---, or put its template into trialSpec."
    )


def convert_job(job: Field, template: Field, draft: Draft) -> Field:
    """Returns the container."""
    kind, spec = job["kind"].text(), job["spec"].required()
    job["apiVersion"].take()
    convert_metadata(job["metadata"], draft)
    if kind == "TrainJob":
        return _convert_train_job(spec, template, draft)
    if kind == "Job":
        pod, policy = spec["template"], spec
        for each in (spec["completions"], spec["parallelism"]):
            if each.whole(default=1) > 1:
                raise each.mistake(_ONLY_TORCH)
    elif kind in _REPLICAS:
        pod, policy = _convert_replicas(kind, spec[_REPLICAS[kind]], draft), spec["runPolicy"]
    else:
        raise job["kind"].mistake(
            f"Stepwell cannot run a trial of the kind {kind}. It takes the command from a Job, a "
            "PyTorchJob or a TrainJob."
        )
    if deadline := policy["activeDeadlineSeconds"]:
        draft.offer("train.timeout", f"{deadline.whole(least=1)}s", deadline)
    container = _primary(pod["spec"]["containers"].required(), template["primaryContainerName"])
    _convert_container(container, container["resources"], draft)
    convert_pod(pod, container, draft)
    if kind == "PyTorchJob":
        _convert_processes(spec["nprocPerNode"], container, draft)
    return container


def _primary(containers: Field, name: Field) -> Field:
    wanted = name.text(str(containers.elements()[0]["name"].raw))
    for each in containers.elements():
        if str(each["name"].raw) == wanted:
            each["name"].take()
            return each
    raise name.mistake(f"no container is named {wanted}. There is {', '.join(containers.names())}.")


def _convert_container(container: Field, resources: Field, draft: Draft) -> None:
    if "${trialParameters." in str(container["image"].raw):
        raise container["image"].mistake("cannot vary: all of a run's trials have one image.")
    if container["image"]:
        draft.set("train.image", container["image"].text(), container["image"])
    convert_resources(resources, draft)


def _convert_replicas(kind: str, replicas: Field, draft: Draft) -> Field:
    """Returns the template of the first pod, which stands for all."""
    roles = sorted(replicas.required().entries().items(), key=lambda role: role[0] != "Master")
    counts = [(role, role["replicas"].whole(least=0, default=1)) for _, role in roles]
    if not (running := [role["template"] for role, count in counts if count]):
        raise replicas.mistake("has no replica.")
    if (nodes := sum(count for _, count in counts)) > 1:
        if kind != "PyTorchJob":
            raise replicas.mistake(f"this {kind} has {nodes} pods. {_ONLY_TORCH}")
        draft.set("train.resources.nodes", nodes, replicas)
        draft.set("kubeflow.trainer", kind, replicas)
    first, *others = running
    for other in others:
        if other.raw == first.raw:
            other.take()
        elif _program(other) == _program(first):
            draft.leave(other, f"Every pod is like the {first.path[-2]}.")
        else:
            raise other.mistake(
                f"its image, command, args or env is not that of the {first.path[-2]}, and "
                "Stepwell runs one command on all nodes."
            )
    return first


def _program(pod: Field) -> list[object]:
    keys = ("image", "command", "args", "env", "workingDir")
    return [each[key].raw for each in pod["spec"]["containers"].elements()[:1] for key in keys]


def _convert_train_job(spec: Field, template: Field, draft: Draft) -> Field:
    trainer, runtime = spec["trainer"].required(), spec["runtimeRef"]["name"]
    template["primaryContainerName"].take()
    if spec["initializer"]:
        raise spec["initializer"].mistake(
            "Stepwell runs none, so the script would lack what it downloads. Have the command "
            "download that, and remove the initializer."
        )
    if (nodes := trainer["numNodes"].whole(least=1, default=1)) > 1:
        if re.search(r"mpi|deepspeed|mlx|jax|xgboost", runtime.text()):
            raise runtime.mistake(_ONLY_TORCH)
        draft.set("train.resources.nodes", nodes, trainer["numNodes"])
        draft.set("kubeflow.trainer", "TrainJob", spec)
        draft.offer("kubeflow.runtime", runtime.raw, runtime)
    if not trainer["image"]:
        draft.note(trainer["image"], "is the runtime's, which is unknown here. Set train.image.")
    _convert_container(trainer, trainer["resourcesPerNode"], draft)
    _convert_processes(trainer["numProcPerNode"], trainer, draft)
    return trainer


def _convert_processes(count: Field, container: Field, draft: Draft) -> None:
    """Only a launcher in the command reads it. Without one, each pod has one process."""
    if not _LAUNCHER.search(f"{container['command'].raw} {container['args'].raw}"):
        draft.leave(count, "The command calls no torchrun, so each pod has one process.")
        return
    by_device = count.take() in (None, "auto", "gpu", "cpu")
    processes = draft.get("train.resources.gpu") or 1 if by_device else count.whole(least=1)
    if processes > 1:
        draft.set("train.resources.processes", processes, count)
