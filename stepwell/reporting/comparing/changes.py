"""What differs between two sides in their spec, parameters, data and environment."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from stepwell.reporting.comparing.sides import Side, names
from stepwell.reporting.summary import Json
from stepwell.spec.secrets import MASK, is_secret
from stepwell.spec.space import identity
from stepwell.storage.records.dataset import Manifest
from stepwell.storage.records.transform import Classes, Ignored, TableInputs
from stepwell.text import counted, listing

# The first says nothing of a run, and the others are told with its code.
_NOT_COMPARED = ("store", "train.code", "train.commit")


class Part(NamedTuple):
    changes: list[Json]
    unknown: str | None = None  # what could not be compared, and why


def in_spec(a: Side, b: Side) -> Part:
    if not (a.spec and b.spec):
        return Part([], f"The run of {whose(a, b, lambda side: not side.spec)} has been deleted.")
    changes = differences(a, b, a.spec.with_defaults(), b.spec.with_defaults())
    return Part([change for change in changes if change["key"] not in _NOT_COMPARED])


def in_params(a: Side, b: Side) -> Part:
    if a.params is None or b.params is None:
        return Part([], f"No training of {whose(a, b, lambda s: s.params is None)} has succeeded.")
    return Part(differences(a, b, a.params, b.params))


def in_data(a: Side, b: Side) -> Part:
    if lacking := whose(a, b, lambda side: not (side.version or side.prepared)):
        return Part([], f"The data of {lacking} has not been read.")
    before, after = _data_facts(a), _data_facts(b)
    if not (before or after):
        return Part([], "Neither names a data.source, so Stepwell has not seen their data.")
    if a.manifest and b.manifest and a.manifest.id != b.manifest.id:
        return Part([*differences(a, b, before, after), *_own_rows(a, b)])
    if not (a.manifest or b.manifest) and before and after and (files := _own_files(a, b)):
        before["contents"], after["contents"] = None, None  # by times, which the files tell better
        before["files not in the other"], after["files not in the other"] = files
    return Part(differences(a, b, before, after))


def have_same_data(a: Side, b: Side) -> bool:
    """Raw data may also have been moved, or saved again."""
    if a.manifest or b.manifest:
        return bool(a.manifest and b.manifest and a.manifest.id == b.manifest.id)
    if a.fingerprint == b.fingerprint:
        return True
    return _own_files(a, b) == (None, None)


def in_environment(a: Side, b: Side) -> Part:
    """What was recorded for only one of them is no difference."""
    before, after = _environment_facts(a), _environment_facts(b)
    known = [key for key in before if key in after]
    changes = differences(a, b, *({key: facts[key] for key in known} for facts in (before, after)))
    if lacking := whose(a, b, lambda side: not _packages(side)):
        return Part(changes, f"The packages of {lacking} were not recorded.")
    told = {"stepwell", *known}
    packages = differences(a, b, _packages(a), _packages(b))
    return Part([*changes, *(change for change in packages if change["key"] not in told)])


def whose(a: Side, b: Side, lacks: Callable[[Side], object]) -> str:
    return names(filter(lacks, (a, b)))


def differences(
    a: Side, b: Side, before: Mapping[str, Any], after: Mapping[str, Any]
) -> list[Json]:
    """Values are compared as they are, and masked afterwards: a secret may be what has changed."""
    return [
        {"key": key, "a": _masked(a, key, old), "b": _masked(b, key, new)}
        for key, old, new in _differing(before, after)
    ]


def _differing(
    before: Mapping[str, Any], after: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any, Any]]:
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differing(old, new, f"{prefix}{key}.")
        elif identity(old) != identity(new):
            yield prefix + key, old, new


def _masked(side: Side, key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _masked(side, name, each) for name, each in value.items()}
    if isinstance(value, list):  # as in [--api-key, ...]
        flags = (each if str(each).startswith("--") else key for each in [key, *value])
        return [_masked(side, flag, each) for flag, each in zip(flags, value, strict=False)]
    if isinstance(value, str | int) and is_secret(key.rpartition(".")[2], str(value)):
        return MASK
    return side.masked(value) if isinstance(value, str) else value


def _data_facts(side: Side) -> Json:
    if (fingerprint := side.fingerprint) is None:
        return {}
    source = side.version.lineage.source if side.version else side.spec and side.spec.data.source
    facts: Json = {"source": source, "contents": fingerprint[:12]}
    if side.manifest:
        return facts | _dataset_facts(side.manifest)
    files = side.prepared and side.prepared.files
    return facts | ({"files": files.count, "bytes": files.bytes} if files else {})


def _dataset_facts(manifest: Manifest) -> Json:
    inputs, target = manifest.transform.inputs, manifest.transform.target
    facts: Json = {
        "dataset": manifest.id,
        "task": target.task,
        "target": manifest.transform.target_names,
        "classes": target.labels if isinstance(target, Classes) else None,
        "rows": {name: split.rows for name, split in manifest.splits.items()},
    }
    if isinstance(inputs, TableInputs):
        kinds = (
            f"ignored ({c.reason})" if isinstance(c, Ignored) else c.kind for c in inputs.columns
        )
        return facts | {"columns": dict(zip((c.name for c in inputs.columns), kinds, strict=True))}
    return facts | {"images": {"size": inputs.size, "channels": inputs.channels}}


def _own_rows(a: Side, b: Side) -> Iterator[Json]:
    """How many distinct rows each has that the other lacks, as long as their keys are stored."""
    import numpy as np

    from stepwell.data.keys import among, dataset_keys, has_keys

    manifests = [each for each in (a.manifest, b.manifest) if each and has_keys(a.store, each)]
    if len(manifests) == 2 and manifests[0].fingerprint != manifests[1].fingerprint:
        keys = [dataset_keys(a.store, manifest) for manifest in manifests]
        old, new = (
            int((~among(np.unique(np.concatenate([*own.values()])), other)).sum())
            for own, other in (keys, keys[::-1])
        )
        yield from [{"key": "rows not in the other", "a": old, "b": new}] * bool(old or new)


def _own_files(a: Side, b: Side) -> tuple[str | None, str | None] | None:
    """The raw files that each has, and the other lacks or has otherwise. None if not listed."""
    from stepwell.data.raw_changes import recorded_listing

    old, new = (side.run and recorded_listing(side.run) for side in (a, b))
    if not (old and new):
        return None
    if (old.summary().fingerprint, new.summary().fingerprint) != (a.fingerprint, b.fingerprint):
        return None  # a resume has listed other data since
    by_content = old.checksums and new.checksums
    before, after = (
        set(each.checksums.items() if by_content else (file[:3] for file in each.files))
        for each in (old, new)
    )

    def described(files: set[Any]) -> str | None:
        keys = sorted(file[0] or "the source" for file in files)
        how = "" if by_content else ", by size and time"
        return f"{counted(len(keys), 'file')}{how}: {listing(keys, 3)}" if keys else None

    return described(before - after), described(after - before)


def _environment_facts(side: Side) -> Json:
    facts: Json = {}
    if recorded := side.environment:
        facts |= recorded.model_dump(include={"stepwell", "system", "python"}, exclude_none=True)
        facts |= {name: recorded.packages[name] for name in ("torch",) if name in recorded.packages}
    else:  # a command has a Python of its own, of which these say nothing
        software = side.version.lineage.software if side.version else {}
        software = software or (side.run.first_record.software if side.run else {})
        facts |= {
            name: each for name, each in software.items() if side.is_network or name == "stepwell"
        }
    attempt = side.trial and side.trial.attempt
    if side.run and not (attempt and attempt.resume != side.run.resumes):
        facts["engine"] = side.run.record.engine
    if attempt and attempt.device:
        facts["device"] = attempt.device.partition(":")[0]
        facts |= {"gpu": attempt.gpu} if attempt.gpu or facts["device"] != "cuda" else {}
    if side.version:  # with its digest. A run that has no version has only the spec's train.image
        facts["image"] = side.version.lineage.image
    return facts


def _packages(side: Side) -> dict[str, str]:
    return side.environment.packages if side.environment else {}
