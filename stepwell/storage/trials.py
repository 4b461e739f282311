"""A run's trials: reading them, and giving new ones their numbers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from stepwell.errors import InputError, StepwellError, StorageError
from stepwell.spec import Params
from stepwell.storage import in_parallel
from stepwell.storage.records.base import numbers_in
from stepwell.storage.records.step import Precedent
from stepwell.storage.records.trial import Attempt, Finished, SeriesName, TrialKind, TrialRecord
from stepwell.storage.trial import Trial
from stepwell.text import suggest

if TYPE_CHECKING:
    from stepwell.storage.run import Run

_BASELINE = "baseline"
_LABEL = re.compile(r"[a-z0-9-]{1,64}")

Copies = Mapping[int, tuple[TrialRecord, Attempt | None]]


def copies_of(trials: Iterable[Trial]) -> Copies:
    return {int(trial.label): (trial.record, trial.attempt) for trial in trials}


def _resume_in(label: str) -> int:
    return int(found[1]) if (found := re.search(r"-r(\d+)$", label)) else 0


class Trials:
    def __init__(self, run: Run) -> None:
        self._run, self._store, self._prefix = run, run.store, f"{run.prefix}/trials"
        self._finished_key = f"{run.prefix}/finished.json"
        self._records: dict[int, TrialRecord] = {}

    def labels(self) -> list[str]:
        return self._store.children(self._prefix)

    def prefix_of(self, label: int | str) -> str:
        if label == _BASELINE:
            return self._baseline_prefix(self._run.baseline_resume)
        return f"{self._prefix}/{label}"

    def _baseline_prefix(self, resume: int) -> str:
        folder = f"{self._run.prefix}/baselines/{resume}" if resume else self._prefix
        return f"{folder}/{_BASELINE}"

    def get(self, label: int | str) -> Trial | None:
        return self._at(self.prefix_of(label))

    def _at(self, prefix: str) -> Trial | None:
        record = TrialRecord.find(self._store, f"{prefix}/trial.json")
        if record and "seed" not in record.model_fields_set:  # the first release stored none
            record = record.replace(seed=self._run.spec.seed)
        return Trial(self._store, prefix, record).reread() if record else None

    def training(self, number: int | None) -> Trial | None:
        """As results name one: by its number, or None for the baseline."""
        return self.get(_BASELINE if number is None else number)

    def named(self, label: int | str) -> Trial:
        """As a user names it."""
        label = str(label)
        if _LABEL.fullmatch(label) and (trial := self.get(label)):
            return trial
        raise InputError(f"{self._run.id} has no trial {label!r}. {suggest(label, self.labels())}")

    def baseline(self) -> Trial | None:
        return self.get(_BASELINE)

    def outdated_baselines(self) -> list[Trial]:
        prefixes = map(self._baseline_prefix, range(self._run.baseline_resume))
        return list(filter(None, map(self._at, prefixes)))

    def search(self) -> list[Trial]:
        """The search trials, in the order of their numbers."""
        numbers = numbers_in(self._store, self._prefix)
        unknown = [number for number in numbers if number not in self._finished]
        read = dict(zip(unknown, in_parallel(self._read, unknown), strict=True))
        self.remember(filter(None, read.values()))
        return [trial for n in numbers if (trial := self._finished.get(n) or read[n])]

    def remember(self, trials: Iterable[Trial]) -> None:
        """Of the search trials among them, what no longer changes is not read again."""
        for trial in trials:
            if (number := trial.record.number) is not None:
                self._records[number] = trial.record
                if trial.finished:
                    self._finished[number] = trial

    def _read(self, number: int) -> Trial | None:
        if number not in self._records:
            return self.get(number)
        return Trial(self._store, self.prefix_of(number), self._records[number]).reread()

    def save_finished(self) -> None:
        """So that other processes need not read them one by one either."""
        copies = copies_of(self._finished.values())
        finished = Finished.model_validate({"resume": self._run.resumes, "trials": copies})
        with suppress(StorageError, OSError):  # the originals will do
            self._store.write(self._finished_key, finished.encode())

    def read_finished(self) -> list[Trial]:
        """Only a resume changes them, and only those that have no result."""
        if (stored := Finished.find(self._store, self._finished_key)) is None:
            return []
        is_current = stored.resume == self._run.resumes
        return [each for each in self.from_copies(stored.trials) if is_current or each.has_result]

    def from_copies(self, copies: Copies) -> list[Trial]:
        return [Trial(self._store, self.prefix_of(n), *copy) for n, copy in copies.items()]

    @cached_property
    def _finished(self) -> dict[int, Trial]:
        return {int(trial.label): trial for trial in self.read_finished()}

    def trainings(self) -> list[Trial]:
        """The baseline, once there is one, and the search trials."""
        return [trial for trial in (self.baseline(), *self.search()) if trial]

    def confirmations(self) -> list[Trial]:
        return self._labelled("confirm-")

    def scorings(self) -> list[Trial]:
        return self._labelled("test-")

    def _labelled(self, start: str) -> list[Trial]:
        labels = (label for label in self.labels() if label.startswith(start))
        current = [each for each in labels if _resume_in(each) >= self._run.baseline_resume]
        return list(filter(None, in_parallel(self.get, current)))

    def all(self) -> list[Trial]:
        return [*self.trainings(), *self.confirmations(), *self.scorings()]

    def add_baseline(self, params: Params) -> Trial:
        record = TrialRecord(kind=TrialKind.BASELINE, params=params, seed=self._run.spec.seed)
        return self._find_or_add(_BASELINE, record)

    def add(self, number: int, stage: int, params: Params) -> Trial:
        record = TrialRecord(kind=TrialKind.SEARCH, number=number, stage=stage, params=params)
        return self._add(number, record.replace(series=self._baselines_series))

    @cached_property
    def _baselines_series(self) -> SeriesName | None:
        usual = self.usual_training()
        return usual.series if usual else None

    def usual_training(self) -> Precedent | None:
        """The baseline once it has ended, and until then that of an earlier run like this one."""
        baseline = self.baseline()
        if baseline and baseline.finished and baseline.attempt:
            attempt, seconds = baseline.attempt, baseline.seconds or 0
            reports = attempt.reports or len(attempt.curve)
            return Precedent(
                run=self._run.id, seconds=seconds, reports=reports, series=attempt.series
            )
        return self._run.preprocessed.precedent if self._run.has_precedent else None

    def add_confirmation(self, original: Trial, repeat: int, seed: int) -> Trial:
        """Or find it. A parameter named `seed` is the script's seed, so it changes too."""
        run, anew = self._run, self._run.baseline_resume
        label = f"confirm-{original.label}-{repeat}" + (f"-r{anew}" if anew else "")
        params = original.record.params
        record = TrialRecord(
            kind=TrialKind.CONFIRMATION,
            confirms=original.label,
            params=params | {"seed": seed} if "seed" in params | run.spec.train.params else params,
            seed=seed,
            series=self._baselines_series,
        )
        return self._find_or_add(label, record)

    def _find_or_add(self, label: str, record: TrialRecord) -> Trial:
        """Several jobs may try at once, each with the same record."""
        self._run.require_claim()
        if self._store.create(f"{self.prefix_of(label)}/trial.json", record.encode()):
            return Trial(self._store, self.prefix_of(label), record)
        return Trial(self._store, self.prefix_of(label), record).reread()

    def add_scoring(
        self, whose: str, model: str, params: Params, code: str | None, data: str | None = None
    ) -> Trial:
        """Or find it, if this resume already has it."""
        label = f"test-{whose}" + (f"-r{self._run.resumes}" if self._run.resumes else "")
        record = TrialRecord(
            kind=TrialKind.SCORING, params=params, model=model, code=code, data=data
        )
        return self.get(label) or self._add(label, record)

    def _add(self, label: int | str, record: TrialRecord) -> Trial:
        self._run.require_claim()
        # Every trial has the run's seed, so that trials differ by their parameters alone.
        record, prefix = record.replace(seed=self._run.spec.seed), self.prefix_of(label)
        if not self._store.create(f"{prefix}/trial.json", record.encode()):
            raise StepwellError(f"Another process is running the trials of {self._run.id}.")
        return Trial(self._store, prefix, record)
