"""Training the best trials and the baseline again with new seeds, so that luck picks no winner."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean, stdev

from stepwell.errors import OUTAGES
from stepwell.spec import Objective, Range, Spec
from stepwell.storage.ranking import contenders, to_confirm
from stepwell.storage.records.base import Finding, warning
from stepwell.storage.records.step import Candidate, ConfirmResult
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial, training_name
from stepwell.text import counted, number
from stepwell.tuning.evidence import Evidence
from stepwell.tuning.gates.causes import describe_failure


def add_confirmations(run: Run, evidence: Evidence) -> list[Trial]:
    """Or find them. All candidates have the same seeds, and take turns."""
    originals, highest = _originals(evidence), _highest_seed(run.spec)
    return [
        run.trials.add_confirmation(original, repeat, (highest + repeat) % 2**32)
        for repeat in range(1, run.spec.tune.confirm + 1)
        for original in originals
    ]


def confirmation_result(evidence: Evidence, confirmations: Sequence[Trial]) -> ConfirmResult:
    """The best mean comes first. A candidate that fails with some seed comes after the others."""
    objective = evidence.objective
    allowed = contenders(evidence.trainings, evidence.spec, objective)
    may_win = {trial.record.number for trial in allowed}

    def rank(each: Candidate) -> tuple[bool, bool, int, float]:
        loss = objective.loss(each.mean or 0)
        return each.trial not in may_win, each.mean is None, each.failures, loss

    candidates = sorted((_candidate(t, confirmations) for t in _originals(evidence)), key=rank)
    candidates = _with_intervals(candidates, objective)
    rivals = [each for each in candidates if each.trial in may_win]
    doubt = _cut_short(confirmations) or _unmeasured(rivals)
    findings = [*_failed(confirmations, evidence), *_seed_ignored(candidates, evidence)]
    if not doubt and rivals:
        findings += _target_missed(rivals[0], evidence)
    return ConfirmResult(
        candidates=candidates,
        has_winner=not doubt and any(each.values for each in rivals),
        findings=[*findings, doubt] if doubt else findings,
    )


def _highest_seed(spec: Spec) -> int:
    """With which the baseline or a trial may train. A parameter may be named `seed` too."""
    searched = spec.space.get("seed", [])
    seeds = [searched.max] if isinstance(searched, Range) else searched
    given = [spec.seed, spec.train.params.get("seed"), *seeds]
    return int(max(each for each in given if isinstance(each, int | float)))


def _originals(evidence: Evidence) -> list[Trial]:
    return to_confirm(evidence.trainings, evidence.spec, evidence.objective)


def _candidate(original: Trial, confirmations: Sequence[Trial]) -> Candidate:
    own = [trial for trial in confirmations if trial.record.confirms == original.label]
    succeeded = [trial for trial in own if trial.state == "succeeded"]
    values = [trial.value or 0.0 for trial in succeeded]
    return Candidate(
        trial=original.record.number,
        params=original.record.params,
        mean=fmean(values) if values else None,
        std=stdev(values) if len(values) > 1 else None,
        values=values,
        seeds=[trial.record.seed for trial in succeeded],
        failures=sum(bool(trial.cause) and trial.cause not in OUTAGES for trial in own),
    )


def _with_intervals(candidates: list[Candidate], objective: Objective) -> list[Candidate]:
    from stepwell.registry.evaluation.intervals import lead_over_seeds

    baseline = next((each.values for each in candidates if each.trial is None), [])
    lead = partial(lead_over_seeds, objective=objective, candidates=len(candidates) - 1)
    return [
        each if each.trial is None else each.replace(interval=lead(each.values, baseline))
        for each in candidates
    ]


def _failed(confirmations: Sequence[Trial], evidence: Evidence) -> Iterator[Finding]:
    if failed := [trial for trial in confirmations if trial.cause]:
        tally = (
            f"{len(failed):,} of {counted(len(confirmations), 'training')} with new seeds failed."
        )
        yield warning(
            "confirmation-failed", f"{tally} {describe_failure(failed[0], evidence.spec)}"
        )


def _seed_ignored(candidates: Sequence[Candidate], evidence: Evidence) -> Iterator[Finding]:
    repeated = [each for each in candidates if len(each.values) > 1]
    if evidence.spec.train.command and repeated and not any(each.std for each in repeated):
        yield warning(
            "seed-ignored",
            f"Every seed gave the same {evidence.objective.metric}, such as "
            f"{number(repeated[0].mean)}, so nothing is confirmed. If training involves chance, "
            "pass {seed} in train.command, or have the script read $STEPWELL_SEED.",
        )


def _target_missed(best: Candidate, evidence: Evidence) -> Iterator[Finding]:
    """The value that has ended the search may have been a lucky one."""
    lucky, target, objective = evidence.on_target, evidence.spec.tune.target, evidence.objective
    if not lucky or target is None or best.mean is None:
        return
    if objective.loss(best.mean) > objective.loss(target):
        yield warning(
            "target-missed",
            f"{lucky.name.capitalize()} has met tune.target, {number(target)}, but with new seeds "
            f"the winner's mean is {number(best.mean)}. To search on, resume with "
            "--set tune.target=null",
        )


def _unmeasured(rivals: Sequence[Candidate]) -> Finding | None:
    """The cluster's failures, or a user's cancel, must not count against a candidate."""
    if not (lost := next((each for each in rivals if not (each.values or each.failures)), None)):
        return None
    return warning(
        "unconfirmed",
        f"{training_name(lost.trial).capitalize()} has no value with a new seed, through no fault "
        "of its own, so the best single value wins. A resume repeats what the cluster has lost.",
    )


def _cut_short(confirmations: Sequence[Trial]) -> Finding | None:
    done = sum(t.state != "cancelled" or t.is_cancelled_by_user() for t in confirmations)
    if done == len(confirmations):
        return None
    return warning(
        "unconfirmed",
        f"The budget is spent, with {done:,} of {counted(len(confirmations), 'training')} for "
        "tune.confirm finished, so the best single value wins. To run the rest, resume with a "
        "higher tune.budget.",
    )
