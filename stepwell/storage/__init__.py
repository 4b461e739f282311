"""Whole objects under slash-separated keys: in a folder, on an S3 service, or in Google's cloud."""

import os
from pkgutil import resolve_name

from stepwell.errors import InputError
from stepwell.spec.paths import bucket_url, is_url
from stepwell.spec.plugins import STORES
from stepwell.storage.access import Access
from stepwell.storage.base import Entry, Store, in_parallel
from stepwell.storage.folder import FolderStore

__all__ = ["Access", "Entry", "Store", "in_parallel", "open_store"]


def open_store(location: str | os.PathLike[str], access: Access | None = None) -> Store:
    """Nothing is sent until the store is used. `access` is by default the store's own."""
    if not is_url(location):
        return FolderStore(location)
    try:
        scheme, bucket, prefix = bucket_url(str(location))
    except ValueError as error:
        raise InputError(f"A location {error}") from None
    store: Store = resolve_name(STORES[scheme])(bucket, prefix, access or Access.to_store())
    return store
