"""A folder of event files that follows a run in any store."""

from pathlib import Path

from stepwell.reporting.tensorboard.events import TrialEvents
from stepwell.storage import in_parallel
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial


class EventsCopy:
    """Each training's curve and parameters and, below them, the events that it wrote itself."""

    def __init__(self, run: Run, folder: Path) -> None:
        self._run, self._folder = run, folder
        self._events: dict[str, TrialEvents] = {}
        self._copied: dict[str, str] = {}  # each object's tag
        self._settled: set[tuple[str, int]] = set()  # attempts that can add nothing

    def catch_up(self) -> None:
        if (reopened := Run(self._run.store, self._run.first_record)).resumes != self._run.resumes:
            self._run = reopened  # trials that had ended may run again
        trainings = self._run.trials.trainings()
        in_parallel(
            self._follow, (t for t in trainings if (t.label, t.attempts) not in self._settled)
        )

    def _follow(self, trial: Trial) -> None:
        folder = self._folder / trial.label
        self._events.setdefault(trial.label, TrialEvents(folder)).catch_up(trial)
        logged = trial.store.entries(trial.logs_key)
        new = [e for e in logged if "tfevents" in e.key and self._copied.get(e.key) != e.tag]
        trial.store.download(trial.logs_key, folder / "logs", only=new)
        self._copied |= {entry.key: entry.tag for entry in new}
        if trial.finished:
            self._settled.add((trial.label, trial.attempts))
