"""Where a service is and how to sign in: from the environment, and from mounted Secrets.

A Secret is mounted, not put into a task's environment: its keys may have either set of names, and
KFP's launcher, which shares that environment, would take AWS_* variables for its own.
"""

import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from stepwell.errors import InputError, StorageError
from stepwell.spec.paths import service_url
from stepwell.storage import retry

SECRETS_FOLDER = "/var/run/secrets/stepwell"
SECRETS_VARIABLE = "STEPWELL_SECRETS"
ENDPOINT_VARIABLE = "STEPWELL_S3_ENDPOINT"
SOURCE_PREFIX = "STEPWELL_SOURCE_"

_ENDPOINTS = (ENDPOINT_VARIABLE, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
# The last pair is that of Kubeflow's own artifact Secret.
_KEY_PAIRS = (("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), ("accesskey", "secretkey"))
_GOOGLE_KEY = "key.json"


@dataclass(frozen=True)
class Access:
    """What is None is left to the client library, which knows profiles and workload identities."""

    endpoint: str | None = None
    region: str | None = None
    keys: tuple[str, str, str | None] | None = field(default=None, repr=False)
    google_key: str | None = field(default=None, repr=False)

    @classmethod
    def to_store(cls) -> Self:
        chosen = os.environ.get(ENDPOINT_VARIABLE)
        return cls()._with(os.environ)._with(mounted("store"), chosen)

    @classmethod
    def to_source(cls, endpoint: str | None) -> Self:
        """The store's, except for what is given for the source."""
        given = {
            name.removeprefix(SOURCE_PREFIX): value
            for name, value in os.environ.items()
            if name.startswith(SOURCE_PREFIX)
        }
        return cls.to_store()._with(given)._with(mounted("source"), endpoint)

    def _with(self, values: Mapping[str, str], endpoint: str | None = None) -> Self:
        values = {name: value.strip() for name, value in values.items()}
        access = replace(
            self,
            region=values.get("AWS_REGION") or values.get("AWS_DEFAULT_REGION") or self.region,
            google_key=values.get(_GOOGLE_KEY) or self.google_key,
        )._at(endpoint or next(filter(None, map(values.get, _ENDPOINTS)), None))
        for name, secret in _KEY_PAIRS:
            if values.get(name) and values.get(secret):
                token = values.get("AWS_SESSION_TOKEN") or None
                access = replace(access, keys=(values[name], values[secret], token))
                from_kubeflow = name == "accesskey" and not access.endpoint
                return access._at(kubeflow_endpoint()) if from_kubeflow else access
        return access

    def _at(self, endpoint: str | None) -> Self:
        return replace(self, endpoint=endpoint) if endpoint else self

    @property
    def url(self) -> str | None:
        try:
            return service_url(self.endpoint) if self.endpoint else None
        except ValueError as error:
            raise InputError(f"The S3 endpoint {error}") from None


def kubeflow_endpoint() -> str:
    """Kubeflow's own S3 service, as a pod finds it: 1.10 has the first, 26.03 the second."""
    if resolves("minio-service.kubeflow"):  # in 1.11, and after an upgrade, there are both
        return "http://minio-service.kubeflow:9000"
    return "http://seaweedfs.kubeflow:8333"


def resolves(host: str) -> bool:
    """A name server that is away for a moment says nothing about the name."""

    def is_transient(error: BaseException) -> bool:
        return isinstance(error, socket.gaierror) and error.errno == socket.EAI_AGAIN

    try:
        look_up = partial(socket.getaddrinfo, host, None)
        return bool(retry.with_retries(look_up, is_transient, "the name server"))
    except socket.gaierror as error:
        if is_transient(error):
            raise StorageError(f"No name server answers for {host}.") from error
        return False


def holds_keys(names: set[str]) -> bool:
    """Whether a Secret with these keys can sign in anywhere."""
    return _GOOGLE_KEY in names or any(names.issuperset(pair) for pair in _KEY_PAIRS)


def names_endpoint(names: set[str]) -> bool:
    """Whether a Secret with these keys leads to a service other than AWS."""
    return not names.isdisjoint((*_ENDPOINTS, "accesskey"))


def mounted(role: str) -> dict[str, str]:
    """The keys and values of a pod's Secret."""
    folder = Path(os.environ.get(SECRETS_VARIABLE) or SECRETS_FOLDER, role)
    files = (path for path in folder.glob("[!.]*") if path.is_file())
    return {path.name: path.read_text(errors="replace") for path in files}
