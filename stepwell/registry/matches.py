"""A challenger's score beside one champion's: whether it wins, on what evidence, and in words."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.step import ChampionScore, Grounds, RowComparison
from stepwell.storage.records.trial import Interval, Scores
from stepwell.text import counted, number, span

_MAX_SHORTFALL = 0.05  # relative. On few rows, even a much worse model is not significantly worse


@dataclass(frozen=True)
class Match:
    challenger: VersionRecord
    champion: VersionRecord
    score: ChampionScore | None  # None if the champion was not scored anew
    lead_with_new_seeds: Callable[[VersionRecord], Interval | None]

    @property
    def evidence(self) -> Grounds | None:
        if self._obstacle:
            return None
        return "rows" if self._by_row else "seeds" if self._by_seeds else "values"

    @property
    def lead(self) -> float:
        ours, theirs = self._values
        return self.challenger.evaluation_objective.loss((theirs or 0) - (ours or 0))

    @property
    def is_clear(self) -> bool:
        if self._by_row:
            return self.lead > 0 and self._by_row.is_clear
        is_contradicted = bool(self.challenger.test) and self.lead < 0
        return bool(self._by_seeds and self._by_seeds[0] > 0) and not is_contradicted

    def decide(self, ties_win: bool) -> tuple[bool, str]:
        if self._obstacle:
            return False, self._obstacle
        if self.is_clear and not self._by_row:
            beats = f"with new seeds, its parameters beat those of {self.champion.reference}"
            return True, f"{beats}, by more than luck{self._evidence_in_words()}"
        if self.is_clear:
            return True, self._reason("beats", ", by more than luck")
        if ties_win and (self.lead >= 0 or self._is_behind_by_luck()):
            return True, self._reason("is no worse than", ", but for luck" * (self.lead < 0))
        if self.lead > 0:
            return False, self._reason("beats", ", but that may be luck")
        return False, self._reason("does not beat", "")

    @cached_property
    def _obstacle(self) -> str | None:
        reference, metric = self.champion.reference, self.challenger.evaluation_objective.metric
        if self.score is None and self.champion.lineage.dataset != self.challenger.lineage.dataset:
            return (
                f"{reference} had other data, or another target or split, so their scores "
                "cannot be compared. Ask for this version by its number, or promote it by hand"
            )
        if self.score and self.score.obstacle:
            return f"it cannot be compared with {reference}: {self.score.obstacle}"
        if metric not in self._their_scores:
            return f"{reference} has no {split_name(self.challenger)} {metric} to compare it with"
        if None in self._values:
            return f"{metric} is undefined on the {split_name(self.challenger)} split"
        return None

    @property
    def _their_scores(self) -> Scores:
        stored = self.champion.test if self.challenger.test else self.champion.validation
        return self.score.test if self.score else stored

    @property
    def _values(self) -> tuple[float | None, float | None]:
        challenger, metric = self.challenger, self.challenger.evaluation_objective.metric
        ours = (self.score and self.score.ours) or challenger.test or challenger.validation
        return ours.get(metric), self._their_scores.get(metric)

    @property
    def _by_row(self) -> RowComparison | None:
        return self.score.by_row if self.score else None

    @cached_property
    def _by_seeds(self) -> Interval | None:
        are_alike = self.challenger.is_validated_like(self.champion)
        return self.lead_with_new_seeds(self.champion) if are_alike else None

    def _is_behind_by_luck(self) -> bool:
        is_small = -self.lead <= _MAX_SHORTFALL * abs(self._values[1] or 0)
        return bool((rows := self._by_row) and rows.interval and not rows.is_behind and is_small)

    def _reason(self, verb: str, qualifier: str) -> str:
        ours, theirs = self._values
        score = f"{split_name(self.challenger)} {self.challenger.evaluation_objective.metric}"
        value = f" of {number(ours, 5)}" if self.score and self.score.ours else ""
        to_beat = f"the {number(theirs, 5)} of {self.champion.reference}"
        return f"its {score}{value} {verb} {to_beat}{qualifier}{self._evidence_in_words()}"

    def _evidence_in_words(self) -> str:
        if not (self.score and (by_row := self.score.by_row)):
            seeds = self._by_seeds
            return f": the 95% interval of its mean's lead is {span(seeds)}" if seeds else ""
        rows = f"{by_row.rows:,} rows" + " that are new to both" * bool(self.score.left_out)
        if by_row.units and by_row.unit != "row":
            rows += f", in {counted(by_row.units, by_row.unit)}"
        lead = f" (95% interval of its lead: {span(by_row.interval)})" if by_row.interval else ""
        return f": it is better on {by_row.better:,} and worse on {by_row.worse:,} of {rows}{lead}"


def split_name(challenger: VersionRecord) -> str:
    """A version without test scores is judged by its validation scores."""
    return "test" if challenger.test else "validation"
