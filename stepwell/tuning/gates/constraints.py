"""What a search was asked to reach: tune.require, tune.tradeoff and tune.target."""

from stepwell.spec.requirements import Constraint, constraints_in, is_feasible
from stepwell.storage.ranking import contenders
from stepwell.storage.records.base import Finding, note, stop, warning
from stepwell.storage.trial import Trial, ranked
from stepwell.text import counted, listing, number, suggest
from stepwell.tuning.evidence import Evidence
from stepwell.tuning.gates.budget import seconds_left


def metric_unreported(evidence: Evidence) -> Finding | None:
    tune, succeeded = evidence.spec.tune, ranked(evidence.trainings, evidence.objective)
    reported = sorted({name for trial in succeeded for name in trial.metrics})
    keys = dict.fromkeys(tune.tradeoff, "tune.tradeoff") | dict.fromkeys(
        tune.require, "tune.require"
    )
    if not (succeeded and (name := next((each for each in keys if each not in reported), None))):
        return None
    who = "No training has" if len(succeeded) > 1 else f"{succeeded[0].name.capitalize()} has not"
    return stop(
        "metric-unreported",
        f"{who} reported {name}, which {keys[name]} names. {suggest(name, reported)} "
        f"Or have the script print {name}=VALUE.",
    )


def infeasible(evidence: Evidence) -> Finding | None:
    required = constraints_in(evidence.spec.tune.require)
    succeeded = ranked(evidence.trainings, evidence.objective)
    is_over = not evidence.left or not seconds_left(evidence)
    if not succeeded or any(is_feasible(trial.metrics, required) for trial in succeeded):
        return None
    if metric_unreported(evidence) or not (is_over or evidence.has_enough_trials):
        return None
    seen = f"None of {counted(len(succeeded), 'training')} meets tune.require"
    nearest = " ".join(_nearest(constraint, succeeded) for constraint in required)
    if not is_over:
        return warning("infeasible", f"{seen} so far. {nearest}")
    return stop(
        "infeasible",
        f"{seen}, so there is no winner. {nearest} Resume with a looser tune.require or with more "
        "--trials, or rerun with another tune.space.",
    )


def target_reached(evidence: Evidence) -> Finding | None:
    spared = evidence.spec.trials - sum(
        t.finished and t.state != "cancelled" for t in evidence.trials
    )
    if not ((best := evidence.on_target) and spared and _is_last_gate(evidence)):
        return None
    return note(
        "target-reached",
        f"{best.name.capitalize()} has {evidence.objective.metric} {number(best.value)}, which "
        f"meets tune.target, {number(evidence.spec.tune.target)}. That ends the search, and spares "
        f"{counted(spared, 'trial')}.",
    )


def better_but_infeasible(evidence: Evidence) -> Finding | None:
    """Or the winner would seem to be a mistake, beside the table of all trials."""
    spec, objective = evidence.spec, evidence.objective
    best = ranked(evidence.trainings, objective)[:1]
    allowed = contenders(evidence.trainings, spec, objective)
    if not _is_last_gate(evidence) or not allowed or allowed[0] is best[0]:
        return None
    missed = [each for each in spec.constraints if not each.holds(best[0].metrics)]
    return note(
        "constrained",
        f"{best[0].name.capitalize()} has the best {objective.metric}, {number(best[0].value)}, "
        f"but cannot win: it misses {listing(map(str, missed))}.",
    )


def _is_last_gate(evidence: Evidence) -> bool:
    """It judges again whenever a resume changes the limits, so its notes do not go stale."""
    return evidence.stage == evidence.spec.tune.stages


def _nearest(constraint: Constraint, succeeded: list[Trial]) -> str:
    values = [(v, t) for t in succeeded if (v := t.metrics.get(constraint.metric)) is not None]
    if not values:
        return f"No {constraint.metric} was finite."
    value, trial = min(values, key=lambda each: constraint.violation(each[0]))
    return f"For {constraint}, {trial.name} does best, with {number(value)}."
