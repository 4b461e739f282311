"""Access to transformers, which is optional, slow to import and verbose."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from stepwell.errors import InputError

# Never download, and never run a model's own code.
LOAD_OPTIONS = {"local_files_only": True, "trust_remote_code": False}


def is_installed() -> bool:
    return find_spec("transformers") is not None


@cache
def import_transformers() -> Any:
    if not is_installed():
        raise InputError(
            "A model of the kind hf:NAME needs transformers. "
            "Run `pip install '.[hf]'` in Stepwell's clone, or build the image with it."
        )
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        if find_spec("torchvision"):
            import_module("torchvision")
    except (ImportError, RuntimeError):
        # A torchvision built for another torch would break transformers, which can do without it.
        sys.modules["torchvision"] = None  # type: ignore[assignment]
    import_module("transformers.modeling_utils")
    import_module("transformers.models.auto.modeling_auto")
    return import_module("transformers")


def preload() -> None:
    """A missing transformers is reported later, by the training."""
    if is_installed():
        import_transformers()


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """The library, without its progress bars and its warnings about a new head."""
    transformers = import_transformers()
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("transformers", "timm") if find_spec(name)}


def describe_error(error: BaseException) -> str:
    """The error's type and first line. transformers puts long advice in the other lines."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line:.300}"
