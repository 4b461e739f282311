"""The commit from which a project's code comes."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from stepwell.spec import Spec

_HASH = re.compile(r"[0-9a-f]{40,64}(-dirty)?")


def commit_of(spec: Spec) -> str | None:
    """A folder of code says it best. The spec remembers it where that folder is far away."""
    folder = spec.train.code
    return (folder and Path(folder).is_dir() and commit_in(Path(folder))) or spec.train.commit


def commit_in(folder: Path) -> str | None:
    """It ends in -dirty if tracked files have been changed. A CI job's image may lack git."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=64", "--exclude=*"]
    found = os.environ.get("CI_COMMIT_SHA", "")
    with suppress(OSError, subprocess.SubprocessError):
        told = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=20)
        found = told.stdout.decode().strip()
    return found if _HASH.fullmatch(found) else None
