"""In a pod, the runner shares its variables with the user's image, and sets a few for itself."""

import json
import os
from pathlib import Path

_OVERRIDDEN = "STEPWELL_OVERRIDDEN"


def override(variables: dict[str, str]) -> None:
    os.environ.update(variables | {_OVERRIDDEN: json.dumps(variables)})


def is_in_image() -> bool:
    """Whether this is the runner that was copied into the user's image."""
    return _OVERRIDDEN in os.environ


def restore() -> None:
    """Give them the values with which the container started, unless a Secret has set them since."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    at_start = dict(entry.partition("=")[::2] for entry in entries)
    for name, value in json.loads(os.environ.pop(_OVERRIDDEN)).items():
        if os.environ.get(name) == value:
            del os.environ[name]
            os.environ.update({name: at_start[name]} if name in at_start else {})
