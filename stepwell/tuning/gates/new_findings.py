"""What a gate adds to what the earlier ones have said. Of each code, the newest finding counts."""

from collections.abc import Iterable, Iterator

from stepwell.storage.records.base import Finding, note
from stepwell.tuning.evidence import Evidence
from stepwell.tuning.gates.budget import seconds_left


def new_findings(
    findings: list[Finding], earlier: Iterable[Finding], evidence: Evidence
) -> list[Finding]:
    """A warning is not repeated at every gate, but brought up to date by the last."""
    said = {finding.code: finding for finding in earlier}
    changed = [finding for finding in findings if finding != said.get(finding.code)]
    if any(finding.level == "stop" for finding in findings) or not seconds_left(evidence):
        return changed
    if not evidence.left:
        return [*_withdrawn(said.values(), findings, evidence), *changed]
    causes = {trial.cause for trial in evidence.trials if trial.record.stage == evidence.stage}
    return [finding for finding in changed if finding.code not in said or finding.code in causes]


def _withdrawn(
    said: Iterable[Finding], findings: list[Finding], evidence: Evidence
) -> Iterator[Finding]:
    """That a gate was overruled stays true, but that the budget is spent does not."""
    standing = ({*evidence.spec.tune.ignore} - {"over-budget"}) | {each.code for each in findings}
    for finding in said:
        if finding.level == "warning" and finding.code not in standing:
            yield note(finding.code, "Now that all trials have run, the earlier warning is void.")
