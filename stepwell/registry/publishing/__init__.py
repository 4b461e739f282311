"""Listing versions in other registries. The store stays the truth, so all here can be repeated."""

from importlib.util import find_spec

from stepwell.errors import InputError, StepwellError
from stepwell.registry.publishing.entries import Registry, RegistryError
from stepwell.registry.versions import Versions
from stepwell.spec.schema import Publish
from stepwell.storage import retry
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.publication import Publication, publications_prefix

_TITLES = {"kubeflow": "the Model Registry", "mlflow": "MLflow"}


def require_extras(settings: Publish) -> None:
    if settings.mlflow and not find_spec("mlflow"):
        raise InputError(
            "Publishing to MLflow needs Stepwell's mlflow extra. "
            "Run `pip install '.[mlflow]'` in Stepwell's clone, or build the image with it."
        )


def save_destinations(versions: Versions, settings: Publish) -> list[Publication]:
    """Before the first try, so that a later one needs no address."""
    named = settings.model_dump(exclude_none=True).items()
    places = [Publication.model_validate({"registry": k, "address": v}) for k, v in named]
    for place in places:
        key = f"{publications_prefix(versions.name)}/{place.registry}.json"
        versions.store.write(key, place.encode())
    return places


def saved_destinations(versions: Versions) -> list[Publication]:
    store, prefix = versions.store, publications_prefix(versions.name)
    return [Publication.read(store, f"{prefix}/{name}") for name in store.children(prefix)]


def publish(versions: Versions, version: VersionRecord, place: Publication) -> Finding:
    """List the version there, and mark the champion. A failure is a warning."""
    where = f"{_TITLES[place.registry]} at {place.address}"
    try:
        registry = _open(versions, place)
        retry.persist(
            lambda: _bring_up_to_date(registry, versions, version),
            lambda error: isinstance(error, RegistryError) and error.may_pass,
        )
    except StepwellError as error:
        return warning(
            "not-published",
            f"{version.reference} is safe in the store, but {where} is not up to date: "
            f"{str(error).rstrip('.')}. To try again: stepwell publish {version.reference}",
        )
    return note("published", f"{version.reference} is listed in {where}.")


def _open(versions: Versions, place: Publication) -> Registry:
    if place.registry == "kubeflow":
        from stepwell.registry.publishing.model_registry import ModelRegistry

        return ModelRegistry(place.address, versions.store)
    require_extras(Publish(mlflow=place.address))
    from stepwell.registry.publishing.mlflow_registry import MlflowRegistry

    return MlflowRegistry(place.address, versions.store)


def _bring_up_to_date(registry: Registry, versions: Versions, version: VersionRecord) -> None:
    """Whoever marks a champion last has seen the last promotion."""
    registry.add(version)
    marked = None
    while (champion := versions.champion()) != marked and champion:
        registry.mark_champion(versions.get(marked := champion))
