"""What S3 and Google's storage share: names, retries, wording, and a fair race without help."""

import random
import secrets
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import count
from pathlib import Path, PurePosixPath
from typing import ClassVar, NamedTuple, Self, TypeVar

from stepwell.errors import RefusedError, StorageError
from stepwell.storage import retry
from stepwell.storage.base import Entry, Store, in_parallel

LARGE_OBJECT = 32 << 20  # from this size on, an object travels in parts
_PROBE = ".probe"
_STALE_CLAIM_SECONDS = 600
_MAX_TURN_SECONDS = 2 * _STALE_CLAIM_SECONDS

Result = TypeVar("Result")


class Fault(NamedTuple):
    reason: str
    is_transient: bool = False

    @classmethod
    def of_status(cls, status: int, reason: str) -> Self:
        """409 is a conditional write that met another in flight."""
        return cls(reason, status == 409 or retry.is_transient_status(status))

    @classmethod
    def of_no_answer(cls, error: BaseException) -> Self:
        return cls(f"the service does not answer ({type(error).__name__})", is_transient=True)


class Bucket(Store):
    """Subclasses make single requests, with whole object names."""

    SCHEME: ClassVar[str]
    SIGN_IN: ClassVar[str]

    def __init__(self, bucket: str, prefix: str) -> None:
        self._bucket, self._prefix = bucket, prefix

    @abstractmethod
    def _get(self, name: str) -> bytes | None: ...

    @abstractmethod
    def _stat(self, name: str) -> Entry | None: ...

    @abstractmethod
    def _put(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    def _put_new(self, name: str, data: bytes, writer: str) -> bool:
        """Write on the condition that there is no such object. False if it was refused."""

    @abstractmethod
    def _writer_of(self, name: str) -> str | None: ...

    @abstractmethod
    def _is_known_to_be_atomic(self) -> bool:
        """Whether the service that has just answered tests a condition and writes in one step."""

    @abstractmethod
    def _delete(self, name: str) -> None: ...

    @abstractmethod
    def _names_in(self, folder: str) -> Iterable[str]: ...

    @abstractmethod
    def _objects_below(self, folder: str) -> Iterable[Entry]: ...

    @abstractmethod
    def _put_file(self, name: str, source: Path) -> None: ...

    @abstractmethod
    def _get_file(self, name: str, size: int, target: Path) -> None: ...

    @abstractmethod
    def _classify(self, error: BaseException) -> Fault | None:
        """None if the error is not the service's."""

    def uri(self, key: str = "") -> str:
        return f"{self.SCHEME}://{self._bucket}/{self._name(key)}".rstrip("/")

    def read(self, key: str) -> bytes | None:
        return self._request("read", key, self._get)

    def size(self, key: str) -> int | None:
        entry = self._request("read", key, self._stat)
        return entry.size if entry else None

    def children(self, prefix: str) -> list[str]:
        found = self._request("list", prefix, lambda name: list(self._names_in(_as_folder(name))))
        names = {name.removeprefix(_as_folder(self._name(prefix))).rstrip("/") for name in found}
        return sorted(name for name in names if name and not name.startswith("."))

    def entries(self, key: str) -> list[Entry]:
        itself = self._request("read", key, self._stat) if self._name(key) else None
        if itself and itself.size:
            return [itself._replace(key=key)]
        found = self._below(key)
        # Consoles and FUSE drivers leave empty objects that stand for folders.
        folders = {str(above) for entry in found for above in PurePosixPath(entry.key).parents}
        files = [e for e in found if e.size or not (e.key.endswith("/") or e.key in folders)]
        return sorted(files) or ([itself._replace(key=key)] if itself else [])

    def write(self, key: str, data: bytes) -> None:
        self._request("write", key, lambda name: self._put(name, data))

    def create(self, key: str, data: bytes) -> bool:
        create = self._create_if_absent if self.honours_conditions else self._create_with_claims
        return create(key, data)

    def remove(self, prefix: str) -> None:
        in_parallel(lambda e: self._request("delete", e.key, self._delete), self._below(prefix))

    @cached_property
    def honours_conditions(self) -> bool:
        """A probe shows only that the condition is tested, so the service must also be known."""
        refused = self._probe_is_refused()  # as it is, unless the store is new
        return self._is_known_to_be_atomic() and (refused or self._probe_is_refused())

    def _probe_is_refused(self) -> bool:
        return not self._request("write", _PROBE, lambda name: self._put_new(name, b"probe", "any"))

    def _create_if_absent(self, key: str, data: bytes) -> bool:
        writer, tries = secrets.token_hex(8), count()

        def put(name: str) -> bool:
            is_repeat = next(tries) > 0  # the object may be ours, from a try whose answer was lost
            created = self._put_new(name, data, writer)
            return created or (is_repeat and self._writer_of(name) == writer)

        return self._request("write", key, put)

    def _create_with_claims(self, key: str, data: bytes) -> bool:
        """Leave a claim and list the claims. Of two writers, at most one sees itself alone."""
        claims = f".claims/{key}"
        mine = f"{claims}/{secrets.token_hex(8)}"
        deadline, pause = time.monotonic() + _MAX_TURN_SECONDS, 0.1
        while time.monotonic() < deadline:
            self.write(mine, b"claim")
            try:
                found = self._below(claims)
                if self.size(key) is not None:
                    return False
                stale = max((claim.modified for claim in found), default=0) - _STALE_CLAIM_SECONDS
                if [claim.key for claim in found if claim.modified > stale] == [mine]:
                    # With the condition, for a rival who knows the service and leaves no claim.
                    return self._create_if_absent(key, data)
            finally:
                self._request("delete", mine, self._delete)
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause, 5)
        raise StorageError(f"Other writers keep claiming {self.uri(key)}.")

    def _send(self, key: str, source: Path) -> None:
        self._request("write", key, lambda name: self._put_file(name, source))

    def _receive(self, entry: Entry, target: Path) -> None:
        self._request("read", entry.key, lambda name: self._get_file(name, entry.size, target))

    def _below(self, prefix: str) -> list[Entry]:
        found = self._request(
            "list", prefix, lambda name: list(self._objects_below(_as_folder(name)))
        )
        root = _as_folder(self._prefix)
        return [e._replace(key=e.key.removeprefix(root)) for e in found if e.key != root]

    def _name(self, key: str) -> str:
        return "/".join(filter(None, (self._prefix, key)))

    def _request(self, verb: str, key: str, request: Callable[[str], Result]) -> Result:
        def is_transient(error: BaseException) -> bool:
            fault = self._classify(error)
            return fault is not None and fault.is_transient

        try:
            return retry.with_retries(lambda: request(self._name(key)), is_transient)
        except Exception as error:
            if (fault := self._classify(error)) is None:
                raise
            failure = f"Cannot {verb} {self.uri(key)}{self._service}: {fault.reason.rstrip('.')}."
            if fault.is_transient:
                raise StorageError(f"{failure} {retry.timeout_message()}") from error
            raise RefusedError(f"{failure} {self.SIGN_IN}") from error

    @property
    def _service(self) -> str:
        return ""


def _as_folder(name: str) -> str:
    """With the slash, data/ does not match data-old/."""
    return f"{name}/" if name else ""
