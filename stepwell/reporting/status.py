"""What `status` prints: all of a run, or as much of it as fits on one screen."""

import math
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import groupby, pairwise
from typing import Any

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from stepwell.reporting import views
from stepwell.reporting.messages import closing_lines, command_line, time_left
from stepwell.reporting.summary import summarize
from stepwell.reporting.views import lines_of, text
from stepwell.storage.jobs import jobs_of
from stepwell.storage.ranking import winner
from stepwell.storage.records.base import Finding
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.status import RunState, shown_state
from stepwell.storage.trial import Trial, ranked
from stepwell.text import counted, printable

Parts = dict[str, list[str]]  # the lines of each part of the screen, from the top

_IS_DETAIL = re.compile(r"^ |:$|^The report is |^Its files are in ")


class StatusScreen:
    def __init__(self, run: Run, console: Console) -> None:
        self._run, self._console, self._state = run, console, RunState.of(run)
        self._trainings = run.trials.trainings() if self._state.preprocessed else []
        self._jobs = jobs_of(run)
        repeated = run.trials.confirmations() if run.spec.tune.confirm else []
        self._trials = [*self._trainings, *repeated]
        self._best = winner(run, self._trainings) if self._trainings else None
        self._names = list(self._state.steps if self._state.unchanged_since else run.record.steps)
        # These are left to the terminal to fold, so that a command in them can be pasted.
        self._closing = printable("\n".join(closing_lines(run, summarize(run)))).split("\n")
        self._step = cache(self._lines_of_step)

    def whole(self) -> list[str]:
        trials = self._lines("", self._table(self._trials)) if self._trials else []
        return [*self._steps(), *trials, *self._usage(), *self._all_jobs(), "", *self._closing]

    def within(self, height: int) -> list[str]:
        """Begin with the least that will do, and grant each wish for more that still fits."""
        if len(self._trials) < height and self._height(whole := self.whole()) <= height:
            return whole
        parts = self._least()
        for wish in self._wishes(height):
            if self._height(_joined(parts | wish)) <= height:
                parts |= wish
        return _joined(parts)

    def _least(self) -> Parts:
        return {
            "steps": self._steps_in_brief(),
            "findings": self._findings(most=1, lines_each=1),
            "trials": self._some_trials(0),
            "usage": [],
            "jobs": self._some_jobs(0),
            "more": [f"To see all: {command_line(self._run, 'status', self._run.id, '--all')[2:]}"],
            "closing": self._closing_in_brief(lines_each=1),
        }

    def _wishes(self, height: int) -> Iterator[Parts]:
        """The most pressing first. One for a part asks for more than those before it."""
        if self._state.status == "stopped":
            yield from ({"findings": self._findings(1, lines)} for lines in range(2, height))
        yield from ({"jobs": self._some_jobs(count)} for count in (1, 2))
        yield from ({"trials": self._some_trials(count)} for count in (1, 2, 3))
        yield {"closing": self._closing_in_brief(lines_each=3)}
        lines = height if self._state.status == "stopped" else 1
        yield from ({"findings": self._findings(most, lines)} for most in (2, 3, 4))
        yield {"closing": ["", *self._closing]}
        yield from ({"findings": self._findings(most, height)} for most in (4, height))
        yield {"jobs": self._all_jobs()}
        yield {"trials": self._some_trials(5)}
        yield {"steps": self._steps(), "findings": []}
        yield {"usage": self._usage()}
        for count in range(6, min(height, len(self._trials) + 1), 1 + height // 30):
            yield {"trials": self._some_trials(count)}

    def _lines_of_step(self, name: str) -> tuple[list[str], list[str]]:
        """Its row, and what stands below that."""
        step = self._state.steps.get(name)
        row, *below = views.step_view(self._run, step) if step else [views.waiting_step_view(name)]
        return self._lines(row), self._lines(*below)

    def _steps(self) -> list[str]:
        lines = (line for name in self._names for part in self._step(name) for line in part)
        return [*self._lines(text(self._run.id, "bold")), *lines]

    def _steps_in_brief(self) -> list[str]:
        """Stages that have passed share a row, and so do the steps that have not begun."""

        def kind(name: str) -> str:
            if (step := self._state.steps.get(name)) is None:
                return "waiting"
            return "passed" if name.startswith("tune-") and step.state == "succeeded" else name

        lines = self._lines(text(self._run.id, "bold"))
        for shared, (first, *rest) in groupby(self._names, kind):
            if not rest:
                lines += self._step(first)[0][:3]
            elif shared == "waiting":
                lines += self._cut(views.step_row("·", first, f"then {', '.join(rest)}", "dim"))
            else:
                passed = f"{1 + len(rest)} stages{self._time_left()}"
                lines += self._lines(views.step_row(text("✓", "green"), "tune", passed))
        return lines

    def _time_left(self) -> str:
        is_running = self._state.status == "running"
        return f"; gates: pass{time_left(self._state.forecast if is_running else None)}"

    def _findings(self, most: int, lines_each: int) -> list[str]:
        """The gravest first. Notes are only for those who have the room."""
        levels = ("stop", "warning", "note") if most > 4 else ("stop", "warning")
        found = [each for level in levels for each in self._state.findings if each.level == level]
        shown = (self._cut(views.finding_line(each), lines_each) for each in found[:most])
        rest = self._cut(text(f"and {_by_level(found[most:])}", "yellow")) if found[most:] else []
        return [*(line for lines in shown for line in lines), *rest]

    def _some_trials(self, count: int) -> list[str]:
        searched = [trial for trial in self._trainings if trial.kind == TrialKind.SEARCH]
        tally = self._cut(text(self._tally(searched)), 2) if searched else []
        if not (shown := self._by_interest()[:count] if self._trials else []):
            return tally
        place = {trial.prefix: at for at, trial in enumerate(self._by_result())}
        shown.sort(key=lambda trial: place[trial.prefix])
        return ["", *tally, *self._lines(self._narrow_table(shown))]

    def _table(self, trials: Sequence[Trial], parameters: int | None = None) -> Table:
        return views.trials_view(self._run, trials, self._state.status, self._best, parameters)

    def _narrow_table(self, trials: Sequence[Trial]) -> Table:
        """With as many parameters as leave each trial one line."""
        console, unbounded = self._console, self._console.options.update_width(10_000)
        table = partial(self._table, trials)

        def width(parameters: int) -> int:
            return console.measure(table(parameters), options=unbounded).maximum

        return table(bisect(range(1, len(self._run.spec.space) + 1), console.width, key=width))

    def _by_result(self) -> list[Trial]:
        best = [self._best] if self._best else []
        return _distinct([*best, *ranked(self._trainings, self._run.objective), *self._trials])

    def _by_interest(self) -> list[Trial]:
        """The best, what is running, the last failure and the baseline. Then the next best."""
        by_result, is_running = self._by_result(), self._state.status == "running"
        running = [trial for trial in self._trials if is_running and not trial.finished]
        failed = [trial for trial in self._trials if trial.state == "failed"]
        first = [*by_result[:1], *running[:1], *failed[-1:], *self._trainings[:1], *running]
        return _distinct([*first, *by_result])

    def _tally(self, trials: Sequence[Trial]) -> str:
        states = Counter(shown_state(trial, self._state.status) for trial in trials)
        failed, causes = states.pop("failed", 0), Counter(t.cause for t in trials if t.cause)
        counts = [_counts(states), f"{failed:,} failed ({_counts(causes)})" if failed else ""]
        planned = f" of {self._run.spec.trials:,}" * (len(trials) < self._run.spec.trials)
        return f"{counted(len(trials), 'trial')}{planned}: {', '.join(filter(None, counts))}"

    def _usage(self) -> list[str]:
        usages = [t.attempt.usage for t in self._trainings if t.attempt and t.attempt.usage]
        resources = self._run.spec.train.resources
        return self._lines("", views.usage_view(resources, usages)) if usages else []

    def _all_jobs(self) -> list[str]:
        jobs, notes = self._jobs, dict.fromkeys(filter(None, (job.note for job in self._jobs)))
        said = (f"{', '.join(j.step for j in jobs if j.note == note)}: {note}" for note in notes)
        table = views.jobs_view(jobs)
        return self._lines("", table, *(text(each, "dim") for each in said)) if jobs else []

    def _some_jobs(self, count: int) -> list[str]:
        """The first of those that have not completed, which say what the run is waiting for."""
        if not self._jobs:
            return []
        tally = (
            f"{counted(len(self._jobs), 'job')}: {_counts(Counter(j.state for j in self._jobs))}"
        )
        shown = [job for job in self._jobs if job.state != "completed"][:count]
        return [*self._cut(text(tally)), *(self._lines(views.jobs_view(shown)) if shown else [])]

    def _closing_in_brief(self, lines_each: int) -> list[str]:
        """How the run ended, without lists and paths, and one command with the line before it."""
        lines, start = self._closing, f"{command_line(self._run).partition(' --store')[0]} "
        statements = [line for line in lines if not _IS_DETAIL.search(line)]
        del statements[2:-1]
        offers = [pair for pair in pairwise(lines) if pair[1].startswith(start)]
        # After a stop, the first is the likeliest cure. Otherwise the last is the next step.
        offers = offers[:1] if self._state.status == "stopped" else offers[-1:]
        prose = [*statements, *(lead for lead, _ in offers)]
        cut = (part for line in prose for part in self._cut(text(line), lines_each))
        return ["", *cut, *(command for _, command in offers)]

    def _lines(self, *shown: RenderableType) -> list[str]:
        return lines_of(self._console, *shown)

    def _cut(self, shown: RenderableType, most: int = 1) -> list[str]:
        if len(lines := self._lines(shown)) <= most:
            return lines
        last = Text.from_ansi(lines[most - 1])
        last.truncate(self._console.width - 1)
        return [*lines[: most - 1], *self._lines(last + "…")]

    def _height(self, lines: Sequence[str]) -> int:
        widths = (cell_len(Text.from_ansi(line).plain) for line in lines)
        return sum(math.ceil(width / self._console.width) or 1 for width in widths)


def _joined(parts: Parts) -> list[str]:
    return [line for lines in parts.values() for line in lines]


def _distinct(trials: Sequence[Trial]) -> list[Trial]:
    return list({trial.prefix: trial for trial in trials}.values())


def _counts(counter: Counter[Any]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counter.most_common())


def _by_level(findings: Sequence[Finding]) -> str:
    levels = Counter(finding.level for finding in findings)
    counts = " and ".join(counted(count, f"more {level}") for level, count in levels.items())
    return f"{counts}: {', '.join(dict.fromkeys(finding.code for finding in findings))}"
