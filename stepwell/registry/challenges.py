"""Deciding whether a version becomes the champion."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from stepwell.registry.matches import Match, split_name
from stepwell.registry.versions import Versions
from stepwell.spec.requirements import Constraint, constraints_in
from stepwell.spec.schema import Register
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.step import ChampionScore, Registration
from stepwell.storage.records.trial import Interval
from stepwell.text import listing

# Scores the champion on the challenger's test rows. After None, the stored scores are compared.
Compare = Callable[[VersionRecord], ChampionScore | None]


class Search(NamedTuple):
    """What the challenger's run knows beside the scores."""

    limits: Sequence[Constraint] = ()  # of tune.require
    lead_with_new_seeds: Callable[[VersionRecord], Interval | None] = lambda champion: None


NO_SEARCH = Search()


class _Decision(NamedTuple):
    wins: bool
    reason: str
    unbeaten: Sequence[int] = ()


def challenge(
    versions: Versions,
    challenger: VersionRecord,
    rules: Register,
    compare: Compare = lambda champion: None,
    search: Search = NO_SEARCH,
) -> Registration:
    """Promote the challenger if it deserves it. If the champion moves meanwhile, compare again."""
    outcome = Registration(
        name=challenger.name, version=challenger.version, promoted=False, reason=""
    )

    def meet(version: int) -> Match:
        champion = versions.get(version)
        return Match(challenger, champion, compare(champion), search.lead_with_new_seeds)

    while True:
        promotions = versions.promotions()
        for promotion in promotions:
            if promotion.version == challenger.version:
                return outcome.replace(promoted=True, reason=promotion.reason)
        last = promotions[-1] if promotions else None
        if refusal := _why_ineligible(challenger, rules, search.limits):
            return outcome.replace(reason=refusal)
        decision = _Decision(True, "there was no champion")
        if last:
            met = meet(last.version)
            outcome = outcome.replace(champion=met.score, evidence=met.evidence)
            decision = _decide(met, map(meet, last.unbeaten), rules, search.limits)
            if decision.wins and last.pinned:
                reason = f"{met.champion.reference} is pinned, although {decision.reason}"
                decision = _Decision(False, reason)
        wins, reason, unbeaten = decision
        if not wins or versions.promote(challenger.version, reason, last, unbeaten=unbeaten):
            return outcome.replace(promoted=wins, reason=reason)


def _decide(
    met: Match, earlier: Iterable[Match], rules: Register, limits: Sequence[Constraint]
) -> _Decision:
    """`earlier` are scored only if they are needed."""
    if overriding := _why_superseded(met.challenger, met.champion, rules, limits):
        return _Decision(True, overriding)
    wins, reason = met.decide(ties_win := rules.promote == "not-worse")
    if not (wins and ties_win):
        return _Decision(wins, reason)
    comparable = [each for each in earlier if each.evidence == "rows"]
    if not met.is_clear and (refusal := _why_slipping(comparable)):
        return _Decision(False, refusal)
    return _Decision(True, reason, _unbeaten([*comparable, met]))


def _why_slipping(earlier: Sequence[Match]) -> str | None:
    """Losses that are each too small to see must not add up."""
    for each in earlier:
        holds, reason = each.decide(ties_win=True)
        if not holds:
            return f"it has slipped behind an earlier champion: {reason}"
    return None


def _unbeaten(matches: Sequence[Match]) -> list[int]:
    """Of those that may be better: the first, which luck cannot dislodge, and today's best."""
    standing = [each for each in matches if each.evidence == "rows" and not each.is_clear]
    kept = [standing[0], min(standing, key=lambda each: each.lead)] if standing else []
    return sorted({each.champion.version for each in kept})


def _why_superseded(
    challenger: VersionRecord,
    champion: VersionRecord,
    rules: Register,
    limits: Sequence[Constraint],
) -> str | None:
    """For reasons that its score does not show."""
    measured = [each for each in constraints_in(rules.require) if each.metric not in champion.test]
    for limit in (*limits, *measured):
        is_known = limit.metric in champion.validation and limit.metric != champion.objective.metric
        if is_known and not limit.holds(champion.validation):
            return f"it meets {limit}, which {champion.reference} misses"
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
        split = "validation" if is_of_training else split_name(challenger)
        return f"its {split} scores miss register.require: {missed}{hint}"
    return "register.promote is never" if rules.promote == "never" else None
