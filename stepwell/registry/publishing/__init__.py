"""Publishing versions to other registries. The store is the source of truth, so retry freely."""

from importlib.util import find_spec

from stepwell.errors import InputError, StepwellError
from stepwell.registry.publishing.entries import Registry, RegistryError
from stepwell.registry.versions import Versions
from stepwell.spec.schema import Publish
from stepwell.storage import retry
from stepwell.storage.advice import command_for
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.model import Publication, VersionRecord, publications_prefix

_TITLES = {"kubeflow": "the Model Registry", "mlflow": "MLflow"}


def require_extras(settings: Publish) -> None:
    if settings.mlflow and not find_spec("mlflow"):
        raise InputError(
            "Publishing to MLflow needs Stepwell's mlflow extra. "
            "Run `pip install '.[mlflow]'` in Stepwell's clone, or build the image with it."
        )


def save_destinations(versions: Versions, settings: Publish) -> list[Publication]:
    """Save the addresses before the first attempt, so that a retry does not need them again."""
    named = settings.model_dump(exclude_none=True).items()
    destinations = [Publication.model_validate({"registry": k, "address": v}) for k, v in named]
    for destination in destinations:
        key = f"{publications_prefix(versions.name)}/{destination.registry}.json"
        versions.store.write(key, destination.encode())
    return destinations


def saved_destinations(versions: Versions) -> list[Publication]:
    store, prefix = versions.store, publications_prefix(versions.name)
    return [Publication.read(store, f"{prefix}/{name}") for name in store.children(prefix)]


def publish(versions: Versions, version: VersionRecord, destination: Publication) -> Finding:
    """List the version there, and mark the champion. A failure is a warning."""
    where = f"{_TITLES[destination.registry]} at {destination.address}"
    try:
        registry = _open(versions, destination)
        retry.with_retries(
            lambda: _sync(registry, versions, version),
            lambda error: isinstance(error, RegistryError) and error.retryable,
        )
    except StepwellError as error:
        again = command_for(versions.store, "publish", version.reference)
        return warning(
            "not-published",
            f"{version.reference} is safe in the store, but {where} is not up to date: "
            f"{str(error).rstrip('.')}. To try again: {again}",
        )
    return note("published", f"{version.reference} is listed in {where}.")


def _open(versions: Versions, destination: Publication) -> Registry:
    if destination.registry == "kubeflow":
        from stepwell.registry.publishing.model_registry import ModelRegistry

        return ModelRegistry(destination.address, versions.store)
    require_extras(Publish(mlflow=destination.address))
    from stepwell.registry.publishing.mlflow_registry import MlflowRegistry

    return MlflowRegistry(destination.address, versions.store)


def _sync(registry: Registry, versions: Versions, version: VersionRecord) -> None:
    """Check again after marking, in case another process has promoted a version meanwhile."""
    registry.add(version)
    marked = None
    while (champion := versions.champion()) != marked and champion:
        registry.mark_champion(versions.get(marked := champion))
