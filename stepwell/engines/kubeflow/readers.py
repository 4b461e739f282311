"""How many tasks parse a table's files before preprocess."""

from stepwell.spec import Spec
from stepwell.spec.globs import matching
from stepwell.spec.paths import bucket_url, is_url
from stepwell.storage import open_store


def declared_readers(spec: Spec) -> int:
    """For a pipeline whose data cannot be seen now, or may be another when it runs."""
    readers = spec.data.readers or 0
    return readers if readers > 1 and spec.data.may_be_several_tables else 0


def readers_now(spec: Spec) -> int:
    if not (spec.data.may_be_several_tables and _is_in_sight(spec)):
        return declared_readers(spec)
    from stepwell.data.parts.readers import readers_needed

    return readers_needed(spec.data, open_store(spec.store))


def _is_in_sight(spec: Spec) -> bool:
    """Whoever submits a run reaches the store, but may have no keys for another bucket."""
    data = spec.data
    if not is_url(data.source):
        return bool(matching(data.source))
    is_beside = is_url(spec.store) and bucket_url(spec.store)[:2] == bucket_url(data.source)[:2]
    return is_beside and not (data.secret or data.endpoint)
