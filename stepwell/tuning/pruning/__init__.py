"""Early stopping. The tuner stores the standings, and each trial's harness judges by them.

This runs in users' own images too, so it is pure Python.
"""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import timedelta
from statistics import median_low

from stepwell.errors import StorageError
from stepwell.runner.metrics.curve import Curve
from stepwell.spec import Spec
from stepwell.spec.requirements import is_feasible
from stepwell.storage import retry
from stepwell.storage.records.base import now
from stepwell.storage.records.standings import Standings
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial, progress_interval
from stepwell.tuning.pruning.lengths import is_longer, longest_settings
from stepwell.tuning.pruning.prediction import Predictor, examples_among
from stepwell.tuning.pruning.progress import Progress, longest
from stepwell.tuning.pruning.ranking import ranks_low, rungs

_MAX_SIBLINGS = 64  # so that a trial costs no more in a long search
_TUNERS_MAX_SECONDS = 120  # between two writes of the standings
_SECONDS_TO_READ = 1  # after which the harness turns to its program again


def may_set_the_bar(trial: Trial, spec: Spec) -> bool:
    metrics = trial.attempt.metrics if trial.attempt else {}
    return trial.state != "failed" and is_feasible(metrics, spec.constraints)


def standings_of(
    run: Run,
    stage: int,
    baseline: Trial | None,
    trials: Sequence[Trial],
    valid_seconds: float = _TUNERS_MAX_SECONDS,
) -> Standings:
    spec, objective, expires = run.spec, run.objective, now() + timedelta(seconds=valid_seconds)
    planned = spec.workload.steps(run.epochs)
    if spec.early_stopping == "predicted":
        trainings = [trial for trial in (baseline, *trials) if trial]
        length = planned or longest(trainings, objective)
        examples = examples_among((t for t in trainings if may_set_the_bar(t, spec)), objective)
        bars = Predictor(spec, objective, length).bars(examples)
        most = longest_settings(spec, objective, trainings)
        return Standings(stage=stage, expires=expires, length=length, bars=bars, longest=most)

    siblings = [t for t in (baseline, *trials[-_MAX_SIBLINGS:]) if t and may_set_the_bar(t, spec)]
    curves = {trial.label: Progress.of(trial, objective) for trial in siblings}
    whole = [curves[trial.label].reports for trial in siblings if trial.state == "succeeded"]
    length = planned or median_low(whole or [0])

    def losses(rung: int) -> dict[str, float]:
        found = {label: each.best_after(rung, objective) for label, each in curves.items()}
        return {label: loss for label, loss in found.items() if loss is not None}

    by_rung = {rung: losses(rung) for rung in rungs(spec.early_stopping, length)}
    return Standings(stage=stage, expires=expires, length=length, rungs=by_rung)


def should_prune(
    run: Run, standings: Standings, trial: Trial, progress: Progress, rung: int
) -> bool:
    if is_longer(trial.record.params, standings.longest):
        return False
    if bar := standings.bars.get(rung):
        # It may be past the rung, if the first result came late, and all that it has shown counts.
        predictor = Predictor(run.spec, run.objective, standings.length)
        return predictor.falls_short(progress, progress.reports, bar)
    others = [loss for sibling, loss in standings.rungs[rung].items() if sibling != trial.label]
    return ranks_low(run.spec.early_stopping, progress.best_after(rung, run.objective), others)


class Pruner:
    """It reads in a thread. While the store is away, it judges by what it has read before."""

    def __init__(self, run: Run, trial: Trial) -> None:
        self._run, self._trial, self._stage = run, trial, trial.record.stage
        self._judged = Progress.of(trial, run.objective).reports  # more than 0 after a restart
        self._method = run.spec.early_stopping if trial.kind == TrialKind.SEARCH else "none"
        self._standings: Standings | None = None
        self._thread, self._stale_at = ThreadPoolExecutor(1), 0.0
        self._reading: Future[None] | None = None
        self._began = time.monotonic()

    def __call__(self, curve: Curve) -> bool:
        """Whether to stop the trial now."""
        if self._method == "none" or not curve.reports:
            return False
        # Until a training has ended, or met the constraints, there are no rungs to go by.
        has_rungs = self._standings and (self._standings.bars or self._standings.rungs)
        if (not has_rungs or self._rung(curve)) and not self._refresh():
            return False
        if not (self._standings and (rung := self._rung(curve))):
            return False
        self._judged = rung
        progress = Progress(curve.values(), curve.reports)
        return should_prune(self._run, self._standings, self._trial, progress, rung)

    def _rung(self, curve: Curve) -> int | None:
        """The one at which it is due to be judged."""
        if self._standings is None or curve.reports >= self._standings.length:
            return None
        every = self._standings.bars or self._standings.rungs
        return max((rung for rung in every if self._judged < rung <= curve.reports), default=None)

    def _refresh(self) -> bool:
        """Whether the standings are as new as they can be."""
        if self._reading is None or (self._reading.done() and time.monotonic() > self._stale_at):
            self._reading = self._thread.submit(self._read)
            wait([self._reading], _SECONDS_TO_READ)
        return self._reading.done()

    def _read(self) -> None:
        run = self._run
        with suppress(StorageError, OSError), retry.once():
            kept = Standings.find(run.store, run.standings_key)
            if kept and kept.stage >= self._stage and now() < kept.expires:
                self._standings = kept
            else:
                self._work_out()
        self._stale_at = time.monotonic() + progress_interval(run.store)

    def _work_out(self) -> None:
        """An array has no tuner, so whichever trial finds the standings stale renews them."""
        run, trials = self._run, self._run.trials
        seconds = progress_interval(run.store, time.monotonic() - self._began)
        self._standings = standings_of(
            run, self._stage, trials.baseline(), trials.search(), seconds
        )
        run.store.write(run.standings_key, self._standings.encode())
