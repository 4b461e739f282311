"""An address such as seaweedfs.kubeflow:8333 is a Service's, and releases differ in theirs."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from stepwell.errors import InputError
from stepwell.storage.access import Access, resolves

# Any other two words may as well be a host outside, as s3.example is.
_ADDRESS = re.compile(
    r"(?:https?://)?([\w-]+)\.(kubeflow|[\w-]+(?=\.svc))(?:\.svc[\w.]*)?:(\d+)", re.ASCII
)


class Service(NamedTuple):
    name: str
    namespace: str
    port: int


def service_at(address: str | None) -> Service | None:
    found = _ADDRESS.fullmatch(address or "")
    return Service(found[1], found[2], int(found[3])) if found else None


def require_store_service() -> None:
    """In a pod. A Service keeps its name through an outage, so a missing name is no outage."""
    url = Access.to_store().url or ""
    if service_at(url) and not resolves(urlsplit(url).hostname or ""):
        raise InputError(
            f"This cluster has no Service for the store's address, {url}. Correct "
            "kubeflow.endpoint, and compile the pipeline again. Kubeflow's own store needs none."
        )
