"""The searcher on a machine or in a Slurm job: Optuna proposes, and the launcher runs."""

import math
import time
from collections.abc import Sequence
from importlib import import_module

from stepwell.engines.local.processes import Launcher, Site
from stepwell.storage.records.run import Run
from stepwell.storage.records.trial import Trial
from stepwell.workflow.callback import Callback


class OptunaSearcher:
    def __init__(
        self, run: Run, site: Site, watcher: Callback, needed_later: Sequence[str] = ()
    ) -> None:
        """The modules in `needed_later` are imported while the baseline trains."""
        self._run, self._site, self._watcher = run, site, watcher
        self._launcher = Launcher(run, site)
        self._needed_later = needed_later
        self._stage: int | None = None

    def train(self, trial: Trial) -> Trial:
        while not trial.finished:
            self._start(trial)
            for module in self._needed_later:
                import_module(module)
            trial = self._launcher.wait() or trial
        self._watcher.trial_ended(self._run, trial)
        return trial

    def advance(self, stage: int, wanted: int, seconds: float = math.inf) -> list[Trial]:
        if stage != self._stage:
            self._begin(stage)
        deadline = time.monotonic() + seconds
        while True:
            self._fill_slots(stage, wanted)
            ended = self._launcher.wait(deadline - time.monotonic())
            if ended is None:
                break
            assert ended.record.number is not None
            self._trials[ended.record.number] = ended
            if ended.finished:
                self._search.tell(ended)
                self._watcher.trial_ended(self._run, ended)
                break
            self._unfinished.append(ended)
        # A budget counts the time of those that run. Each is finished only once it is waited for.
        read = ((trial, trial if trial.finished else trial.reread()) for trial in self._trials)
        return [before if now.finished else now for before, now in read]

    def parallel(self) -> int:
        return self._site.capacity

    def image(self) -> str | None:
        return self._site.image

    def cancel(self) -> None:
        for trial in self._launcher.cancel_all():
            self._watcher.trial_ended(self._run, trial)
        for trial in self._run.trials():
            if not trial.finished:
                self._watcher.trial_ended(self._run, trial.cancel())
        self._stage = None

    def _fill_slots(self, stage: int, wanted: int) -> None:
        while (self._unfinished or len(self._trials) < wanted) and self._site.has_room:
            if not self._unfinished:
                trial = self._run.add_trial(len(self._trials), stage, self._search.ask())
                self._trials.append(trial)
                self._unfinished.append(trial)
            self._start(self._unfinished.pop(0))

    def _begin(self, stage: int) -> None:
        """From the records alone, so that it does not matter which process ran earlier stages."""
        from stepwell.tuning.samplers.optuna import Search

        self._stage, self._trials = stage, self._run.trials()
        self._search = Search(self._run.spec, self._run.objective, self._trials)
        self._unfinished = [trial for trial in self._trials if not trial.finished]

    def _start(self, trial: Trial) -> None:
        self._launcher.start(trial)
        self._watcher.trial_started(self._run, trial)
