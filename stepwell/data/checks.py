"""Checking a spec against its data, without reading more than a header or a listing."""

import re
from collections.abc import Iterator
from contextlib import suppress

from stepwell.data.remote_files import RemoteFiles
from stepwell.errors import InputError, StepwellError
from stepwell.spec import Data, Mistake
from stepwell.spec.globs import matching, split_glob
from stepwell.spec.paths import bucket_url, existing_path, is_url
from stepwell.storage import Access, open_store
from stepwell.text import nearest


def check_data(data: Data) -> Iterator[Mistake]:
    if not data.source:
        return
    try:
        is_folder = _is_remote_folder(data) if is_url(data.source) else _is_local_folder(data)
        if data.holds == "raw":
            return
        from stepwell.data import content_checks  # it imports pandas

        if is_folder and data.holds != "table":
            content_checks.check_image_folder(data)
        else:
            yield from content_checks.file_mistakes(data)
    except InputError as error:
        key = re.match(r"data\.([\w.]+): ", str(error))
        path = key[1].split(".") if key else ["source"]
        yield Mistake(("data", *path), str(error)[key.end() if key else 0 :])


def require_data(data: Data) -> None:
    if mistakes := list(check_data(data)):
        raise InputError("\n".join(map(str, mistakes)))


def check_data_if_here(data: Data) -> Iterator[Mistake]:
    """Check only local data that exists: a pipeline's data may be visible to its tasks alone."""
    if not is_url(data.source) and matching(data.source):
        yield from check_data(data)


def fixable_mistakes(data: Data, remote_too: bool = True) -> Iterator[Mistake]:
    """Only the mistakes that carry their own fix. The caller reports the others later."""
    if not is_url(data.source) or (data.in_arrays and remote_too):
        with suppress(StepwellError):
            yield from (mistake for mistake in check_data(data) if mistake.mend)


def _is_local_folder(data: Data) -> bool:
    if split_glob(data.source)[1] and matching(data.source):
        return False
    path = existing_path(data.source)
    if not path.is_dir() and not path.is_file():
        raise InputError(f"{path} can be read only once. Save it to a file first.")
    return path.is_dir()


def _is_remote_folder(data: Data) -> bool:
    access, files = Access.to_source(data.endpoint), RemoteFiles(data.source, data.endpoint)
    if entries := files.entries():
        return entries[0].key != "" and not files.pattern
    scheme, bucket, prefix = bucket_url(data.source)
    folder, _, name = prefix.rpartition("/")
    near = nearest(name, open_store(f"{scheme}://{bucket}", access).children(folder))
    hint = f"Did you mean {near!r}?" if near else "Check the path."
    raise InputError(f"There is nothing at {data.source}. {hint}")
