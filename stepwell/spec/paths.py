"""Paths and addresses as users type them."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from stepwell.errors import InputError
from stepwell.spec.plugins import STORES
from stepwell.text import nearest


def is_url(location: str | os.PathLike[str]) -> bool:
    return "://" in str(location)


def bucket_url(text: str) -> tuple[str, str, str]:
    """Scheme, bucket and prefix. The ValueError does not quote them: they may hold a password."""
    scheme, _, path = text.partition("://")
    bucket, _, prefix = path.partition("/")
    if scheme not in STORES:
        known = " or ".join(f"{each}://" for each in STORES)
        raise ValueError(
            f"should be a path, or start with {known}, not {scheme[:10]}://. For any S3 "
            "service, write s3://BUCKET/PATH and set AWS_ENDPOINT_URL to its address."
        )
    if not re.fullmatch(r"[\w.-]{3,255}", bucket, re.ASCII):
        raise ValueError(f"should have a bucket's name after {scheme}://, without a host or keys.")
    return scheme, bucket, prefix.strip("/")


def service_url(text: str, with_path: bool = False) -> str:
    """Without its final slash. The ValueError does not quote it, since it may hold a password."""
    url = urlsplit(text.strip().rstrip("/"))
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("should start with https:// or http://, and name a host.")
    if url.username or url.password or url.query:
        raise ValueError("must not hold keys or a query. Keys belong in the environment.")
    if url.path and not with_path:
        raise ValueError("must not have a path. The bucket and the path belong in the s3:// URL.")
    try:
        url.port  # noqa: B018 - parsed on access
    except ValueError:
        raise ValueError("has a port that is no number.") from None
    return url.geturl()


def user_path(location: str | os.PathLike[str]) -> Path:
    # Path.expanduser raises on a name such as ~$book.csv.
    return Path(os.path.expanduser(location))  # noqa: PTH111


def existing_path(location: str | os.PathLike[str]) -> Path:
    path = user_path(location)
    if not path.exists():
        near = nearest(path.name, [sibling.name for sibling in path.parent.glob("*")])
        hint = f"Did you mean {near!r}?" if near else "Check the path."
        raise InputError(f"There is no file or folder {str(path)!r}. {hint}")
    return path
