"""Building a dataset in the store, or finding that it is already there."""

import hashlib
import json
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from stepwell.data.archives import is_archive
from stepwell.data.classes import check_class_count, class_findings
from stepwell.data.opening import open_source
from stepwell.data.shard_writer import ShardWriter
from stepwell.data.shards import Rows
from stepwell.data.sources import PREPROCESSING_VERSION, Encoded, Progress, Source
from stepwell.data.tables.raw_rows import write_rows
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.storage import Store, in_parallel
from stepwell.storage.records.base import Finding
from stepwell.storage.records.dataset import (
    SPLITS,
    Counted,
    Manifest,
    Shard,
    SplitContents,
    SplitName,
    dataset_prefix,
    manifest_key,
)
from stepwell.storage.records.transform import Classes, TableInputs

_TEST_ROWS = "test-rows.arrow"


def prepare(data: Data, store: Store, progress: Progress) -> tuple[Manifest, bool]:
    """Build or reuse the dataset. Returns its manifest, and whether it was reused."""
    with ExitStack() as cleanup:
        return _prepare(data, open_source(data, store, progress, cleanup), store)


def _prepare(data: Data, source: Source, store: Store) -> tuple[Manifest, bool]:
    fingerprint, settings = source.fingerprint(), data.settings
    if data.image_folder and is_archive(data.source):  # it chooses among the archive's images
        settings["image_folder"] = data.image_folder
    identity = json.dumps([PREPROCESSING_VERSION, fingerprint, settings], sort_keys=True)
    dataset = hashlib.sha256(identity.encode()).hexdigest()[:16]
    key = manifest_key(dataset)
    existing = Manifest.find(store, key)
    if existing and _is_complete(existing, store):
        return existing, True

    # Concurrent builders write under different prefixes. The first manifest decides which stays.
    build = f"{dataset_prefix(dataset)}/{secrets.token_hex(4)}"
    try:
        with _unchanged(source, data):
            (transform, findings, test_rows, parts), splits = _write_shards(source, store, build)
        inputs, target = transform.inputs, transform.target
        findings += class_findings(target, splits) if isinstance(target, Classes) else []
        manifest = Manifest(
            id=dataset,
            fingerprint=fingerprint,
            settings=settings,
            transform=transform,
            input_names=inputs.names if isinstance(inputs, TableInputs) else None,
            splits=splits,
            test_rows=f"{build}/{_TEST_ROWS}" if test_rows else None,
            parts=list(parts),
            findings=findings,
            counts=_counts(findings),
        )
        (store.write if existing else store.create)(key, manifest.encode())
    finally:
        published = Manifest.find(store, key)
        if not published or not published.splits["train"].shards[0].key.startswith(build):
            store.remove(build)
    return Manifest.read(store, key), False


@contextmanager
def _unchanged(source: Source, data: Data) -> Iterator[None]:
    """Passes that see different rows may fail in any way, so this also explains their errors."""
    changed = InputError(f"{data.source} changed while it was being read. Run again.")
    try:
        yield
    except (AssertionError, IndexError, ValueError):
        if not source.changed():
            raise
        raise changed from None
    if source.changed():
        raise changed


def _counts(findings: list[Finding]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for finding in findings:
        if isinstance(finding, Counted):
            counts[finding.code] += finding.count
    return dict(counts)


def are_stored(shards: Iterable[Shard], store: Store) -> bool:
    return all(in_parallel(lambda shard: store.size(shard.key) == shard.bytes, shards))


def _is_complete(manifest: Manifest, store: Store) -> bool:
    is_table = isinstance(manifest.transform.inputs, TableInputs)
    if is_table and not (manifest.test_rows and store.size(manifest.test_rows)):
        return False
    return are_stored(manifest.shards, store)


def _write_shards(
    source: Source, store: Store, prefix: str
) -> tuple[Encoded, dict[SplitName, SplitContents]]:
    # The store's disk is meant for data of this size, and the temporary folder may be memory.
    if beside := store.path(prefix):
        beside.mkdir(parents=True)
    with TemporaryDirectory(prefix="stepwell-", dir=beside) as scratch, ExitStack() as stack:
        target, counts, widths = source.fit(Path(scratch))
        check_class_count(len(target.labels) if isinstance(target, Classes) else 0)
        writers = {
            split: stack.enter_context(
                ShardWriter(store, f"{prefix}/{split}", Path(scratch, split), rows, target, widths)
            )
            for split, rows in zip(SPLITS, counts, strict=True)
        }

        def sink(splits: Sequence[Rows]) -> None:
            for writer, rows in zip(writers.values(), splits, strict=True):
                writer.add(rows)

        encoded = source.encode(sink)
        if encoded.test_rows:  # while the last shards go to the disk
            write_rows(encoded.test_rows, path := Path(scratch, _TEST_ROWS))
            store.move_in(f"{prefix}/{_TEST_ROWS}", path)
        return encoded, {split: writer.finish() for split, writer in writers.items()}
