"""Deciding whether a version becomes the champion."""

from collections.abc import Callable

from stepwell.registry.versions import Versions
from stepwell.spec import Objective
from stepwell.spec.schema import Register
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.step import ChampionScore, Registration
from stepwell.text import listing, number

# It scores a champion beside the challenger. None leaves them to their stored scores.
Compare = Callable[[VersionRecord], ChampionScore | None]
Verdict = tuple[bool, str]

_MOST_BEHIND = 0.05  # few rows show nothing to be worse


def challenge(
    versions: Versions,
    challenger: VersionRecord,
    rules: Register,
    compare: Compare = lambda champion: None,
) -> Registration:
    """Promote the challenger if it deserves it. If the champion moves meanwhile, compare again."""
    rival = None

    def outcome(promoted: bool, reason: str) -> Registration:
        name, version = challenger.name, challenger.version
        return Registration(
            name=name, version=version, promoted=promoted, reason=reason, champion=rival
        )

    while True:
        promotions = versions.promotions()
        for promotion in promotions:
            if promotion.version == challenger.version:
                return outcome(True, promotion.reason)
        last = promotions[-1] if promotions else None
        if refusal := _refusal(challenger, rules):
            return outcome(False, refusal)
        wins, reason = True, "there was no champion"
        if last:
            champion = versions.get(last.version)
            rival = compare(champion)
            wins, reason = _judge(challenger, champion, rival, rules.promote == "not-worse")
            if wins and last.pinned:
                wins, reason = False, f"{champion.reference} is pinned, although {reason}"
        if not wins or versions.promote(challenger.version, reason, after=last):
            return outcome(wins, reason)


def _split(challenger: VersionRecord) -> str:
    """Without test scores, it is judged by those of validation."""
    return "test" if challenger.test else "validation"


def _refusal(challenger: VersionRecord, rules: Register) -> str | None:
    scores = challenger.test or challenger.validation
    if unmet := rules.unmet(scores):
        missed = ", ".join(f"{metric} {condition}" for metric, condition in unmet.items())
        absent = [metric for metric in unmet if metric not in scores]
        hint = f" (it reported no {listing(absent)}, only {listing(scores)})" if absent else ""
        return f"its {_split(challenger)} scores miss register.require: {missed}{hint}"
    return "register.promote is never" if rules.promote == "never" else None


def _judge(
    challenger: VersionRecord, champion: VersionRecord, rival: ChampionScore | None, ties_win: bool
) -> Verdict:
    if rival is None:
        if champion.lineage.dataset != challenger.lineage.dataset:
            return False, (
                f"{champion.reference} had other data, or another target or split, so their scores "
                "cannot be compared. Ask for this version by its number, or promote it by hand"
            )
        stored = champion.test if challenger.test else champion.validation
        rival = ChampionScore(version=champion.version, test=stored)
    if rival.obstacle:
        return False, f"it cannot be compared with {champion.reference}: {rival.obstacle}"
    objective, split = challenger.judged_by, _split(challenger)
    metric = objective.metric
    ours = (rival.ours or challenger.test or challenger.validation).get(metric)
    if metric not in rival.test:
        return False, f"{champion.reference} has no {split} {metric} to compare it with"
    if ours is None or (theirs := rival.test[metric]) is None:
        return False, f"{metric} is undefined on the {split} split"
    wins, verb, luck = _weigh(ours, theirs, objective, rival, ties_win)
    value = f" of {number(ours, 5)}" if rival.ours else ""
    to_beat = f"the {number(theirs, 5)} of {champion.reference}"
    reason = f"its {split} {metric}{value} {verb} {to_beat}{luck}"
    if by_row := rival.by_row:
        reason += f": it is better on {by_row.better:,} and worse on {by_row.worse:,}"
        reason += f" of {by_row.rows:,} rows" + (" that are new to both" if rival.left_out else "")
    return wins, reason


def _weigh(
    ours: float, theirs: float, objective: Objective, rival: ChampionScore, ties_win: bool
) -> tuple[bool, str, str]:
    """Whether it wins, and the words before and after the champion's score."""
    lead, by_row = objective.loss(theirs) - objective.loss(ours), rival.by_row
    if lead > 0 and by_row is None:
        return True, "beats", ""
    if lead > 0 and by_row and by_row.is_clear:
        return True, "beats", ", by more than luck"
    near = by_row and not by_row.is_behind and -lead <= _MOST_BEHIND * abs(theirs)
    if ties_win and (lead >= 0 or near):
        return True, "is no worse than", "" if lead >= 0 else ", but for luck"
    return (False, "beats", ", but that may be luck") if lead > 0 else (False, "does not beat", "")
