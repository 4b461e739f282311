"""A search's outcome in words: its winner, how that was confirmed, and the front of a tradeoff."""

from collections.abc import Iterator, Sequence

from stepwell.reporting.gains import gain_sentence, verdict
from stepwell.reporting.summary import Json, Summary
from stepwell.spec.requirements import constraints_in
from stepwell.storage.ranking import confirmation_of
from stepwell.storage.records.trial import Scores
from stepwell.storage.run import Run
from stepwell.storage.status import RunState
from stepwell.storage.trial import Trial, training_name
from stepwell.text import counted, duration, number, scores, settings
from stepwell.tuning.savings import would_have_saved

_MAX_ON_FRONT = 8  # the summary and the report have all


def objective_name(run: Run) -> str:
    """Only of the built-in loop is it known on which rows it was measured."""
    return "validation " * run.spec.workload.is_network + run.objective.metric


def mean_and_std(candidate: Json) -> str:
    spread = "" if candidate["std"] is None else f" ± {number(candidate['std'], 2)}"
    return number(candidate["mean"]) + spread


def result_lines(run: Run, summary: Summary) -> Iterator[str]:
    best, state = summary["best"], RunState.of(run)
    if best and summary["repeats"]:
        yield _repeats(run, summary["repeats"], best)
    elif best:
        yield from (_confirmed if confirmation_of(run) else _best)(run, summary, best)
    chosen = run.spec.registration.trial
    trial = None if chosen is None else run.trials.named(chosen)
    if trial and not (best and best["trial"] == trial.record.number):
        yield _chosen(run, trial)
    shipped = trial.record.number if trial else best["trial"] if best else None
    yield from filter(None, [gain_sentence(run, state, shipped)])
    for target, values in (summary["test_by_target"] or {}).items():
        yield f"For {target!r}: test {scores(values)}."
    if summary["boosting"] and summary["test"]:
        yield _against_boosting(run, summary["test"], summary["boosting"])
    yield from _front(run, summary["front"], best)


def savings_line(run: Run, trainings: Sequence[Trial], best: Trial | None) -> str | None:
    """What early stopping would have done, where it was off and could have been on."""
    spec = run.spec
    if spec.early_stopping != "none" or spec.tune.tradeoff:
        return None
    if (savings := would_have_saved(spec, run.objective, trainings)) is None:
        return None
    if not savings.trials:
        return "Early stopping was off. It would have stopped none of these trials."
    is_lost = best is not None and best.label in savings.stopped
    outcome = (
        "But it would have stopped the winner too." if is_lost else "It would have kept the winner."
    )
    return (
        f"Early stopping was off. It would have stopped {counted(savings.trials, 'trial')}, and "
        f"saved about {duration(savings.seconds)}, or {savings.share:.0%} of the training time. "
        f"{outcome if best else ''} To turn it on: --set tune.early_stopping=predicted"
    )


def _best(run: Run, summary: Summary, best: Json) -> Iterator[str]:
    before = (summary["baseline"] or {}).get("value")
    result = f"{objective_name(run)} {number(best['value'])}"
    within = _within_constraints(run, best)
    if best["trial"] is not None:
        against = "" if before is None else f", against the baseline's {number(before)}"
        yield f"Trial {best['trial']} is best{within}: {result}{against}."
        yield f"  {settings(best['params'])}"
    elif summary["trials"]:
        yield f"No trial{within} beat the baseline's {result}."
    else:
        yield f"The baseline has {result}."


def _confirmed(run: Run, summary: Summary, best: Json) -> Iterator[str]:
    [first, *others] = summary["confirmation"]
    baseline = next((each for each in others if each["trial"] is None), None)
    is_told = summary["gain"] and summary["gain"]["evidence"] == "confirmation"
    has_mean = baseline and baseline["mean"] is not None and not is_told
    against = baseline and has_mean and f", against the baseline's {mean_and_std(baseline)}"
    yield (
        f"{training_name(best['trial']).capitalize()} is best{_within_constraints(run, best)}, by "
        f"its mean over {counted(len(first['values']), 'new seed')}: {objective_name(run)} "
        f"{mean_and_std(first)}{against or ''}."
    )
    yield from [f"  {settings(best['params'])}"] * (best["trial"] is not None)


def _repeats(run: Run, repeats: Json, median: Json) -> str:
    name = training_name(median["trial"]).capitalize()
    return (
        f"The trials differ only in their seed. Over {counted(repeats['count'], 'seed')}, the mean "
        f"{objective_name(run)} is {mean_and_std(repeats)}. {name} stands for them, with the "
        f"median, {number(median['value'])}."
    )


def _within_constraints(run: Run, best: Json) -> str:
    """Those that it is known to meet."""
    trial = run.trials.training(best["trial"]) if run.spec.constraints else None
    values = trial.metrics if trial else {}
    met = [str(c) for c in run.spec.constraints if c.metric in values and c.holds(values)]
    return f" with {' and '.join(dict.fromkeys(met))}" if met else ""


def _front(run: Run, front: list[Json], best: Json | None) -> Iterator[str]:
    if not (front and (second := run.spec.second_objective)):
        return
    first = run.objective.metric
    if len(front) == 1:
        who = training_name(front[0]["trial"])
        if best and best["trial"] == front[0]["trial"]:
            yield f"{who.capitalize()} has the best {second.metric} too."
        else:
            yield f"By single values, {who} has the best {first} and {second.metric}."
        return
    yield f"No training beats these {len(front):,} in both {first} and {second.metric}:"
    places = {round(n * (len(front) - 1) / (_MAX_ON_FRONT - 1)) for n in range(_MAX_ON_FRONT)}
    for each in (front[place] for place in sorted(places)):
        values = {first: each["value"], second.metric: each["metrics"][second.metric]}
        yield f"  {training_name(each['trial'])}: {scores(values)}"
    yield from [f"  and {len(front) - len(places):,} between them"] * (len(front) > len(places))


def _chosen(run: Run, trial: Trial) -> str:
    required = constraints_in(run.spec.tune.require)
    missed = " and ".join(str(each) for each in required if not each.holds(trial.metrics))
    return (
        f"You chose {trial.name}, with {objective_name(run)} {number(trial.value)}."
        + f" It misses {missed}." * bool(missed)
    )


def _against_boosting(run: Run, test: Scores, boosting: Json) -> str:
    whole = boosting["rows"] == run.manifest.splits["train"].rows
    data = "the same split" if whole else f"{boosting['rows']:,} of the training rows"
    model = f"default gradient boosting, trained in {duration(boosting['seconds'])} on {data}"
    objective = run.spec.evaluate.objective(run.objective)
    ours, theirs = test.get(objective.metric), boosting["test"].get(objective.metric)
    if ours is None or theirs is None:  # a command may name its metrics in another way
        return f"For comparison, {model}, has test {scores(boosting['test'])}."
    values = f"Its test {objective.metric} is {number(ours)}, against {number(theirs)} for {model}"
    by_row = boosting["by_row"] or {}
    is_known = by_row.get("interval") is not None
    return f"{values}: {verdict(by_row['lead'], by_row['interval'])}." if is_known else f"{values}."
