"""How each task's pod is set up. None trains on a cluster, so none asks for a GPU."""

from typing import Any

from kfp import kubernetes

from stepwell.engines.kubeflow.task_resources import does_own_work, task_resources
from stepwell.errors import InputError
from stepwell.spec import Kubeflow, Spec, in_seconds
from stepwell.spec.values import kubernetes_size
from stepwell.storage.access import ENDPOINT_VARIABLE, SECRETS_FOLDER

_RETRIES = 3
# Argo counts a retry policy's "maximum backoff" from the first try, and then ends the retries and
# kills their pods. KFP's default is an hour, which is also the most that kfp 2.13 lets through.
_RETRY_WINDOW_SECONDS = 365 * 86400


def set_up(task: Any, name: str, spec: Spec) -> Any:
    settings = spec.kubeflow
    task.set_display_name(name).set_container_image(settings.image_for(gpus=0))
    # KFP's cache would miss new data at the same address. Shards are reused by content.
    task.set_caching_options(False)
    # A verdict is kept in the store, so a retry can repeat a gate's stop but not overturn it.
    task.set_retry(_RETRIES, backoff_duration="1s", backoff_factor=1)
    requests, limits = task_resources(name, spec).values()
    task.set_cpu_request(requests["cpu"]).set_memory_request(requests["memory"])
    task.set_cpu_limit(limits["cpu"]).set_memory_limit(limits["memory"])
    # Also for a pod whose image, Secret or claim never comes, and that would hold up a schedule.
    waiting = "1h" if name == "finish" else "30d"
    limit = settings.task_timeout if does_own_work(name, spec) else waiting
    kubernetes.set_timeout(task, in_seconds(limit))
    if settings.endpoint:
        task.set_env_variable(ENDPOINT_VARIABLE, settings.endpoint)
    # A champion of another image size is scored on pictures that are read anew.
    reads_anew = name == "evaluate" and spec.data.holds == "images"
    reads_source = name.partition("-")[0] in ("read", "preprocess") or reads_anew
    secrets = {"store": settings.secret, "source": reads_source and spec.data.secret}
    if name == "register":  # for the sign-in to a registry
        secrets |= {f"env-{place}": each for place, each in enumerate(settings.env_secrets)}
    for role in filter(secrets.get, secrets):
        kubernetes.use_secret_as_volume(task, secrets[role], f"{SECRETS_FOLDER}/{role}")
    for claim, path in settings.volumes.items():
        kubernetes.mount_pvc(task, claim, path)
    if settings.shm:
        kubernetes.empty_dir_mount(task, "shm", "/dev/shm", "Memory", kubernetes_size(settings.shm))
    _place(task, settings)
    return task


def _place(task: Any, settings: Kubeflow) -> None:
    if settings.pull_secrets:
        kubernetes.set_image_pull_secrets(task, settings.pull_secrets)
    for key, value in settings.labels.items():
        kubernetes.add_pod_label(task, key, value)
    for key, value in settings.annotations.items():
        kubernetes.add_pod_annotation(task, key, value)
    for key, value in settings.tasks.node_selector.items():
        kubernetes.add_node_selector(task, key, value)
    for toleration in settings.tasks.tolerations:
        kubernetes.add_toleration(task, **toleration.model_dump())
    if settings.tasks.run_as_non_root:  # not by default, since KFP before 2.16 refuses the field
        if not hasattr(kubernetes, "set_security_context"):
            raise InputError("kubeflow.tasks.run_as_non_root needs kfp-kubernetes 2.16 or later.")
        kubernetes.set_security_context(task, run_as_non_root=True)


def widen_retry_windows(pipeline_spec: Any) -> None:
    for component in (pipeline_spec.root, *pipeline_spec.components.values()):
        for task in component.dag.tasks.values():
            if task.HasField("retry_policy"):
                task.retry_policy.backoff_max_duration.seconds = _RETRY_WINDOW_SECONDS
