"""Google Cloud Storage. Only rights on objects and on listing them are needed."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import requests
import urllib3
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud.storage import Client, transfer_manager
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

from stepwell.errors import RefusedError
from stepwell.storage import retry
from stepwell.storage.access import Access
from stepwell.storage.base import Entry
from stepwell.storage.bucket import LARGE_OBJECT, Bucket, Fault

_TRANSIENT = (
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    TransportError,
    DataCorruption,
)


class GcsStore(Bucket):
    SCHEME = "gs"
    SIGN_IN = (
        "Check the bucket's name, the credentials (GOOGLE_APPLICATION_CREDENTIALS, or on Kubeflow "
        "the Secret's key.json), and their rights."
    )

    def __init__(self, bucket: str, prefix: str, access: Access) -> None:
        super().__init__(bucket, prefix)
        try:
            self._objects = _connect(access).bucket(self._bucket)
        except (GoogleAuthError, ValueError) as error:
            reason = f"there are no usable credentials ({type(error).__name__})"
            raise RefusedError(f"Cannot open {self.uri()}: {reason}. {self.SIGN_IN}") from None
        self._once: dict[str, Any] = {"timeout": retry.timeout(), "retry": None}

    def lists_no_empty_folders(self) -> bool:
        return True

    def _get(self, name: str) -> bytes | None:
        with suppress(exceptions.NotFound):
            return bytes(self._objects.blob(name).download_as_bytes(**self._once))
        return None

    def _stat(self, name: str) -> Entry | None:
        blob = self._objects.get_blob(name, **self._once)
        return _entry(blob) if blob else None

    def _put(self, name: str, data: bytes) -> None:
        self._objects.blob(name).upload_from_string(data, **self._once)

    def _put_new(self, name: str, data: bytes, writer: str) -> bool:
        blob = self._objects.blob(name)
        blob.metadata = {"writer": writer}
        try:
            blob.upload_from_string(data, if_generation_match=0, **self._once)
        except exceptions.PreconditionFailed:
            return False
        return True

    def _writer_of(self, name: str) -> str | None:
        blob = self._objects.get_blob(name, **self._once)
        return (blob.metadata or {}).get("writer") if blob else None

    def _is_known_to_be_atomic(self) -> bool:
        return True

    def _delete(self, name: str) -> None:
        with suppress(exceptions.NotFound):
            self._objects.blob(name).delete(**self._once)

    def _names_in(self, folder: str) -> Iterator[str]:
        listing = self._objects.list_blobs(prefix=folder, delimiter="/", **self._once)
        yield from (blob.name for blob in listing)
        yield from listing.prefixes  # known once every page has been read

    def _objects_below(self, folder: str) -> Iterator[Entry]:
        return map(_entry, self._objects.list_blobs(prefix=folder, **self._once))

    def _put_file(self, name: str, source: Path) -> None:
        blob = self._objects.blob(name, chunk_size=LARGE_OBJECT)
        blob.upload_from_filename(str(source), **self._once)

    def _get_file(self, name: str, size: int, target: Path) -> None:
        blob = self._objects.blob(name)
        if size < LARGE_OBJECT:
            blob.download_to_filename(str(target), **self._once)
        else:
            transfer_manager.download_chunks_concurrently(
                blob,
                str(target),
                chunk_size=LARGE_OBJECT // 2,
                download_kwargs=self._once,
                worker_type=transfer_manager.THREAD,
            )

    def _classify(self, error: BaseException) -> Fault | None:
        match error:
            case exceptions.GoogleAPICallError():
                return Fault.of_status(error.code or 500, f"{type(error).__name__} ({error.code})")
            case InvalidResponse():
                status = error.response.status_code
                return Fault.of_status(status, f"status {status}")
            case _ if isinstance(error, _TRANSIENT):
                return Fault.of_no_answer(error)
            case GoogleAuthError():
                return Fault("the credentials were not accepted")
        return None


def _connect(access: Access) -> Any:
    # Or a thread asks about the bucket, for traces, and its retries draw on a training's `random`.
    os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
    if os.environ.get("STORAGE_EMULATOR_HOST"):
        return Client(project=None, credentials=AnonymousCredentials())
    if access.google_key:
        return Client.from_service_account_info(json.loads(access.google_key))
    return Client(project=None)


def _entry(blob: Any) -> Entry:
    tag = blob.md5_hash or blob.crc32c or str(blob.generation)
    return Entry(blob.name, blob.size, tag, blob.updated.timestamp())
