"""The verb for bringing a sweep from another tool."""

from stepwell.api.arguments import Settings
from stepwell.spec import SpecSource, loading, parse_overrides


def convert(sweep: SpecSource, *, set: Settings | None = None) -> str:
    """The text of a stepwell.yaml for a Katib Experiment or a W&B sweep, a file or a mapping.

    Its comments name all that does not carry over. What Stepwell cannot run raises InputError.
    """
    return loading.convert(sweep, parse_overrides(set))
