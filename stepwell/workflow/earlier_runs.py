"""The earlier runs on which a new one builds: to learn from, and as proof that it can train."""

from stepwell.errors import InputError
from stepwell.storage.likeness import has_same_code, has_same_resources
from stepwell.storage.records.step import Precedent, PreprocessResult, WarmStart
from stepwell.storage.run import Run
from stepwell.storage.runs import find_run, namesakes

_MAX_LOOKED_AT, _MAX_LEARNT_FROM = 20, 5


def with_earlier_runs(run: Run, prepared: PreprocessResult) -> PreprocessResult:
    if not run.spec.trials:
        return prepared
    count, newest = namesakes(run, _MAX_LOOKED_AT)
    return prepared.replace(
        warm_start=_warm_start(run, newest, count), precedent=_precedent(run, newest, prepared)
    )


def _warm_start(run: Run, newest: list[Run], count: int) -> WarmStart | None:
    named = run.spec.tune.warm_start
    if named == "last" or (named is None and run.spec.recurring):
        first = next(filter(_has_trained, newest), None)
    else:
        first = _named(run, named) if named else None
    if first is None or not first.has_passed("preprocess"):
        return None
    before = first.preprocessed.warm_start
    copies = [each.id for each in newest if _has_learnt_from(each, first)]
    runs = [*dict.fromkeys([first.id, *copies, *(before.runs if before else [])])]
    # Two copies of one run have different counts, and a copy under a new name counts on.
    return WarmStart(
        runs=runs[:_MAX_LEARNT_FROM], seed=max(count, before.seed + 1 if before else 1)
    )


def _has_learnt_from(run: Run, origin: Run) -> bool:
    start = run.preprocessed.warm_start if run.has_passed("preprocess") else None
    return bool(start and origin.id in start.runs)


def _named(run: Run, name: str) -> Run:
    try:
        return find_run(run.store, name)
    except InputError as error:
        cure = "To start afresh: --set tune.warm_start=false"
        raise InputError(f"tune.warm_start: {error} {cure}") from None


def _precedent(run: Run, newest: list[Run], prepared: PreprocessResult) -> Precedent | None:
    """Only a baseline shows that a parameter reaches the script, so none may be new."""
    if (last := next(filter(_has_trained, newest), None)) is None or not last.has_passed("train"):
        return None
    is_alike = has_same_resources(run, last) and run.spec.space.keys() <= last.spec.space.keys()
    if not (is_alike and has_same_code(run, last, prepared)):
        return None
    baseline = last.trials.baseline()  # its failure may have been ignored
    return last.trials.usual_training() if baseline and baseline.has_result else None


def _has_trained(run: Run) -> bool:
    step = run.step("train")
    return bool(step and step.result)
