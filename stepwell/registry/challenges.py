"""Deciding whether a version becomes the champion."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from stepwell.registry.versions import Versions
from stepwell.spec import Objective
from stepwell.spec.requirements import Constraint, constraints_in
from stepwell.spec.schema import Register
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.step import ChampionScore, Registration
from stepwell.text import listing, number

# Scores the champion on the challenger's test rows. After None, the stored scores are compared.
Compare = Callable[[VersionRecord], ChampionScore | None]
Decision = tuple[bool, str]

_MAX_SHORTFALL = 0.05  # relative. On few rows, even a much worse model is not significantly worse


class Search(NamedTuple):
    """What the challenger's run knows beside the scores."""

    limits: Sequence[Constraint] = ()  # of tune.require
    beaten: Sequence[int | None] = ()  # the trials whose confirmation had a worse mean


NO_SEARCH = Search()


def challenge(
    versions: Versions,
    challenger: VersionRecord,
    rules: Register,
    compare: Compare = lambda champion: None,
    search: Search = NO_SEARCH,
) -> Registration:
    """Promote the challenger if it deserves it. If the champion moves meanwhile, compare again."""
    score = None

    def outcome(promoted: bool, reason: str) -> Registration:
        name, version = challenger.name, challenger.version
        return Registration(
            name=name, version=version, promoted=promoted, reason=reason, champion=score
        )

    while True:
        promotions = versions.promotions()
        for promotion in promotions:
            if promotion.version == challenger.version:
                return outcome(True, promotion.reason)
        last = promotions[-1] if promotions else None
        if refusal := _why_ineligible(challenger, rules, search.limits):
            return outcome(False, refusal)
        wins, reason = True, "there was no champion"
        if last:
            champion = versions.get(last.version)
            score = compare(champion)
            wins, reason = _decide(challenger, champion, score, rules.promote == "not-worse")
            if overriding := _why_superseded(challenger, champion, rules, search):
                wins, reason = True, overriding
            if wins and last.pinned:
                wins, reason = False, f"{champion.reference} is pinned, although {reason}"
        if not wins or versions.promote(challenger.version, reason, after=last):
            return outcome(wins, reason)


def _split_name(challenger: VersionRecord) -> str:
    """A version without test scores is judged by its validation scores."""
    return "test" if challenger.test else "validation"


def _why_superseded(
    challenger: VersionRecord, champion: VersionRecord, rules: Register, search: Search
) -> str | None:
    """For reasons that its score does not show."""
    measured = [each for each in constraints_in(rules.require) if each.metric not in champion.test]
    for limit in (*search.limits, *measured):
        is_known = limit.metric in champion.validation and limit.metric != champion.objective.metric
        if is_known and not limit.holds(champion.validation):
            return f"it meets {limit}, which {champion.reference} misses"
    is_sibling = champion.lineage.run == challenger.lineage.run and not challenger.test
    if is_sibling and champion.lineage.trial in search.beaten:
        return f"with new seeds, its parameters beat those of {champion.reference}"
    return None


def _why_ineligible(
    challenger: VersionRecord, rules: Register, limits: Sequence[Constraint]
) -> str | None:
    if beyond := [str(each) for each in limits if not each.holds(challenger.validation)]:
        return f"it misses tune.require: {', '.join(beyond)}"
    scores = challenger.validation | challenger.test  # only a training may measure its latency
    if unmet := rules.unmet(scores):
        missed = ", ".join(f"{metric} {condition}" for metric, condition in unmet.items())
        absent = [metric for metric in unmet if metric not in scores]
        hint = f" (it reported no {listing(absent)}, only {listing(scores)})" if absent else ""
        is_of_training = unmet.keys() <= challenger.validation.keys() - challenger.test.keys()
        split = "validation" if is_of_training else _split_name(challenger)
        return f"its {split} scores miss register.require: {missed}{hint}"
    return "register.promote is never" if rules.promote == "never" else None


def _decide(
    challenger: VersionRecord, champion: VersionRecord, score: ChampionScore | None, ties_win: bool
) -> Decision:
    if score is None:
        if champion.lineage.dataset != challenger.lineage.dataset:
            return False, (
                f"{champion.reference} had other data, or another target or split, so their scores "
                "cannot be compared. Ask for this version by its number, or promote it by hand"
            )
        stored = champion.test if challenger.test else champion.validation
        score = ChampionScore(version=champion.version, test=stored)
    if score.obstacle:
        return False, f"it cannot be compared with {champion.reference}: {score.obstacle}"
    objective, split = challenger.evaluation_objective, _split_name(challenger)
    metric = objective.metric
    ours = (score.ours or challenger.test or challenger.validation).get(metric)
    if metric not in score.test:
        return False, f"{champion.reference} has no {split} {metric} to compare it with"
    if ours is None or (theirs := score.test[metric]) is None:
        return False, f"{metric} is undefined on the {split} split"
    wins, verb, qualifier = _compare_scores(ours, theirs, objective, score, ties_win)
    value = f" of {number(ours, 5)}" if score.ours else ""
    to_beat = f"the {number(theirs, 5)} of {champion.reference}"
    reason = f"its {split} {metric}{value} {verb} {to_beat}{qualifier}"
    if by_row := score.by_row:
        reason += f": it is better on {by_row.better:,} and worse on {by_row.worse:,}"
        reason += f" of {by_row.rows:,} rows" + (" that are new to both" if score.left_out else "")
    return wins, reason


def _compare_scores(
    ours: float, theirs: float, objective: Objective, score: ChampionScore, ties_win: bool
) -> tuple[bool, str, str]:
    """Whether it wins, and the words before and after the champion's score."""
    lead, by_row = objective.loss(theirs) - objective.loss(ours), score.by_row
    if lead > 0 and by_row is None:
        return True, "beats", ""
    if lead > 0 and by_row and by_row.is_clear:
        return True, "beats", ", by more than luck"
    within_noise = by_row and not by_row.is_behind and -lead <= _MAX_SHORTFALL * abs(theirs)
    if ties_win and (lead >= 0 or within_noise):
        return True, "is no worse than", "" if lead >= 0 else ", but for luck"
    return (False, "beats", ", but that may be luck") if lead > 0 else (False, "does not beat", "")
