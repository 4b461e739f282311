"""Putting what only this machine has, its data and its code, where pods can reach it."""

import hashlib
import os
import warnings
from pathlib import Path

from stepwell.data import raw
from stepwell.data.reading.files import table_files
from stepwell.engines.kubeflow.katib.space import require_fit
from stepwell.engines.staging import with_kept_backbone
from stepwell.errors import InputError
from stepwell.spec import Data, Spec
from stepwell.spec.builtins import is_on_hub
from stepwell.spec.globs import split_glob
from stepwell.spec.images import is_path
from stepwell.spec.loading import with_changes
from stepwell.spec.paths import existing_path, is_url
from stepwell.storage import Store, in_parallel, open_store
from stepwell.storage.files import sha256_of
from stepwell.storage.records.dataset import source_prefix
from stepwell.storage.snapshots import store_code
from stepwell.storage.snapshots.commit import commit_of

_PICTURES = "pictures"


def for_cluster(spec: Spec, dry_run: bool = False) -> Spec:
    """The spec as its tasks should see it."""
    spec = for_pods(spec)
    if spec.kubeflow.image is None:
        image = spec.kubeflow.image_for(gpus=0)
        warnings.warn(
            f"kubeflow.image is not set, so nodes must already have {image}.", stacklevel=2
        )
    spec = _with_portable_backbone(spec, dry_run)
    # The code first: a snapshot leaves the data out, and notes where in the project it lay.
    return _with_portable_data(with_portable_code(spec, dry_run), dry_run)


def for_later_steps(spec: Spec) -> Spec:
    """After preprocessing, pods still need raw data, and a scoring takes the code as it is now."""
    spec = for_pods(spec)
    if spec.train.code and Path(spec.train.code).is_dir():
        spec = with_portable_code(spec)
    return spec if spec.has_shards else _with_portable_data(spec)


def require_shared_store(spec: Spec) -> None:
    if not is_url(spec.store) and not spec.kubeflow.mount_of(spec.store):
        raise InputError(
            f"The store {spec.store} is a folder that other pods cannot see. Name an s3:// or "
            "gs:// store, or a folder on a volume in kubeflow.volumes."
        )


def require_registry_image(spec: Spec) -> None:
    if spec.train.image and is_path(spec.train.image):
        raise InputError(
            f"train.image: a pod cannot run the file {spec.train.image}. Name an image in a "
            "registry, which Slurm can use too."
        )


def for_pods(spec: Spec) -> Spec:
    """Refuse, or round up, what a cluster cannot give."""
    require_shared_store(spec)
    require_fit(spec)
    require_registry_image(spec)
    asked = {"train": spec.train.resources, "evaluate": spec.evaluate.resources}
    shares = [f"{key}.resources.gpu" for key, each in asked.items() if each and (each.gpu or 0) % 1]
    for key in shares:
        warnings.warn(
            f"{key} is rounded up to 1: a pod takes whole units of kubeflow.gpu_resource.",
            stacklevel=2,
        )
    return with_changes(spec, dict.fromkeys(shares, 1)) if shares else spec


def _with_portable_data(spec: Spec, dry_run: bool = False) -> Spec:
    if not has_local_data(spec):
        return spec
    from stepwell.data.images.tables import is_image_table
    from stepwell.data.reading.compression import SourceFile

    folder, pattern = split_glob(spec.data.source)
    source = existing_path(folder)
    changes: dict[str, str | None] = {"data.endpoint": None, "data.secret": None}
    files = {path.relative_to(source.parent).as_posix(): path for path in _files(source, spec)}
    name, zipped = source.name, source.is_file() and _is_zipped_image_table(spec.data)
    if zipped:  # in a bucket, an archive must hold its own pictures
        content, name = SourceFile(source), f"{source.stem}.table"
        files = {name: content.seekable()}
    if zipped or (source.is_file() and is_image_table(spec.data)):
        files |= _pictures_of(spec.data)
        changes["data.image_folder"] = _PICTURES
    store = reachable_store(spec)
    uploaded = store.uri(f"{_upload_data(files, store, dry_run)}/{name}")
    uploaded += f"/{pattern}" if pattern else ""
    return with_changes(spec, changes | {"data.source": uploaded})


def _is_zipped_image_table(data: Data) -> bool:
    from stepwell.data.archives import is_archive
    from stepwell.data.content_checks import is_image_archive

    labelled = data.holds == "images" and not data.in_class_folders
    return labelled and is_archive(data.source) and not is_image_archive(data)


def _files(source: Path, spec: Spec) -> list[Path]:
    from stepwell.data.images.pixels import list_images

    if not source.is_dir():
        return [source]
    if not spec.has_shards:
        return [source / entry.key for entry in raw.listing(spec.data)]
    if spec.data.holds == "table":
        return table_files(spec.data.source).tables
    found = list_images(source)
    return [source / name for name in (*found.names, *found.unsupported)]


def _pictures_of(table: Data) -> dict[str, Path]:
    """The pictures that the table names and that exist, by their paths from a common folder."""
    from stepwell.data.images.tables import locate_images

    folder, names = locate_images(table)
    paths = sorted({os.path.normpath(folder / name) for name in names})
    found = [path for path in map(Path, paths) if path.is_file()]
    shared = Path(os.path.commonpath([path.parent for path in found]))
    top = folder if shared.is_relative_to(folder) else shared
    return {f"{_PICTURES}/{path.relative_to(top).as_posix()}": path for path in found}


def _with_portable_backbone(spec: Spec, dry_run: bool) -> Spec:
    """Put it into the store, so that no pod needs the Hub. Without `hf` here, a task does that."""
    if not (name := spec.backbone):
        return spec
    from stepwell.training.networks import hf

    on_hub = is_on_hub(name)
    if (dry_run or not hf.is_installed()) if on_hub else not _is_only_here(name, spec):
        return spec
    return with_kept_backbone(spec, reachable_store(spec), dry_run)


def with_portable_code(spec: Spec, dry_run: bool = False) -> Spec:
    if not spec.has_code:
        return spec
    code = spec.kubeflow.code or reachable_store(spec).uri(store_code(spec, dry_run) or "")
    return with_changes(spec, {"train.code": code, "train.commit": commit_of(spec)})


def has_local_data(spec: Spec) -> bool:
    return _is_only_here(spec.data.source, spec)


def _is_only_here(source: str, spec: Spec) -> bool:
    in_image = spec.kubeflow.code
    elsewhere = not source or is_url(source) or spec.kubeflow.mount_of(source)
    return not (elsewhere or (in_image and Path(source).is_relative_to(in_image)))


def reachable_store(spec: Spec) -> Store:
    """A volume's folder is the cluster's store only where the volume is mounted."""
    if (mount := spec.kubeflow.mount_of(spec.store)) and not Path(mount).is_dir():
        raise InputError(
            f"The store is on the volume at {mount}, which is not mounted here. Work in a notebook "
            "that mounts it at that path, or name an s3:// or gs:// store."
        )
    return open_store(spec.store)


def _upload_data(files: dict[str, Path], store: Store, dry_run: bool) -> str:
    """The prefix follows from the content, so nothing is sent or preprocessed twice."""
    whole = hashlib.sha256()
    for name, digest in zip(files, in_parallel(sha256_of, files.values()), strict=True):
        whole.update(os.fsencode(f"{name}\0{digest}"))
    prefix = source_prefix(whole.hexdigest()[:32])
    if not dry_run:
        present = {entry.key for entry in store.entries(prefix)}
        keyed = {f"{prefix}/{name}": path for name, path in files.items()}
        store.upload_files({key: path for key, path in keyed.items() if key not in present})
    return prefix
