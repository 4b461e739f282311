"""The Kubeflow engine. `engine` is the user's side of it, and `tasks` is the cluster's side.

Compiled pipelines call the names in `__all__`, so their signatures can only grow. They are
imported on first use, because `stepwell runs` and a training's pod need none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwell.engines.kubeflow.tasks import advance, finish, handed_on, read, start, tune

__all__ = ["advance", "finish", "handed_on", "read", "start", "tune"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.tasks"), name)
