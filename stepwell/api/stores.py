"""The verb that frees room in a store."""

from typing import Any

from stepwell.api.arguments import Location, chosen_store
from stepwell.api.cleaning import removable, remove


def clean(*, yes: bool = False, all: bool = False, store: Location | None = None) -> dict[str, Any]:
    """List the checkpoints and shards that are not needed and, with `yes`, remove them.

    `all` takes also those of runs that could be resumed, and the shards of the newest runs.
    """
    opened = chosen_store(store)
    found = removable(opened, all)
    removals = remove(opened, found, all) if yes else found
    items = [
        {"kind": kind, "of": of, "bytes": size, "uris": list(map(opened.uri, prefixes))}
        for kind, of, prefixes, size in removals
    ]
    return {"removed": yes, "bytes": sum(each.bytes for each in removals), "items": items}
