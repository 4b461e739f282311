"""A folder that other nodes write to, behind a stand-in for the NFS client's cache of lookups."""

import errno
import io
import os
from pathlib import Path

import pytest

from stepwell.storage import open_store

KEY = "trials/1/attempts/1/attempt.json"
READERS = {
    "read": lambda store: store.read(KEY),
    "size": lambda store: store.size(KEY),
    "children": lambda store: store.children("trials/1/attempts/1"),
    "entries": lambda store: store.entries("trials/1/attempts/1"),
    "in place": lambda store: store.path(KEY).exists(),
}


def cache_failed_lookups(patch):
    """As Linux does: a name stays missing until its folder is opened."""
    missing, lstat = set(), os.lstat

    def look_up(path):
        for each in (*reversed(path.parents), path):
            try:
                lstat(each)
            except FileNotFoundError:
                missing.add(each)
            if each in missing:
                raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(path))

    def cached(call, opens):
        def through_the_cache(path, *arguments, **options):
            look_up(whole := Path(path).absolute())
            if opens:
                missing.difference_update([each for each in missing if each.parent == whole])
            return call(path, *arguments, **options)

        return through_the_cache

    for module, name in (
        (os, "stat"),
        (io, "open"),
        (os, "open"),
        (os, "listdir"),
        (os, "scandir"),
    ):
        patch.setattr(module, name, cached(getattr(module, name), opens=name != "stat"))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("existing", ["", "trials/1", "trials/1/attempts"])
def test_a_failed_lookup_does_not_hide_what_another_node_then_creates(reader, existing):
    Path("store", existing).mkdir(parents=True)
    store = open_store("store")
    with pytest.MonkeyPatch.context() as patch:
        cache_failed_lookups(patch)
        assert not READERS[reader](store)
        os.system(f"mkdir -p store/{Path(KEY).parent} && echo done > store/{KEY}")
        assert not Path("store", KEY).exists()
        assert READERS[reader](store)
