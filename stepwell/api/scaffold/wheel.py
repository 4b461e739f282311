"""Packing the installed Stepwell into a wheel.

It is on no index, and the clone that it came from may be gone or out of a CI runner's reach. With
this copy a project's image builds anywhere, and holds the code that the user has tried.
"""

import base64
import hashlib
import io
import zipfile
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path

from stepwell.engines import PACKAGES_AT_ROOT
from stepwell.errors import InputError
from stepwell.version import VERSION

NAME = f"stepwell-{VERSION}-py3-none-any.whl"
_INFO = f"stepwell-{VERSION}.dist-info"
_WHEEL = "Wheel-Version: 1.0\nGenerator: stepwell\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def pack() -> bytes:
    """The wheel's bytes. The same code gives the same bytes, which keeps layer caches warm."""
    files = {f"{_INFO}/{name}": text.encode() for name, text in _metadata().items()}
    files = dict(sorted(_code())) | files
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{_INFO}/RECORD"] = "".join([*record, f"{_INFO}/RECORD,,\n"]).encode()
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return wheel.getvalue()


def _code() -> Iterator[tuple[str, bytes]]:
    for package in ("stepwell", *PACKAGES_AT_ROOT):
        # Found without importing it, which would load kfp.
        folder = Path(find_spec(package).origin).parent  # type: ignore[union-attr, arg-type]
        for path in folder.rglob("*"):
            parts = path.relative_to(folder).parts
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in parts):
                yield "/".join([*package.split("."), *parts]), path.read_bytes()


def _metadata() -> dict[str, str]:
    try:
        read = distribution("stepwell").read_text
    except PackageNotFoundError:
        raise InputError(
            "Stepwell is imported but not installed, so it cannot be copied into a project. "
            "Run `pip install .` in its clone."
        ) from None
    texts = {
        "METADATA": read("METADATA") or read("PKG-INFO"),  # a clone's egg-info has the second
        "entry_points.txt": read("entry_points.txt"),
        "licenses/LICENSE": read("licenses/LICENSE"),
        "WHEEL": _WHEEL,
    }
    return {name: text for name, text in texts.items() if text}


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
