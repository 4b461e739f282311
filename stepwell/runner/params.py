"""Handing a trial's parameters to a script that does not take them from its command."""

import json
from collections.abc import Callable

from stepwell.runner.workspace import Workspace


def hand_over(space: Workspace, say: Callable[[str], object]) -> dict[str, str]:
    """Returns the variables that the script needs to find them."""
    _write_config(space, say)
    return {}


def _write_config(space: Workspace, say: Callable[[str], object]) -> None:
    """A config.json of the project's own keeps its other keys."""
    path = space.work / "config.json"
    try:
        own = json.loads(path.read_bytes()) if path.exists() else {}
        path.write_text(json.dumps({**own, **space.params}, indent=1))
    except (ValueError, TypeError):
        say("The project's config.json is no JSON object, so the parameters are not put into it.")
