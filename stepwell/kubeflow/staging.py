"""Putting what only this machine has, its data and its code, where pods can reach it."""

import hashlib
import os
import warnings
from pathlib import Path

from stepwell.data.images import list_images
from stepwell.engines.kubeflow import require_shared_store
from stepwell.errors import InputError
from stepwell.paths import existing_path, is_url
from stepwell.snapshots import store_code
from stepwell.spec import Override, Spec, load_spec
from stepwell.storage import Store, in_parallel, open_store
from stepwell.storage.files import sha256_of


def for_cluster(spec: Spec, dry_run: bool = False) -> Spec:
    """The spec as its tasks should see it."""
    require_shared_store(spec)
    if spec.kubeflow.image is None:
        image = spec.kubeflow.image_for(gpus=0)
        warnings.warn(
            f"kubeflow.image is not set, so nodes must already have {image}.", stacklevel=2
        )
    if has_local_data(spec):
        source = _upload_data(existing_path(spec.data.source), reachable_store(spec), dry_run)
        moved = {"data.source": source, "data.endpoint": None, "data.secret": None}
        spec = _changed(spec, moved)
    return with_portable_code(spec, dry_run)


def with_portable_code(spec: Spec, dry_run: bool = False) -> Spec:
    if spec.entry is None:
        return spec
    code = spec.kubeflow.code or reachable_store(spec).uri(store_code(spec, dry_run) or "")
    return _changed(spec, {"train.code": code})


def has_local_data(spec: Spec) -> bool:
    source, in_image = spec.data.source, spec.kubeflow.code
    elsewhere = is_url(source) or spec.kubeflow.mount_of(source)
    return not (elsewhere or (in_image and Path(source).is_relative_to(in_image)))


def reachable_store(spec: Spec) -> Store:
    """A volume's folder is the cluster's store only where the volume is mounted."""
    if (mount := spec.kubeflow.mount_of(spec.store)) and not Path(mount).is_dir():
        raise InputError(
            f"The store is on the volume at {mount}, which is not mounted here. Work in a notebook "
            "that mounts it at that path, or name an s3:// or gs:// store."
        )
    return open_store(spec.store)


def _upload_data(source: Path, store: Store, dry_run: bool) -> str:
    """Under a name that follows from the content, so that nothing is sent or preprocessed twice."""
    paths = list_images(source).images if source.is_dir() else [source]
    names = [path.relative_to(source.parent).as_posix() for path in paths]
    whole = hashlib.sha256()
    for name, digest in zip(names, in_parallel(sha256_of, paths), strict=True):
        whole.update(os.fsencode(f"{name}\0{digest}"))
    prefix = f"sources/{whole.hexdigest()[:32]}"
    if not dry_run:
        present = {entry.key for entry in store.entries(prefix)}
        files = {f"{prefix}/{name}": path for name, path in zip(names, paths, strict=True)}
        store.upload_files({key: path for key, path in files.items() if key not in present})
    return store.uri(f"{prefix}/{source.name}")


def _changed(spec: Spec, changes: dict[str, str | None]) -> Spec:
    return load_spec(spec.as_given(), [Override(*change) for change in changes.items()])
