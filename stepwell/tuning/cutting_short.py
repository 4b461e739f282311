"""A search that ends before it has all its trials."""

from stepwell.tuning.evidence import Evidence
from stepwell.tuning.gates import must_stop
from stepwell.tuning.gates.budget import seconds_left


def is_cut_short(evidence: Evidence) -> bool:
    return _is_over(evidence) or must_stop(evidence)


def cancel_beside_baseline(evidence: Evidence) -> None:
    """One by one, since an executor would end the baseline too, and nothing may cut that short."""
    if _is_over(evidence):
        for trial in (each for each in evidence.trials if not each.finished):
            trial.ask_to_cancel_until_resumed()


def _is_over(evidence: Evidence) -> bool:
    return bool(evidence.on_target) or not seconds_left(evidence)
