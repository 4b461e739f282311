"""The interface of an external registry, and the metadata that each one gets."""

import hashlib
import json
import os
from itertools import count, takewhile
from typing import Protocol

from stepwell.errors import StepwellError
from stepwell.storage.access import mounted
from stepwell.storage.records.model import VersionRecord

ID_TAG = "stepwell_id"


class RegistryError(StepwellError):
    def __init__(self, message: str, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class Registry(Protocol):
    def add(self, version: VersionRecord) -> object:
        """Create whatever is missing of the version's entry."""

    def mark_champion(self, version: VersionRecord) -> None:
        """Mark the version as the champion, adding it first if necessary."""


def unique_id(version: VersionRecord) -> str:
    """Differs from that of a same-named version in another store, and survives a store's move."""
    return hashlib.sha256(f"{version.files} {version.created}".encode()).hexdigest()[:32]


def tags(version: VersionRecord) -> dict[str, str]:
    lineage = version.lineage.model_dump(include={"run", "dataset", "commit", "image"})
    facts = {"id": unique_id(version), "version": version.version, **lineage}
    return {f"stepwell_{name}": str(value) for name, value in facts.items() if value}


def metrics(version: VersionRecord) -> dict[str, float]:
    splits = {"test": version.test, "validation": version.validation}
    return {
        f"{split}_{name}": value
        for split, scores in splits.items()
        for name, value in scores.items()
        if value is not None
    }


def params(version: VersionRecord) -> dict[str, str]:
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in version.params.items()}


def environment() -> dict[str, str]:
    """The environment and, in a pod, the keys of kubeflow.env_secrets."""
    secrets = takewhile(bool, (mounted(f"env-{index}") for index in count()))
    return {name: value.strip() for each in secrets for name, value in each.items()} | os.environ
