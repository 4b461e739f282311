"""S3 and the services that speak it. Only rights on objects and on listing them are needed."""

import base64
import hashlib
import io
import os
import re
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit
from xml.etree.ElementTree import ParseError

from minio import Minio
from minio.credentials.providers import Provider, StaticProvider

from stepwell.errors import RefusedError
from stepwell.storage.access import Access
from stepwell.storage.aws_keys import KeyFinder, Renewed, aws_domain
from stepwell.storage.aws_profile import Profile
from stepwell.storage.base import Entry
from stepwell.storage.bucket import LARGE_OBJECT, Bucket, Fault, Result
from stepwell.storage.s3_http import Http, RequestError, fault_of, retry_part

_PART = 8 << 20
_MAX_PARTS = 10_000
_PARTS_AT_ONCE = 4
_BY = "inline; writer="


class S3Store(Bucket):
    SCHEME = "s3"
    SIGN_IN = (
        "Check the bucket's name, the endpoint (AWS_ENDPOINT_URL), the keys (AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY, or on Kubeflow the Secret), and their rights."
    )

    def __init__(self, bucket: str, prefix: str, access: Access) -> None:
        super().__init__(bucket, prefix)
        self._profile = profile = Profile.current()
        region = access.region or profile.get("region") or "us-east-1"
        endpoint = access.url or Access(profile.endpoint("s3")).url
        self._url = endpoint or f"https://s3.{aws_domain(region)}"
        self._http = Http(profile.setting("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE"))
        self._keys: Provider | None = None
        if access.keys:
            self._keys = StaticProvider(*access.keys)
        elif source := KeyFinder(self._http, region).find(profile):
            self._keys = Renewed(source)
        # A public bucket needs no keys. Without an endpoint either, something has been forgotten.
        self._lacks_keys = not (self._keys or endpoint)
        self._connect(region)

    def _connect(self, region: str) -> None:
        """Without a region, minio would ask the bucket for it."""
        scheme, host = urlsplit(self._url)[:2]
        options: dict[str, Any] = {"http_client": self._http, "credentials": self._keys}
        try:
            client = Minio(host, secure=scheme == "https", region=region, **options)
        except ValueError as error:
            raise RefusedError(f"Cannot open {self.uri()}: {error}. {self.SIGN_IN}") from error
        if self._profile.get("s3.addressing_style") == "virtual":
            client.enable_virtual_style_endpoint()  # type: ignore[no-untyped-call]
        self._client, self._region = client, region

    def _request(self, verb: str, key: str, request: Callable[[str], Result]) -> Result:
        def in_its_region(name: str) -> Result:
            if self._lacks_keys:
                raise RequestError(Fault("no keys were found"))
            region = self._region
            try:
                return request(name)
            except RequestError as error:
                if error.status not in (301, 307, 400) or error.region in ("", region):
                    raise
                self._connect(error.region)
            return request(name)

        return super()._request(verb, key, in_its_region)

    def lists_no_empty_folders(self) -> bool:
        """SeaweedFS has real folders, and MinIO lists one that holds only earlier versions."""
        return self._http.server in ("AmazonS3", "MinIO") and not self._http.has_seen_versions

    def _get(self, name: str) -> bytes | None:
        try:
            return bytes(self._client.get_object(self._bucket, name).data)
        except RequestError as error:
            if error.code == "NoSuchKey":
                return None
            raise

    def _head(self, name: str) -> Any:
        try:
            return self._client.stat_object(self._bucket, name)
        except RequestError as error:
            if error.status == 404:
                return None
            raise

    def _stat(self, name: str) -> Entry | None:
        head = self._head(name)
        return _entry(head) if head else None

    def _writer_of(self, name: str) -> str | None:
        head = self._head(name)
        return head.metadata.get("Content-Disposition", "").removeprefix(_BY) if head else None

    def _put(self, name: str, data: bytes) -> None:
        self._put_stream(name, io.BytesIO(data), len(data))

    def _put_new(self, name: str, data: bytes, writer: str) -> bool:
        """minio's own put has no condition. The signature would not cover metadata of our own."""
        url = self._client.presigned_put_object(self._bucket, name, timedelta(minutes=15))
        digest = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        headers = {"If-None-Match": "*", "Content-MD5": digest, "Content-Disposition": _BY + writer}
        try:
            self._http.urlopen("PUT", url, body=data, headers=headers)
        except RequestError as error:
            if error.status == 412:
                return False
            if error.status != 501:
                raise
            self._put(name, data)  # like the services that ignore the condition, as the probe finds
        return True

    def _is_known_to_be_atomic(self) -> bool:
        """MinIO tests the condition under the object's lock, as SeaweedFS does from 4.18."""
        server = self._http.server
        if seaweedfs := re.fullmatch(r"SeaweedFS .*?(\d+)\.(\d+)", server):
            return (int(seaweedfs[1]), int(seaweedfs[2])) >= (4, 18)
        return server in ("AmazonS3", "MinIO")

    def _delete(self, name: str) -> None:
        self._client.remove_object(self._bucket, name)

    def _names_in(self, folder: str) -> Iterator[str]:
        return (found.object_name for found in self._client.list_objects(self._bucket, folder))

    def _objects_below(self, folder: str) -> Iterator[Entry]:
        return map(_entry, self._client.list_objects(self._bucket, folder, recursive=True))

    def _put_file(self, name: str, source: Path) -> None:
        with source.open("rb") as file:
            self._put_stream(name, file, os.fstat(file.fileno()).st_size)

    def _put_stream(self, name: str, stream: BinaryIO, size: int) -> None:
        part = LARGE_OBJECT if size < LARGE_OBJECT else max(_PART, size // _MAX_PARTS + 1)
        self._client.put_object(
            self._bucket, name, stream, size, part_size=part, num_parallel_uploads=_PARTS_AT_ONCE
        )

    def _get_file(self, name: str, size: int, target: Path) -> None:
        with target.open("wb") as file:
            if size < LARGE_OBJECT:
                shutil.copyfileobj(self._client.get_object(self._bucket, name), file, 1 << 20)
                return
        whole = _entry(self._client.stat_object(self._bucket, name))

        def get_part(offset: int) -> None:
            retry_part(lambda: self._get_part(whole, offset, target))

        with ThreadPoolExecutor(_PARTS_AT_ONCE) as threads:
            list(threads.map(get_part, range(0, whole.size, _PART)))

    def _get_part(self, whole: Entry, offset: int, target: Path) -> None:
        length = min(_PART, whole.size - offset)
        unchanged: Any = {"If-Match": f'"{whole.tag}"'}
        part = self._client.get_object(self._bucket, whole.key, offset, length, unchanged)
        with target.open("r+b") as file:
            file.seek(offset)
            shutil.copyfileobj(part, file, 1 << 20)

    def _classify(self, error: BaseException) -> Fault | None:
        match error:
            case RequestError(status=412):
                return Fault("it keeps changing while it is read", is_transient=True)
            case ParseError():
                return Fault("the answer is not that of an S3 service")
            case ValueError():  # minio's word for a name or a key that it will not send
                return Fault(str(error))
        return fault_of(error)

    @property
    def _service(self) -> str:
        return f" at {self._url}"


def _entry(found: Any) -> Entry:
    modified = found.last_modified.timestamp() if found.last_modified else 0.0
    return Entry(found.object_name, found.size or 0, found.etag or str(modified), modified)
