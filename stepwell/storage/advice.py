"""The commands that messages advise, spelt so that they can be pasted."""

import shlex
from contextlib import suppress
from pathlib import Path

from stepwell.errors import InputError
from stepwell.spec import default_store
from stepwell.spec.paths import is_url
from stepwell.storage.base import Store


def command_for(store: Store, *arguments: str) -> str:
    """It names the store, unless that is the one which a command finds by itself."""
    flag = [] if is_default(store) else ["--store", store.uri()]
    return shlex.join(["stepwell", *arguments, *flag])


def is_default(store: Store) -> bool:
    with suppress(InputError):  # the spec in this folder may be broken
        usual = default_store()
        return store.uri() == (usual.rstrip("/") if is_url(usual) else str(Path(usual).resolve()))
    return False
