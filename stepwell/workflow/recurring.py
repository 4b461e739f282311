"""What a recurring run learns from the runs and the champion before it."""

from stepwell.registry.versions import Versions
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import Manifest, manifest_key
from stepwell.storage.records.step import Drift, PreprocessResult
from stepwell.storage.run import Run
from stepwell.text import counted
from stepwell.workflow.unchanged import unchanged_since

_MAX_NAMED = 5


def compare_with_last_run(run: Run, prepared: PreprocessResult) -> PreprocessResult:
    if earlier := unchanged_since(run, prepared):
        return prepared.replace(unchanged_since=earlier, findings=[])
    champion = Versions(run.store, run.spec.name).champion_record()
    if not (champion and prepared.dataset):
        return prepared
    from stepwell.workflow.drift import drift

    found = drift(run.store, Manifest.read(run.store, manifest_key(prepared.dataset)), champion)
    findings = [_finding(found, champion.reference)] if found else []
    return prepared.replace(drift=found, findings=[*prepared.findings, *findings])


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
