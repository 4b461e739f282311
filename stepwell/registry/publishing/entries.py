"""What every registry is told of a version, and what is asked of each."""

import hashlib
import json
import os
from itertools import count, takewhile
from typing import Protocol

from stepwell.errors import StepwellError
from stepwell.storage.access import mounted
from stepwell.storage.records.model import VersionRecord

IDENTITY = "stepwell_id"


class RegistryError(StepwellError):
    def __init__(self, message: str, may_pass: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass


class Registry(Protocol):
    def add(self, version: VersionRecord) -> object:
        """Make whatever its entry still lacks."""

    def mark_champion(self, version: VersionRecord) -> None:
        """It is added first, if it is not there."""


def identity(version: VersionRecord) -> str:
    """It tells a version from a namesake in another store, and survives a store's move."""
    return hashlib.sha256(f"{version.files} {version.created}".encode()).hexdigest()[:32]


def origin(version: VersionRecord) -> dict[str, str]:
    lineage = version.lineage.model_dump(include={"run", "dataset", "commit", "image"})
    facts = {"id": identity(version), "version": version.version, **lineage}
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


def variables() -> dict[str, str]:
    """The environment and, in a pod, the keys of kubeflow.env_secrets."""
    secrets = takewhile(bool, (mounted(f"env-{place}") for place in count()))
    return {name: value.strip() for each in secrets for name, value in each.items()} | os.environ
