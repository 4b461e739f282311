"""A best trial that may be best for the wrong reason."""

from statistics import median

from stepwell.runner.metrics.names import parse_name
from stepwell.spec.objective import usual_goal, words_of
from stepwell.storage.ranking import contenders
from stepwell.storage.records.base import Finding, stop, warning
from stepwell.storage.records.step import PreprocessResult
from stepwell.storage.status import NOT_HELD_OUT
from stepwell.storage.trial import Trial, ranked
from stepwell.text import counted, number, settings
from stepwell.tuning.evidence import Evidence

_CODE = "suspect-result"
_FEW_REPORTS, _SHORT_SHARE, _NEAR_SHARE = 2, 1 / 3, 1 / 3
_LOSSES = {"loss", "logloss", "nll", "mse", "rmse", "mae", "perplexity", "ppl"}


def suspect_result(evidence: Evidence) -> Finding | None:
    """The sampler would be drawn to such a trial, so a clear case stops the run at once."""
    whole = ranked(evidence.trainings, evidence.objective)
    if len(whole) < 2 or evidence.spec.workload.is_network:
        return None
    if not (doubt := _perfect_score(whole, evidence) or _early_exit(whole, evidence)):
        return None
    (seen, is_clear), best = doubt, whole[0]
    return (stop if is_clear else warning)(
        _CODE,
        f"{best.name.capitalize()} ({settings(best.record.params)}) is best, but {seen}. Have the "
        "script fail in that case, or keep tune.space out of there, and start a new run. "
        f"If the result is sound, resume with --ignore {_CODE}. "
        f"Its log is {best.store.uri(best.log_key)}",
    )


def last_not_best(evidence: Evidence) -> Finding | None:
    spec, objective = evidence.spec, evidence.objective
    if evidence.left or spec.tune.value or spec.workload.is_network:
        return None

    def best_loss(trial: Trial) -> float:
        values = [trial.value, *trial.values(objective.metric)]
        return min(objective.loss(value) for value in values if value is not None)

    by_last = contenders(evidence.trainings, spec, objective)
    if not by_last or (other := min(by_last, key=best_loss)) is by_last[0]:
        return None
    if number(best_loss(other)) == number(best_loss(by_last[0])):
        return None
    return warning(
        "last-not-best",
        f"By its last {objective.metric}, {number(by_last[0].value)}, {by_last[0].name} is best. "
        f"But {other.name} reached {number(objective.loss(best_loss(other)))} before it ended at "
        f"{number(other.value)}. If the script keeps its best checkpoint, rerun with "
        "--set tune.value=best. If it keeps the last, say so with tune.value: last.",
    )


def tuned_on_test(evidence: Evidence) -> Finding | None:
    if not (name := _test_series(evidence)) or parse_name(evidence.objective.metric).split:
        return None
    return warning(
        "tuned-on-test",
        f"The search chooses by {name!r}, so that will flatter the winner, and is no test score. "
        "Have the script report a validation value too or, if you mean this one, name it in "
        "tune.metric.",
    )


def not_held_out(evidence: Evidence) -> Finding | None:
    """Test shards and a raw test folder are kept from trainings, whatever they call their own."""
    spec = evidence.spec
    if not (spec.trials and spec.evaluate.command and (name := _test_series(evidence))):
        return None
    prepared = evidence.steps["preprocess"].result
    assert isinstance(prepared, PreprocessResult)
    if prepared.dataset or prepared.has_test_folder:
        return None
    return warning(
        NOT_HELD_OUT,
        f"The search chooses by {name!r}, and evaluate.command may score the same rows. So its "
        "scores count as no evidence against the baseline or the champion. Have the script "
        "report a validation value, and tune by that. If evaluate.command scores other rows, "
        f"resume with --ignore {NOT_HELD_OUT}.",
    )


def _test_series(evidence: Evidence) -> str | None:
    """The name of the series by which the search chooses, if that is of test data."""
    attempt = evidence.baseline and evidence.baseline.attempt
    name = attempt.series.name if attempt and attempt.series else ""
    return name if parse_name(name).split == "test" else None


def _perfect_score(whole: list[Trial], evidence: Evidence) -> tuple[str, bool] | None:
    """A loss of 0 is what a mean over no batches gives. It may be a result if others come near."""
    metric, best = evidence.objective.metric, whole[0]
    floor = 1 if {"perplexity", "ppl"} & words_of(metric) else 0
    others = [trial for trial in whole if trial.value != floor]
    if best.value != floor or usual_goal(metric) != "minimize" or not others:
        return None
    usual = f"{others[0].name} has {number(others[0].value)}"
    learns = any(len(set(trial.values(metric))) > 1 for trial in others)
    if learns and _reports(best) > 1 and set(best.values(metric)) == {floor}:
        # An error rate can be 0 from the start, if the data is easy.
        is_clear = bool(_LOSSES & words_of(metric))
        return f"its {metric} was exactly {floor} from its first report on, while {usual}", is_clear
    gaps = [(trial.value or 0) - floor for trial in others]
    is_approached = gaps[0] < _NEAR_SHARE * median(gaps)
    if not (is_approached or all(float(gap).is_integer() for gap in gaps)) and (
        learns or _reports(best) == 1 or floor
    ):
        return f"its {metric} is exactly {floor}, while {usual}", False
    return None


def _early_exit(whole: list[Trial], evidence: Evidence) -> tuple[str, bool] | None:
    """Scripts stop early by design too, or for as many epochs as a parameter says."""
    own = _reports(best := whole[0])
    longer = [_reports(trial) for trial in whole if _reports(trial) * _SHORT_SHARE >= own]
    if not longer or best.attempts > 1 or _length_follows_a_parameter(whole, evidence):
        return None
    are_alike = len(set(longer)) == 1 and all(
        _reports(trial) in (own, longer[0]) for trial in whole
    )
    if own > _FEW_REPORTS and not are_alike:
        return None
    usual = number(float(median(longer)))
    seen = f"it ended after {counted(own, 'report')}, where other trainings made {usual}"
    # A choice such as a solver may report in its own way.
    has_own_choice = any(
        isinstance(value, str)
        and all(_reports(t) == own for t in whole if t.record.params.get(name) == value)
        for name, value in best.record.params.items()
    )
    return seen, own == 1 and are_alike and len(longer) > 1 and not has_own_choice


def _length_follows_a_parameter(whole: list[Trial], evidence: Evidence) -> bool:
    for name in evidence.spec.space:
        values = [(trial.record.params.get(name), _reports(trial)) for trial in whole]
        counts = [(value, reports) for value, reports in values if type(value) is int and value]
        ratios, gaps = {r / v for v, r in counts}, {r - v for v, r in counts}
        if len(counts) == len(whole) and 1 in (len(ratios), len(gaps)):
            return True
    return False


def _reports(trial: Trial) -> int:
    return (trial.attempt and (trial.attempt.reports or len(trial.attempt.curve))) or 1
