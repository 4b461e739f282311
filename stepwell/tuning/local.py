"""The searcher for one machine: Optuna proposes, and the launcher runs."""

from stepwell.progress import Watcher
from stepwell.records.run import Run
from stepwell.records.trial import Trial
from stepwell.trials.launcher import Launcher


class LocalSearcher:
    def __init__(self, run: Run, launcher: Launcher, watcher: Watcher) -> None:
        self._run, self._launcher, self._watcher = run, launcher, watcher
        self._stage: int | None = None

    def train(self, baseline: Trial) -> Trial:
        self._start(baseline)
        baseline = self._launcher.wait()
        self._watcher.trial_ended(self._run, baseline)
        return baseline

    def advance(self, stage: int, wanted: int) -> list[Trial]:
        """Trials that were interrupted go first."""
        if stage != self._stage:
            self._begin(stage)
        while (self._unfinished or len(self._trials) < wanted) and self._launcher.has_room:
            if not self._unfinished:
                trial = self._run.add_trial(len(self._trials), stage, self._search.ask())
                self._trials.append(trial)
                self._unfinished.append(trial)
            self._start(self._unfinished.pop(0))
        ended = self._launcher.wait()
        assert ended.record.number is not None
        self._trials[ended.record.number] = ended
        self._search.tell(ended)
        self._watcher.trial_ended(self._run, ended)
        return list(self._trials)

    def cancel(self) -> None:
        for trial in self._launcher.cancel_all():
            self._watcher.trial_ended(self._run, trial)

    def _begin(self, stage: int) -> None:
        """From the records alone, so that it does not matter which process ran earlier stages."""
        from stepwell.tuning.search import Search

        self._stage, self._trials = stage, self._run.trials()
        self._search = Search(self._run.spec, self._run.objective, self._trials)
        self._unfinished = [trial for trial in self._trials if not trial.finished]

    def _start(self, trial: Trial) -> None:
        self._launcher.start(trial)
        self._watcher.trial_started(self._run, trial)
