"""What a recurring run learns from the runs and the champion before it."""

from typing import Any

from stepwell.registry.versions import Versions
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import Manifest, manifest_key, source_prefix
from stepwell.storage.records.step import Drift, PreprocessResult
from stepwell.storage.run import Run
from stepwell.storage.runs import all_runs
from stepwell.storage.snapshots import is_same_code
from stepwell.text import counted

_MAX_NAMED = 5
# Where things lie, and labels. What they hold is compared by its content.
_NOT_COMPARED = {
    "data": ("source", "image_folder"),
    "train": ("code", "commit"),
    "tune": ("warm_start",),
    "register": ("trial",),
}


def compare_with_last_run(run: Run, prepared: PreprocessResult) -> PreprocessResult:
    if earlier := _unchanged_since(run, prepared):
        return prepared.replace(unchanged_since=earlier, findings=_uploaded_data(run))
    champion = Versions(run.store, run.spec.name).champion_record()
    if not (champion and prepared.dataset):
        return prepared
    from stepwell.workflow.drift import drift

    found = drift(run.store, Manifest.read(run.store, manifest_key(prepared.dataset)), champion)
    findings = [_finding(found, champion.reference)] if found else []
    return prepared.replace(drift=found, findings=[*prepared.findings, *findings])


def _uploaded_data(run: Run) -> list[Finding]:
    """Or "unchanged" would be taken to speak of the original, which the cluster cannot see."""
    if not run.spec.data.source.startswith(f"{run.store.uri()}/{source_prefix('')}"):
        return []
    message = (
        "The data is an uploaded copy, which does not follow its original. If that has changed, "
        "run `stepwell upload` again, and have the schedule take the latest version."
    )
    return [warning("uploaded-data", message)]


def _finding(found: Drift, champion: str) -> Finding:
    rows = f"the {counted(found.rows, 'row')} that came after {champion}"
    if not found.shifts:
        return note("no-drift", f"No column has drifted in {rows}.")
    named = "; ".join(f"{s.column!r} from {s.before} to {s.now}" for s in found.shifts[:_MAX_NAMED])
    rest = len(found.shifts) - _MAX_NAMED
    more = f"; and {rest:,} more" if rest > 0 else ""
    return warning(
        "drift", f"{counted(len(found.shifts), 'column')} drifted in {rows}: {named}{more}."
    )


def _unchanged_since(run: Run, prepared: PreprocessResult) -> str | None:
    """The id of the run that has done this one's work. `prepared` is not stored yet."""
    if not run.spec.data.source:
        return None  # the command fetches its own data, which may be new
    earlier = (each for each in reversed(all_runs(run.store)) if each.id != run.id)
    named = (each for each in earlier if each.record.spec["name"] == run.spec.name)
    last = next((each for each in named if each.current_step() is None), None)
    if last is None:
        return None
    theirs = last.preprocessed
    if _identity(last, theirs) != _identity(run, prepared):
        return None
    if not is_same_code(run.store, theirs.code, prepared.code):
        return None
    return theirs.unchanged_since if last.ends_at(last.finished_step("preprocess")) else last.id


def _identity(run: Run, prepared: PreprocessResult) -> tuple[Any, ...]:
    spec: dict[str, Any] = run.spec.with_defaults() | {"recurring": None, "store": None}
    for section, keys in _NOT_COMPARED.items():
        spec[section] |= dict.fromkeys(keys)
    data = (prepared.dataset, prepared.files, prepared.backbone)
    return spec, data, run.record.image_digest, run.record.steps, run.record.software["stepwell"]
