"""What early stopping needs to know of a trial's siblings."""

from datetime import datetime

from pydantic import Field

from stepwell.storage.records.base import Part, Record


class Bar(Part):
    loss: float  # that a trial must be able to reach
    gain: float  # that any trial may still make from here, going by the best trainings


class Standings(Record):
    KIND = "standings"

    stage: int  # the last whose trials it is for
    expires: datetime
    length: int  # how often a whole training reports
    # For each searched parameter that sets a training's length, the most that has run to its end.
    longest: dict[str, float] = Field(default_factory=dict)
    # Both are by the number of reports at which a trial is judged.
    bars: dict[int, Bar] = Field(default_factory=dict)  # for `predicted`
    # For `asha` and `median`: each sibling's best loss by then.
    rungs: dict[int, dict[str, float]] = Field(default_factory=dict)
