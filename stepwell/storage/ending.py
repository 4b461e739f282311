"""Telling, without reading a whole run, that it still stands as it ended."""

from datetime import datetime
from typing import Self

from pydantic import ValidationError

from stepwell.storage import Store, in_parallel
from stepwell.storage.records.base import Part, numbers_in
from stepwell.storage.records.heartbeat import Process
from stepwell.storage.run import Run
from stepwell.storage.status import RunState, is_abandoned

_ANNOUNCED = "index/resumes"


class _Times(Part):
    started: datetime
    ended: datetime | None = None


class Ending(Part):
    """A run goes on only by a resume, or by writing its last step again, as on a retry."""

    resumes: int
    announces_resumes: bool
    succeeded: bool
    step: str
    times: _Times
    killed: tuple[Process, str] | None = None  # its driver, and the key of that one's heartbeat

    @classmethod
    def of(cls, run: Run, state: RunState) -> Self | None:
        """None unless it has ended, and within a step."""
        last = next(reversed(state.steps.values()), None)
        if last is None or last.state != state.status or state.status == "running":
            return None
        driver = None if last.ended else run.record.driver
        return cls(
            resumes=run.resumes,
            announces_resumes=run.record.announces_resumes,
            succeeded=state.status == "succeeded",
            step=last.step,
            times=_Times(started=last.started, ended=last.ended),
            killed=(driver, run.heartbeat_key) if driver else None,
        )

    def is_resumed_or_deleted(self, store: Store, id: str) -> bool:
        names = store.children(f"runs/{id}")
        resumes = numbers_in(store, f"runs/{id}/resumes") if "resumes" in names else []
        return "run.json" not in names or max(resumes, default=0) != self.resumes

    def has_gone_on(self, store: Store, id: str) -> bool:
        if self.killed and not is_abandoned(store, *self.killed):
            return True
        step = store.read(f"runs/{id}/steps/{self.step}.json")
        try:
            return _Times.model_validate_json(step or b"") != self.times
        except ValidationError:
            return True


def announce_resume(run: Run, number: int) -> None:
    """Before the claim, so that one listing shows which runs may have been resumed."""
    run.store.write(f"{_ANNOUNCED}/{run.id}.{number}", b"resumed\n")


def changed(store: Store, endings: dict[str, Ending | None]) -> list[str]:
    """The ids of the runs that have to be read again. All are in the store's listing."""
    trusts_listings = bool(endings) and store.lists_no_empty_folders()
    announced = set(store.children(_ANNOUNCED) if trusts_listings else ())

    def is_unresumed(id: str, ending: Ending) -> bool:
        would_show = trusts_listings and ending.announces_resumes
        return would_show and f"{id}.{ending.resumes + 1}" not in announced

    def has_changed(id: str) -> bool:
        if (ending := endings[id]) is None:
            return True
        is_there = is_unresumed(id, ending) or not ending.is_resumed_or_deleted(store, id)
        return not is_there or ending.has_gone_on(store, id)

    ids = [id for id, e in endings.items() if not (e and e.succeeded and is_unresumed(id, e))]
    # A folder answers at once, and threads would only be in each other's way.
    verdicts = map(has_changed, ids) if store.path() else in_parallel(has_changed, ids)
    return [id for id, verdict in zip(ids, verdicts, strict=True) if verdict]
