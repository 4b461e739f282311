"""What a recurring run learns from the runs and the champion before it."""

from typing import Any

from stepwell.registry.versions import Versions
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import Manifest, manifest_key
from stepwell.storage.records.run import Run
from stepwell.storage.records.step import Drift, StepRecord
from stepwell.text import counted
from stepwell.workflow.recurring.unchanged import unchanged_since

_MOST_NAMED = 5


def look_back(run: Run, prepared: StepRecord) -> dict[str, Any]:
    """More fields for the record of its preprocess step."""
    if earlier := unchanged_since(run, prepared):
        return {"unchanged_since": earlier, "findings": []}
    champion = Versions(run.store, run.spec.name).champion_record()
    if not (champion and prepared.dataset):
        return {}
    from stepwell.workflow.recurring.drift import drift

    found = drift(run.store, Manifest.read(run.store, manifest_key(prepared.dataset)), champion)
    told = [_told(found, champion.reference)] if found else []
    heard = [each for each in told if each.code not in run.spec.tune.ignore]
    return {"drift": found, "findings": [*prepared.findings, *heard]}


def _told(found: Drift, champion: str) -> Finding:
    rows = f"the {counted(found.rows, 'row')} that came after {champion}"
    if not found.shifts:
        return note("no-drift", f"No column has drifted in {rows}.")
    named = "; ".join(
        f"{s.column!r} from {s.before} to {s.now}" for s in found.shifts[:_MOST_NAMED]
    )
    rest = len(found.shifts) - _MOST_NAMED
    more = f"; and {rest:,} more" if rest > 0 else ""
    return warning(
        "drift", f"{counted(len(found.shifts), 'column')} drifted in {rows}: {named}{more}."
    )
