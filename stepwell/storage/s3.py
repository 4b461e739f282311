"""S3 and the services that speak it. Only rights on objects and on listing them are needed."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import boto3
import botocore.session
from boto3.exceptions import RetriesExceededError, S3UploadFailedError
from boto3.s3.transfer import TransferConfig
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.loaders import create_loader

from stepwell.errors import RefusedError
from stepwell.storage import retry
from stepwell.storage.access import Access
from stepwell.storage.base import THREADS, Entry
from stepwell.storage.bucket import LARGE_OBJECT, Bucket, Fault

_PARTS = TransferConfig(
    multipart_threshold=LARGE_OBJECT, multipart_chunksize=16 << 20, max_concurrency=4
)
_LOADER = create_loader()  # reading them is most of the time that a client takes to make
_TRANSIENT = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    RetriesExceededError,
)


class S3Store(Bucket):
    SCHEME = "s3"
    SIGN_IN = (
        "Check the bucket's name, the endpoint (AWS_ENDPOINT_URL), the keys (AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY, or on Kubeflow the Secret), and their rights."
    )

    def __init__(self, bucket: str, prefix: str, access: Access) -> None:
        super().__init__(bucket, prefix)
        try:
            self._client = _connect(access)
        except BotoCoreError as error:
            raise RefusedError(f"Cannot open {self.uri()}: {error}. {self.SIGN_IN}") from error

    def _get(self, name: str) -> bytes | None:
        try:
            return bytes(self._client.get_object(Bucket=self._bucket, Key=name)["Body"].read())
        except self._client.exceptions.NoSuchKey:
            return None

    def _head(self, name: str) -> Any:
        try:
            return self._client.head_object(Bucket=self._bucket, Key=name)
        except ClientError as error:
            if _status(error) == 404:
                return None
            raise

    def _stat(self, name: str) -> Entry | None:
        head = self._head(name)
        return _entry(name, head["ContentLength"], head) if head else None

    def _put(self, name: str, data: bytes) -> None:
        self._client.put_object(Bucket=self._bucket, Key=name, Body=data)

    def _put_new(self, name: str, data: bytes, writer: str) -> bool:
        try:
            self._client.put_object(
                Bucket=self._bucket,
                Key=name,
                Body=data,
                IfNoneMatch="*",
                Metadata={"writer": writer},
            )
        except ClientError as error:
            if _status(error) == 412:
                return writer in (self._head(name) or {}).get("Metadata", {}).values()
            if _status(error) != 501:
                raise
            self._put(name, data)  # like the services that ignore the condition, as the probe finds
        return True

    def _delete(self, name: str) -> None:
        self._client.delete_object(Bucket=self._bucket, Key=name)

    def _pages(self, **query: str) -> Any:
        return self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, **query)

    def _names_in(self, folder: str) -> Iterator[str]:
        for page in self._pages(Prefix=folder, Delimiter="/"):
            yield from (found["Prefix"] for found in page.get("CommonPrefixes", []))
            yield from (found["Key"] for found in page.get("Contents", []))

    def _objects_below(self, folder: str) -> Iterator[Entry]:
        for page in self._pages(Prefix=folder):
            yield from (_entry(e["Key"], e["Size"], e) for e in page.get("Contents", []))

    def _put_file(self, name: str, source: Path) -> None:
        self._client.upload_file(str(source), self._bucket, name, Config=_PARTS)

    def _get_file(self, name: str, size: int, target: Path) -> None:
        with target.open("wb") as file:
            if size >= LARGE_OBJECT:
                self._client.download_fileobj(self._bucket, name, file, Config=_PARTS)
            else:
                body = self._client.get_object(Bucket=self._bucket, Key=name)["Body"]
                shutil.copyfileobj(body, file, 1 << 20)

    def _classify(self, error: BaseException) -> Fault | None:
        match error:
            case S3UploadFailedError(__context__=ClientError() as cause):
                return self._classify(cause)
            case ClientError():
                code, message = map(error.response["Error"].get, ("Code", "Message"))
                status = 408 if code == "RequestTimeout" else _status(error)  # S3 says 400
                return Fault.of_status(status, f"{message} ({code})")
            case exceptions.SSLError():
                return Fault(f"{error}. AWS_CA_BUNDLE names a private authority")
            case _ if isinstance(error, _TRANSIENT):
                return Fault.of_no_answer(error)
            case BotoCoreError():
                return Fault(str(error))
        return None

    @property
    def _service(self) -> str:
        return f" at {self._client.meta.endpoint_url}"


def _connect(access: Access) -> Any:
    core = botocore.session.get_session()
    core.register_component("data_loader", _LOADER)
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        # Off EC2 this address does not answer, and on a cluster it gives the node's own rights.
        core.get_component("credential_provider").remove("iam-role")
    if access.keys:
        core.set_credentials(*access.keys)
    # A public bucket needs no keys. Without an endpoint either, something has been forgotten.
    public = access.url and core.get_credentials() is None
    config = Config(
        signature_version=UNSIGNED if public else "s3v4",
        connect_timeout=min(retry.timeout(), 10),
        read_timeout=retry.timeout(),
        retries={"mode": "standard", "total_max_attempts": 2},
        max_pool_connections=THREADS * _PARTS.max_concurrency,
        # Most services other than AWS's reject its newer checksum headers.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    region = access.region or core.get_config_variable("region") or "us-east-1"
    session = boto3.Session(botocore_session=core)
    return session.client("s3", region_name=region, endpoint_url=access.url, config=config)


def _entry(name: str, size: int, fields: dict[str, Any]) -> Entry:
    modified = fields["LastModified"].timestamp()
    return Entry(name, size, fields.get("ETag", "").strip('"') or str(modified), modified)


def _status(error: ClientError) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])
