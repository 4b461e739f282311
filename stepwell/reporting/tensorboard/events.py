"""A run's curves and parameters as TensorBoard's event files, in a local folder."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from stepwell.spec.space import Dimension, Space
from stepwell.storage import in_parallel
from stepwell.storage.records.trial import Scores
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial


def write_events(trials: Iterable[Trial], space: Space, folder: Path) -> None:
    """A folder for each trial, which TensorBoard shows as a run."""
    for trial in trials:
        TrialEvents(folder / trial.label, space).sync(trial)


class TrialEvents:
    """One trial's event file. It is only appended to, as TensorBoard requires."""

    def __init__(self, folder: Path, space: Space) -> None:
        self._space, self._path = space, folder / "events.out.tfevents.stepwell"
        self._attempt, self._step, self._ended = 0, -1, False

    def sync(self, trial: Trial) -> None:
        mode = "ab" if self._attempt else "wb"
        if events := list(self._new_events(trial)):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open(mode) as file:
                for event in events:
                    RecordWriter(file).write(event.SerializeToString())

    def _new_events(self, trial: Trial) -> Iterator[Event]:
        if (attempt := trial.attempt) is None:
            return
        time = (attempt.updated or attempt.started).timestamp()
        if not self._attempt:
            yield Event(wall_time=time, file_version="brain.Event:2")
        if attempt.number != self._attempt:
            # Every START after the first makes TensorBoard drop the earlier attempt's points.
            yield Event(wall_time=time, session_log=SessionLog(status=SessionLog.START))
            hparams = _hparams(trial, self._space, attempt.started.timestamp())
            yield Event(wall_time=time, summary=hparams)
            self._attempt, self._step, self._ended = attempt.number, -1, False
        for point in attempt.curve:
            if point.step > self._step:
                self._step = point.step
                yield Event(wall_time=time, step=point.step, summary=_scalars(point.metrics))
        if trial.finished and not self._ended:
            self._ended, step = True, max(self._step, 0)
            # HParams shows a curve's last value, which need not be that of the saved model.
            final = {f"final/{name}": value for name, value in attempt.metrics.items()}
            yield Event(wall_time=time, step=step, summary=_scalars(final))
            yield Event(wall_time=time, step=step, summary=_session_end(trial, time))


def _scalars(scores: Scores) -> Summary:
    known = ((name, value) for name, value in scores.items() if value is not None)
    return Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in known])


def _hparams(trial: Trial, space: Space, started: float) -> Any:
    """TensorBoard takes 1, 1.0 and true for one number, so such choices are given as text."""
    alike = {name for name, each in space.items() if _has_equal_choices(each)}
    plain = {
        name: value
        if isinstance(value, int | float | str) and name not in alike
        else json.dumps(value)
        for name, value in trial.record.params.items()
    }
    return hparams_pb(plain, trial.label, started)


def _has_equal_choices(dimension: Dimension) -> bool:
    choices = dimension if isinstance(dimension, list) else []
    numbers = [choice for choice in choices if isinstance(choice, int | float)]
    return len(set(numbers)) < len(numbers)


def _session_end(trial: Trial, time: float) -> Summary:
    failed = trial.state in ("failed", "cancelled")
    status = api_pb2.STATUS_FAILURE if failed else api_pb2.STATUS_SUCCESS
    end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=time)
    summary_metadata = metadata.create_summary_metadata(
        plugin_data_pb2.HParamsPluginData(session_end_info=end)
    )
    value = Summary.Value(tag=metadata.SESSION_END_INFO_TAG, metadata=summary_metadata)
    value.tensor.CopyFrom(metadata.NULL_TENSOR)
    return Summary(value=[value])


class RunEvents:
    """A folder for each training, with its curve, its parameters and its own event files."""

    def __init__(self, run: Run, folder: Path) -> None:
        self._run, self._folder = run, folder
        self._events: dict[str, TrialEvents] = {}
        self._copied: dict[str, str] = {}  # each object's tag
        self._finished: set[tuple[str, int]] = set()  # attempts that are fully copied

    def sync(self) -> None:
        if (reopened := Run(self._run.store, self._run.first_record)).resumes != self._run.resumes:
            self._run = reopened  # trials that had ended may run again
        trainings = self._run.trials.trainings()
        in_parallel(
            self._sync_trial, (t for t in trainings if (t.label, t.attempts) not in self._finished)
        )

    def _sync_trial(self, trial: Trial) -> None:
        folder = self._folder / trial.label
        self._events.setdefault(trial.label, TrialEvents(folder, self._run.spec.space)).sync(trial)
        new = [
            e
            for e in trial.logged_files()
            if "tfevents" in e.key and self._copied.get(e.key) != e.tag
        ]
        trial.store.download(trial.logs_key, folder / "logs", only=new)
        self._copied |= {entry.key: entry.tag for entry in new}
        if trial.finished:
            self._finished.add((trial.label, trial.attempts))
