"""Failures in words: what happened, where in the space, the error, and the cure."""

import re

from stepwell.errors import OUTAGES, Cause
from stepwell.runner.diagnosis import ONLY_A_COPY
from stepwell.spec import Spec
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.trial import Trial
from stepwell.text import counted, settings
from stepwell.tuning.evidence import Evidence, is_healthy
from stepwell.tuning.gates.outside import cure_for_outside, may_be_outside
from stepwell.tuning.gates.regions import Region, failing_regions

# What a training with this cause did, and the cure.
_CAUSES = {
    Cause.CRASHED: ("crashed", "Check the code, and the parameters in {where}."),
    Cause.DIVERGED: ("diverged", "Check {where}: the usual cause is too high a learning rate."),
    Cause.OUT_OF_MEMORY: (
        "ran out of memory",
        "Ask less in {where} or, on a cluster, raise train.resources.memory. "
        "Without it, a pod has 8Gi for each GPU, and at least 8Gi.",
    ),
    Cause.TIMEOUT: ("timed out", "Raise train.timeout, or ask less in {where}."),
    Cause.EVICTED: (
        "got evicted",
        "Raise train.restarts or, if the disk was full, train.resources.disk.",
    ),
    Cause.CANNOT_START: (
        "failed to start",
        "Check {launch}, and that all it needs is installed.{image}",
    ),
    # The errors of these three have their own cures.
    Cause.METRIC_MISSING: ("failed to report the metric", ""),
    Cause.METRIC_AMBIGUOUS: ("reported more than one candidate for the metric", ""),
    Cause.DATA_CHANGED: ("could not rely on its data", ""),
    Cause.SECRET_SAVED: (
        "saved a secret",
        "Leave it out of what the script saves, such as vars(args). If it is no secret, "
        "rerun with --set tune.ignore=secret-saved.",
    ),
    Cause.STORAGE: (
        "failed to use the store",
        "Check the store, its free space and the credentials.",
    ),
    Cause.QUEUE_TIMEOUT: (
        "waited in vain",
        "Ask for less in train.resources, or raise tune.queue_timeout.",
    ),
}
# Where the error has these words, the usual cure would mislead.
_OTHER_CURES = {
    Cause.CRASHED: (
        r"(?i)address already in use|EADDRINUSE",
        "Trials that run at once cannot share a port. Have the script take the one in "
        "$MASTER_PORT, and not set its own, or set tune.parallel to 1.",
    ),
    Cause.OUT_OF_MEMORY: (
        r"\b(CUDA|GPU|HIP|MPS)",
        "Ask for a smaller batch or model in {where}, or use a GPU with more memory.",
    ),
    Cause.CANNOT_START: (r"\bstepwell_\w", "Mend the hook."),
    Cause.TIMEOUT: (
        "^its job ended",
        "Raise slurm.time, or have the script save to $CHECKPOINT_DIR and go on from there.",
    ),
}
_IMAGE = " On a cluster, train.image names the image in which it runs."
_OUTSIDE = (
    "If what it misses lies outside the project's folder, set train.code to a folder that holds "
    "both, and begin train.setup with cd into the project."
)
_NO_ROOM = r"Cannot write to .*(Free some space|ulimit)"  # this error has its own cure
# So do these.
_OF_PARAMETERS = (
    r"would not reach the script|train\.config|names no parameter|must stand by itself"
    r"|cannot spread|^tune\.metrics_file|has left no checkpoint|would miss files"
)
_FULL_SCRATCH = r"scratch folder.*Free some space"
_CURE_FOR_SCRATCH = "Or set $TMPDIR to a larger disk or, on a cluster, raise train.resources.disk."
_CURES_AFTER_START_FROM = {
    Cause.METRIC_MISSING: "If that training had finished, give this one more epochs.",
    Cause.CRASHED: "Check that it fits these parameters.",
}


def describe_failure(trial: Trial, spec: Spec) -> str:
    """Of one failed training. It ends with the log, so that nothing clings to the address."""
    assert trial.cause is not None
    error = (trial.attempt and trial.attempt.error) or "no reason was recorded"
    is_full = trial.cause == Cause.STORAGE and re.search(_NO_ROOM, error)
    happened = "ran out of disk space" if is_full else _CAUSES[trial.cause][0]
    if cure := _cure_for_outside(trial, error, spec):
        error = error.removesuffix(ONLY_A_COPY).rstrip()
    elif is_full:
        cure = _CURE_FOR_SCRATCH if re.search(_FULL_SCRATCH, error) else ""
    else:
        cure = _cure(trial, error, spec)
    params = f" ({settings(trial.record.params)})" if trial.record.params else ""
    is_plain = trial.kind == TrialKind.BASELINE and spec.workload.is_network
    which = trial.name.capitalize() + ("" if is_plain else params)
    log = f"Its log is {trial.store.uri(trial.log_key)}"
    return _joined([f"{which} {happened}: {error}", cure, log])


def _joined(parts: list[str]) -> str:
    """An indented line is a quotation or a command, so nothing may cling to it."""
    text = ""
    for part in filter(None, parts[:-1]):
        if part.rpartition("\n")[2].startswith(" "):
            text += f"{part}\n"
        else:
            text += f"{part} " if part.endswith("?") else f"{part.rstrip('.')}. "
    return text + parts[-1]


def _cure(trial: Trial, error: str, spec: Spec) -> str:
    assert trial.cause is not None
    cure = _CAUSES[trial.cause][1]
    if (other := _OTHER_CURES.get(trial.cause)) and re.search(other[0], error):
        cure = other[1]
    if trial.cause == Cause.CANNOT_START and re.search(_OF_PARAMETERS, error):
        cure = ""
    cure = cure.format(
        where="train.params" if trial.kind == TrialKind.BASELINE else "tune.space",
        launch=spec.workload.launch_keys,
        image=_IMAGE if spec.train.command and not spec.slurm.container else "",
    )
    if spec.train.command and may_be_outside(error, spec):
        cure = f"{cure} {_OUTSIDE}".lstrip()
    if spec.train.start_from and trial.cause in _CURES_AFTER_START_FROM:
        origin = f"It began with the checkpoint of {spec.train.start_from}."
        cure = f"{origin} {_CURES_AFTER_START_FROM[trial.cause]} {cure}".rstrip()
    return cure


def _cure_for_outside(trial: Trial, error: str, spec: Spec) -> str:
    if trial.cause not in (Cause.CANNOT_START, Cause.CRASHED):
        return ""
    if not (cure := cure_for_outside(error, spec)):
        return ""
    verb = "resume" if trial.kind == TrialKind.BASELINE else "rerun"
    return (
        f"It runs in a copy of train.code, {spec.train.code}, and {cure.missed} is outside that "
        f"folder. To take it in:\n  stepwell {verb} {trial.prefix.split('/')[1]} {cure.flags}"
    )


def summarize_failures(cause: Cause, evidence: Evidence) -> str:
    """Of all trials that failed with this cause."""
    ended = [trial for trial in evidence.trials if trial.finished and trial.state != "cancelled"]
    failed = [trial for trial in ended if trial.cause == cause]
    if len(failed) == 1:
        return describe_failure(failed[0], evidence.spec)
    # A trial that failed in another way might have failed in this one too, so it tells nothing.
    informative = [trial for trial in ended if trial.cause == cause or is_healthy(trial)]
    regions = failing_regions(
        [trial.record.params for trial in informative],
        [trial.cause == cause for trial in informative],
    )
    if regions and cause not in OUTAGES:
        example = next(t for t in reversed(failed) if regions[0].holds(t.record.params))
        return (
            f"{_describe_regions(cause, regions, ended)} {describe_failure(example, evidence.spec)}"
        )
    tally = f"{len(failed):,} of {counted(len(ended), 'trial')} {_CAUSES[cause][0]}"
    baseline = evidence.baseline
    if len(failed) == len(ended) and baseline and is_healthy(baseline):
        searched = {k: v for k, v in baseline.record.params.items() if k in evidence.spec.space}
        tally += f", though the baseline ({settings(searched)}) succeeded"
    return f"{tally}. {describe_failure(failed[-1], evidence.spec)}"


def _describe_regions(cause: Cause, regions: list[Region], ended: list[Trial]) -> str:
    inside: list[bool] = []
    outside: list[bool] = []
    for trial in ended:
        held = any(region.holds(trial.record.params) for region in regions)
        (inside if held else outside).append(trial.cause == cause)
    [first, *others] = regions
    rest = f"{sum(outside) or 'none'} of the other {len(outside):,}"
    if not others and not any(outside) and first.other_side:
        rest = f"none {first.other_side}"
    cure = "Keep tune.space out of these." if others else first.cure
    return (
        f"{sum(inside):,} of {counted(len(inside), 'trial')} with "
        f"{', or with '.join(map(str, regions))} {_CAUSES[cause][0]}, and {rest} did. {cure}"
    )
