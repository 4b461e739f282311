"""What early stopping needs to know of a trial's siblings."""

from datetime import datetime

from pydantic import Field

from stepwell.storage.records.base import Record


class Standings(Record):
    KIND = "standings"

    stage: int  # the last whose trials it is for
    expires: datetime
    length: int  # how often a whole training reports
    # For each number of reports at which a trial is judged, each sibling's best loss by then.
    rungs: dict[int, dict[str, float]] = Field(default_factory=dict)
