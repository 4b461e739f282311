"""Trials' curves and parameters as TensorBoard's event files."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from stepwell.storage.records.trial import Scores
from stepwell.storage.trial import Trial


def write_events(trials: Iterable[Trial], folder: Path) -> None:
    """A folder for each trial, which TensorBoard shows as a run."""
    for trial in trials:
        TrialEvents(folder / trial.label).catch_up(trial)


class TrialEvents:
    """A file that only grows, as TensorBoard needs it to."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "events.out.tfevents.stepwell"
        self._attempt, self._step, self._ended = 0, -1, False

    def catch_up(self, trial: Trial) -> None:
        mode = "ab" if self._attempt else "wb"
        if events := list(self._news(trial)):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open(mode) as file:
                for event in events:
                    RecordWriter(file).write(event.SerializeToString())

    def _news(self, trial: Trial) -> Iterator[Event]:
        if (attempt := trial.attempt) is None:
            return
        time = (attempt.updated or attempt.started).timestamp()
        if not self._attempt:
            yield Event(wall_time=time, file_version="brain.Event:2")
        if attempt.number != self._attempt:
            # From the second such mark on, TensorBoard forgets what came before.
            yield Event(wall_time=time, session_log=SessionLog(status=SessionLog.START))
            yield Event(wall_time=time, summary=_parameters(trial, attempt.started.timestamp()))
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
            yield Event(wall_time=time, step=step, summary=_ending(trial, time))


def _scalars(scores: Scores) -> Summary:
    known = ((name, value) for name, value in scores.items() if value is not None)
    return Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in known])


def _parameters(trial: Trial, started: float) -> Any:
    plain = {
        name: value if isinstance(value, int | float | str) else json.dumps(value)
        for name, value in trial.record.params.items()
    }
    return hparams_pb(plain, trial.label, started)


def _ending(trial: Trial, time: float) -> Summary:
    failed = trial.state in ("failed", "cancelled")
    status = api_pb2.STATUS_FAILURE if failed else api_pb2.STATUS_SUCCESS
    end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=time)
    about = metadata.create_summary_metadata(
        plugin_data_pb2.HParamsPluginData(session_end_info=end)
    )
    value = Summary.Value(tag=metadata.SESSION_END_INFO_TAG, metadata=about)
    value.tensor.CopyFrom(metadata.NULL_TENSOR)
    return Summary(value=[value])
