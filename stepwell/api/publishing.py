"""The verb that lists a version in other registries."""

from pydantic import ValidationError

from stepwell.api.arguments import Location, chosen_store
from stepwell.errors import InputError, StepwellError
from stepwell.registry.versions import Versions, resolve
from stepwell.spec.publish import Publish


def publish(
    model: str,
    *,
    kubeflow: str | None = None,
    mlflow: str | None = None,
    store: Location | None = None,
) -> list[str]:
    """List a version in the registries at these addresses, by default in those it was meant for.

    Returns a sentence for each. One that fails raises StepwellError, once all have been tried.
    """
    from stepwell.registry import publishing

    version = resolve(opened := chosen_store(store), model)
    try:
        settings = Publish(kubeflow=kubeflow, mlflow=mlflow)
    except ValidationError as error:
        mistake = error.errors()[0]
        raise InputError(
            f"--{mistake['loc'][0]} {mistake['msg'].removeprefix('Value error, ')}"
        ) from None
    publishing.require_extras(settings)
    versions = Versions(opened, version.name)
    places = publishing.save_destinations(versions, settings) or publishing.saved_destinations(
        versions
    )
    if not places:
        raise InputError("Name a registry's address, with --kubeflow or --mlflow.")
    findings = [publishing.publish(versions, version, place) for place in places]
    if any(each.level == "warning" for each in findings):
        raise StepwellError("\n".join(each.message for each in findings))
    return [each.message for each in findings]
