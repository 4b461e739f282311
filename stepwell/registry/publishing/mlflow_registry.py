"""MLflow's model registry. Each version has an MLflow run, which holds its scores and files."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from stepwell.errors import StorageError
from stepwell.registry.publishing import entries
from stepwell.registry.publishing.entries import ID_TAG, RegistryError
from stepwell.storage import Store, retry
from stepwell.storage.records.model import MODEL_FILE, ModelRecord, VersionRecord

_MAX_KEY_LENGTH, _MAX_VALUE_LENGTH = 250, 500
_MLMODEL = "MLmodel"


class MlflowRegistry:
    def __init__(self, address: str, store: Store) -> None:
        self._address, self._store = address, store

    def add(self, version: VersionRecord) -> Any:
        """MLflow numbers its versions itself, so ours is found by a tag."""
        with self._client() as client:
            named = f"name = '{version.name}'"
            tagged = f"tags.{ID_TAG} = '{entries.unique_id(version)}'"
            for found in client.search_model_versions(f"{named} and {tagged}"):
                self._make_loadable(client, version, found.run_id)  # an earlier release did not
                return found
            if not client.search_registered_models(named):
                client.create_registered_model(version.name)
            run = self._run(client, version, tagged)
            return client.create_model_version(
                version.name, run.artifact_uri, run.run_id, tags=entries.tags(version)
            )

    def mark_champion(self, version: VersionRecord) -> None:
        entry = self.add(version)
        with self._client() as client:
            client.set_registered_model_alias(version.name, "champion", entry.version)

    def _run(self, client: Any, version: VersionRecord, tagged: str) -> Any:
        existing = client.get_experiment_by_name(version.name)
        experiment = existing.experiment_id if existing else client.create_experiment(version.name)
        runs = client.search_runs([experiment], tagged) or [
            client.create_run(experiment, tags=entries.tags(version), run_name=version.reference)
        ]
        run = runs[0].info
        for name, value in {_valid_key(k): v for k, v in entries.params(version).items()}.items():
            client.log_param(run.run_id, name, value[:_MAX_VALUE_LENGTH])
        for name, score in entries.metrics(version).items():
            client.log_metric(run.run_id, _valid_key(name), score)
        for key, artifact_path in ((version.files, "model"), (version.extras, None)):
            with self._store.fetched(key) as folder:
                client.log_artifacts(run.run_id, str(folder), artifact_path)
        self._make_loadable(client, version, run.run_id)
        client.set_terminated(run.run_id)
        return run

    def _make_loadable(self, client: Any, version: VersionRecord, run_id: str) -> None:
        """For mlflow.pyfunc. A command's model is in a format that Stepwell does not know."""
        if not version.is_network or _MLMODEL in (f.path for f in client.list_artifacts(run_id)):
            return
        from stepwell.registry.publishing import pyfunc

        model = ModelRecord.read(self._store, f"{version.files}/{MODEL_FILE}")
        with TemporaryDirectory(prefix="stepwell-") as scratch:
            pyfunc.save(folder := Path(scratch, "files"), version, model, run_id)
            last = (folder / _MLMODEL).rename(Path(scratch, _MLMODEL))
            client.log_artifacts(run_id, str(folder))
            client.log_artifact(run_id, str(last))

    @contextmanager
    def _client(self) -> Iterator[Any]:
        """The client reads its settings only from the environment, and prints links to stdout."""
        settings = {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # `publish` does the retrying
            "MLFLOW_HTTP_REQUEST_TIMEOUT": str(retry.timeout()),
            "MLFLOW_LOGGING_LEVEL": "ERROR",
            "MLFLOW_UV_AUTO_DETECT": "false",  # it would upload the working directory's project
        } | {k: v for k, v in entries.environment().items() if k.startswith("MLFLOW_")}
        settings["MLFLOW_TRACKING_URI"] = self._address  # older clients send files only there
        with patch.dict(os.environ, settings), redirect_stdout(io.StringIO()):
            from mlflow import MlflowClient

            try:
                yield MlflowClient(self._address, self._address)
            except StorageError:
                raise
            except Exception as error:  # an artifact store's library raises its own
                raise _as_registry_error(error) from None


def _as_registry_error(error: Exception) -> RegistryError:
    code = getattr(error, "error_code", "INTERNAL_ERROR")
    if code in ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED"):
        return RegistryError(
            "it wants a sign-in. Set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and "
            "MLFLOW_TRACKING_PASSWORD"
        )
    if isinstance(error.__context__, OSError) and "API request to" in str(error):
        return RegistryError(f"it does not answer ({type(error.__context__).__name__})", True)
    retryable = code in ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "RESOURCE_ALREADY_EXISTS")
    return RegistryError(" ".join(str(error).split())[:300], retryable)


def _valid_key(name: str) -> str:
    """Replace the characters that MLflow refuses or would read as a path."""
    return re.sub(r"[^\w .-]|^\.", "_", name)[:_MAX_KEY_LENGTH]
