"""A Python environment in which Stepwell can be installed as a user would, without a network."""

import venv
from pathlib import Path

import pytest


def environment_without_stepwell(folder):
    """Return its folder of programs and its folder of packages."""
    home = Path(folder).resolve()
    venv.create(home, symlinks=True)
    [packages] = home.glob("lib/*/site-packages")
    # The dependencies are lent by path. Their .pth files, with the editable install, are not read.
    (packages / "lent.pth").write_text(str(Path(pytest.__file__).parents[1]))
    return home / "bin", packages
