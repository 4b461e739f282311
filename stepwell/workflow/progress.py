"""Showing a run on stderr as it goes: a live table on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table

from stepwell.errors import StorageError
from stepwell.reporting.messages import origin_lines, step_outcome, trial_outcome
from stepwell.reporting.views import step_row, step_view, text, trials_view, waiting_step_view
from stepwell.storage import retry
from stepwell.storage.ranking import contenders
from stepwell.storage.records.step import StepRecord
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial, progress_interval
from stepwell.text import counted, printable
from stepwell.workflow.callback import Callback

_SECONDS_BETWEEN_LINES = 10


def progress_on_stderr() -> Callback:
    console = Console(stderr=True, force_jupyter=False)
    is_terminal = sys.stderr.isatty() and console.is_interactive
    return LiveProgress(console) if is_terminal else PlainProgress()


class PlainProgress(Callback):
    def __init__(self) -> None:
        self._last_line = time.monotonic()

    def on_preprocess(self, activity: str, fraction: float) -> None:
        if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._say(f"preprocess: {activity}, {fraction:.0%}")

    def on_step_end(self, run: Run, step: StepRecord) -> None:
        if step.step == "preprocess":
            self._say(f"run {run.id}")
        self._say(f"{step.step}: {step_outcome(run, step)}")
        for line in origin_lines(run, step):
            self._say(f"  {line}")
        for finding in step.findings:
            self._say(f"{finding.level} ({finding.code}): {finding.message}")

    def on_trial(self, run: Run, trial: Trial) -> None:
        if trial.finished and trial.kind in (TrialKind.SEARCH, TrialKind.CONFIRMATION):
            self._say(trial_outcome(run, trial))

    def on_wait(self, reason: str) -> None:
        self._say(f"waiting: {reason}")

    def _say(self, line: str) -> None:
        print(printable(line), file=sys.stderr, flush=True)
        self._last_line = time.monotonic()


class LiveProgress(Callback):
    """Steps that have ended scroll away as ordinary output. The rest is redrawn below them."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._spinner = Spinner("dots", style="cyan")
        self._run: Run | None = None
        self._steps_left: list[str] = []
        self._activity = ("", 0.0)
        self._trials: dict[str, Trial] = {}
        self._read: dict[str, tuple[float, Trial]] = {}  # when each was read, and how it stood
        self._live = Live(
            console=console, transient=True, refresh_per_second=6, get_renderable=self._draw
        )

    def on_run_start(self, run: Run) -> None:
        self._run, self._steps_left = run, list(run.record.steps)
        self._trials = {trial.prefix: trial for trial in run.trials.trainings()}
        self._live.start()

    def on_preprocess(self, activity: str, fraction: float) -> None:
        self._activity = (activity, fraction)

    def on_step_end(self, run: Run, step: StepRecord) -> None:
        self._steps_left = self._steps_left[1:]
        title = [text(run.id, "bold")] if step.step == "preprocess" else []
        self._live.refresh()
        self._console.print(Group(*title, *step_view(run, step)))

    def on_trial(self, run: Run, trial: Trial) -> None:
        if trial.kind != TrialKind.SCORING:
            self._trials = self._trials | {trial.prefix: trial}  # a copy: another thread draws

    def on_wait(self, reason: str) -> None:
        self._console.print(text(f"waiting: {reason}", "dim"))

    def close(self) -> None:
        self._live.stop()

    def _draw(self) -> RenderableType:
        return Group(*self._parts(self._run)) if self._run else ""

    def _parts(self, run: Run) -> Iterator[RenderableType]:
        steps, trials = self._steps_left, list(self._trials.values())
        for name in steps[:1]:
            yield step_row(self._spinner, name, self._detail(run, name, trials))
        yield from map(waiting_step_view, steps[1:])
        if trials and "preprocess" not in steps:
            original = (trial for trial in trials if trial.kind != TrialKind.CONFIRMATION)
            best = contenders(original, run.spec, run.objective)[:1]
            running = [trial for trial in trials if not trial.finished]
            newest = [trial for trial in reversed(trials) if trial.finished]
            room = max(self._console.height - len(run.record.steps) - 6, 4)
            wanted = list(dict.fromkeys(each.prefix for each in [*best, *running, *newest]))[:room]
            shown = [t if t.finished else self._latest(t) for t in trials if t.prefix in wanted]
            yield ""
            yield trials_view(run, shown, "running", best[0] if best else None)

    def _latest(self, trial: Trial) -> Trial:
        """It is drawn far more often than it is saved, and also while the store is away."""
        read_at, latest = self._read.setdefault(trial.prefix, (time.monotonic(), trial))
        if time.monotonic() - read_at > progress_interval(trial.store) / 2:
            with suppress(StorageError, OSError), retry.once():
                latest = latest.reread()
            self._read[trial.prefix] = time.monotonic(), latest
        return latest

    def _detail(self, run: Run, step: str, trials: list[Trial]) -> RenderableType:
        if step.startswith("tune"):
            done = sum(trial.finished for trial in trials if trial.kind == TrialKind.SEARCH)
            return _bar(done / max(run.spec.trials, 1), f"{done} of {run.spec.trials} trials")
        if step == "confirm":
            done = sum(t.finished for t in trials if t.kind == TrialKind.CONFIRMATION)
            return text(f"{counted(done, 'training')} with new seeds so far")
        if step == "preprocess":
            activity, fraction = self._activity
            return _bar(fraction, activity)
        return text("baseline" if step == "train" else "")


def _bar(fraction: float, label: str) -> RenderableType:
    row = Table.grid(padding=(0, 1))
    row.add_row(ProgressBar(total=1, completed=fraction, width=24), text(label))
    return row
