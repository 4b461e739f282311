"""MLflow's registry. A version there rests on a run, which holds its scores and its files."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any
from unittest.mock import patch

from stepwell.errors import StorageError
from stepwell.registry.publishing import entries
from stepwell.registry.publishing.entries import IDENTITY, RegistryError
from stepwell.storage import Store, retry
from stepwell.storage.records.model import VersionRecord

_LONGEST_KEY, _LONGEST_VALUE = 250, 500


class MlflowRegistry:
    def __init__(self, address: str, store: Store) -> None:
        self._address, self._store = address, store

    def add(self, version: VersionRecord) -> Any:
        """MLflow numbers its versions itself, so ours is found by a tag."""
        with self._client() as client:
            named = f"name = '{version.name}'"
            tagged = f"tags.{IDENTITY} = '{entries.identity(version)}'"
            for found in client.search_model_versions(f"{named} and {tagged}"):
                return found
            if not client.search_registered_models(named):
                client.create_registered_model(version.name)
            run = self._run(client, version, tagged)
            return client.create_model_version(
                version.name, run.artifact_uri, run.run_id, tags=entries.origin(version)
            )

    def mark_champion(self, version: VersionRecord) -> None:
        theirs = self.add(version)
        with self._client() as client:
            client.set_registered_model_alias(version.name, "champion", theirs.version)

    def _run(self, client: Any, version: VersionRecord, tagged: str) -> Any:
        known = client.get_experiment_by_name(version.name)
        experiment = known.experiment_id if known else client.create_experiment(version.name)
        begun = client.search_runs([experiment], tagged) or [
            client.create_run(experiment, tags=entries.origin(version), run_name=version.reference)
        ]
        run = begun[0].info
        for name, value in {_key(k): v for k, v in entries.params(version).items()}.items():
            client.log_param(run.run_id, name, value[:_LONGEST_VALUE])
        for name, score in entries.metrics(version).items():
            client.log_metric(run.run_id, _key(name), score)
        for key, below in ((version.files, "model"), (version.extras, None)):
            with self._store.fetched(key) as folder:
                client.log_artifacts(run.run_id, str(folder), below)
        client.set_terminated(run.run_id)
        return run

    @contextmanager
    def _client(self) -> Iterator[Any]:
        """It takes its settings from the environment only, and prints links."""
        settings = {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the whole is tried again
            "MLFLOW_HTTP_REQUEST_TIMEOUT": str(retry.seconds()),
            "MLFLOW_LOGGING_LEVEL": "ERROR",
        } | {k: v for k, v in entries.variables().items() if k.startswith("MLFLOW_")}
        with patch.dict(os.environ, settings), redirect_stdout(io.StringIO()):
            from mlflow import MlflowClient

            try:
                yield MlflowClient(self._address, self._address)
            except StorageError:
                raise
            except Exception as error:  # an artifact store's library raises its own
                raise _explained(error) from None


def _explained(error: Exception) -> RegistryError:
    code = getattr(error, "error_code", "INTERNAL_ERROR")
    if code in ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED"):
        return RegistryError(
            "it wants a sign-in. Set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and "
            "MLFLOW_TRACKING_PASSWORD"
        )
    if isinstance(error.__context__, OSError) and "API request to" in str(error):
        return RegistryError(f"it does not answer ({type(error.__context__).__name__})", True)
    may_pass = code in ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "RESOURCE_ALREADY_EXISTS")
    return RegistryError(" ".join(str(error).split())[:300], may_pass)


def _key(name: str) -> str:
    """In the characters that MLflow takes. It would read dots and slashes as a path."""
    return re.sub(r"[^\w .-]|^\.", "_", name)[:_LONGEST_KEY]
