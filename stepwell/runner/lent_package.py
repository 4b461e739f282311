"""What `import stepwell` first finds in a command: `lending` makes this the package's __init__.

It gives way to a Stepwell that is installed. Otherwise it offers what a training script needs.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_NAMES = {
    "log": ("script", "log"),
    "shards": ("data.user_shards", "shards"),
    "Split": ("data.user_shards", "Split"),
    "__version__": ("version", "VERSION"),
}
_OLDEST_PYTHON = (3, 11)  # of the whole of Stepwell


class StepwellError(Exception):
    pass


class InputError(StepwellError):
    pass


class StorageError(StepwellError):
    pass


def __getattr__(name: str) -> object:
    if name not in _NAMES:
        raise AttributeError(
            f"stepwell.{name} is not here. Stepwell is not installed in {sys.prefix}, so the "
            "command has only stepwell.log and stepwell.shards."
        )
    module, member = _NAMES[name]
    return getattr(import_module(f"stepwell.{module}"), member)


def _installed() -> ModuleSpec | None:
    lent = Path(__file__).parents[1].name
    others = [entry for entry in sys.path if Path(entry).name != lent]
    for finder in sys.meta_path if sys.version_info >= _OLDEST_PYTHON else []:
        found = finder.find_spec(__name__, others if finder is PathFinder else None)
        if found and found.origin:  # a mere folder of that name has none
            return found
    return None


if __name__ == "stepwell":
    if (_whole := _installed()) and _whole.loader:
        sys.modules[__name__] = module_from_spec(_whole)
        _whole.loader.exec_module(sys.modules[__name__])
    else:
        sys.modules["stepwell.errors"] = sys.modules[__name__]  # the real one needs a newer Python
