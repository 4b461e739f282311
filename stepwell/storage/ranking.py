"""Which of a run's trainings wins: by its value, by the spec's constraints, and by confirmation."""

from collections.abc import Iterable, Sequence

from stepwell.spec import Objective, Spec
from stepwell.spec.requirements import constraints_in, is_feasible
from stepwell.storage.records.step import ConfirmResult, EvaluateResult
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Result, Run
from stepwell.storage.status import RunState
from stepwell.storage.trial import Trial, ranked


def contenders(trainings: Iterable[Trial | None], spec: Spec, objective: Objective) -> list[Trial]:
    """Those that may win, best first. register.require gives way if none meets it."""
    succeeded = ranked(trainings, objective)
    for constraints in (spec.constraints, constraints_in(spec.tune.require)):
        if feasible := [trial for trial in succeeded if is_feasible(trial.metrics, constraints)]:
            return feasible
    return succeeded if "infeasible" in spec.tune.ignore else []


def to_confirm(trainings: Sequence[Trial], spec: Spec, objective: Objective) -> list[Trial]:
    """The best trials, and the baseline for comparison, even if it may not win."""
    if not spec.tune.confirm:
        return []
    best = [t for t in contenders(trainings, spec, objective) if t.kind == TrialKind.SEARCH]
    baseline = [t for t in trainings if t.kind == TrialKind.BASELINE and t.state == "succeeded"]
    return [*best[: spec.tune.confirm], *baseline]


def finalists(trainings: Sequence[Trial], spec: Spec, objective: Objective) -> list[Trial]:
    """Those of which one wins, unless a later trial is better."""
    allowed = contenders(trainings, spec, objective)
    if spec.searches_only_seeds:
        every = ranked(trainings, objective)  # to keep those within limits would pick by luck too
        repeats = [trial for trial in every if trial.kind == TrialKind.SEARCH] or every
        return repeats[len(repeats) // 2 :][:1]  # the median, since the best is only the luckiest
    return [t for t in to_confirm(trainings, spec, objective) if t in allowed] or allowed[:1]


def winner(run: Run, trainings: Sequence[Trial]) -> Trial | None:
    """Once one has been evaluated it stays, whichever release has chosen it."""
    by_number = {trial.record.number: trial for trial in trainings}
    evaluated = _result(run, "evaluate", EvaluateResult)
    if evaluated and evaluated.evaluation and run.spec.registration.trial is None:
        return by_number.get(evaluated.evaluation.trial)
    if run.spec.searches_only_seeds:
        return next(iter(finalists(trainings, run.spec, run.objective)), None)
    if confirmed := confirmation_of(run):
        return by_number.get(confirmed.candidates[0].trial)
    return next(iter(contenders(trainings, run.spec, run.objective)), None)


def leader(run: Run, state: RunState) -> Trial | None:
    """The training that stands for the run: the one that was evaluated, or the best so far."""
    if state.evaluation:
        return run.trials.training(state.evaluation.trial)
    trainings = run.trials.trainings() if state.preprocessed else []
    return winner(run, trainings) if trainings else None


def is_chosen_by_hand(run: Run) -> bool:
    """Whether `register` has been given another training than the winner."""
    if (chosen := run.spec.registration.trial) is None:
        return False
    best = winner(run, run.trials.trainings())
    return not best or best.label != str(chosen)


def confirmation_of(run: Run) -> ConfirmResult | None:
    """If it has settled the winner."""
    confirmed = _result(run, "confirm", ConfirmResult)
    is_settled = confirmed and confirmed.has_winner and not run.spec.searches_only_seeds
    return confirmed if is_settled else None


def values_with_new_seeds(run: Run, trial: int | None) -> list[float]:
    confirmed = _result(run, "confirm", ConfirmResult)
    candidates = confirmed.candidates if confirmed else []
    return next((each.values for each in candidates if each.trial == trial), [])


def on_target(trainings: Iterable[Trial | None], spec: Spec, objective: Objective) -> Trial | None:
    """The best that meets all constraints, if it is as good as tune.target."""
    if (target := spec.tune.target) is None:
        return None
    succeeded, constraints = ranked(trainings, objective), spec.constraints
    best = next((trial for trial in succeeded if is_feasible(trial.metrics, constraints)), None)
    return best if best and objective.loss(best.value or 0) <= objective.loss(target) else None


def pareto_front(trainings: Iterable[Trial], spec: Spec, objective: Objective) -> list[Trial]:
    """Those that no other beats in both metrics, in the order of the first."""
    if (second := spec.second_objective) is None:
        return []
    losses = [
        (objective.loss(trial.value or 0), second.loss(value), trial)
        for trial in contenders(trainings, spec, objective)
        if (value := trial.metrics.get(second.metric)) is not None
    ]
    front, least = [], float("inf")
    for _, loss, trial in sorted(losses, key=lambda each: each[:2]):
        if loss < least:
            front.append(trial)
            least = loss
    return front


def _result(run: Run, name: str, kind: type[Result]) -> Result | None:
    step = run.step(name) if name in run.record.steps else None
    succeeded = step.result if step and step.state == "succeeded" else None
    return succeeded if isinstance(succeeded, kind) else None
