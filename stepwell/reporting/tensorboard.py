"""Trials' curves as TensorBoard's event files."""

from collections.abc import Iterable
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from stepwell.records.trial import Trial


def write_events(trials: Iterable[Trial], folder: Path) -> None:
    """A folder for each trial, which TensorBoard shows as a run."""
    for trial in trials:
        if trial.attempt is None:
            continue
        own, started = folder / trial.label, trial.attempt.started.timestamp()
        own.mkdir(parents=True, exist_ok=True)
        with (own / f"events.out.tfevents.{started:.0f}").open("wb") as file:
            writer = RecordWriter(file)
            writer.write(Event(wall_time=started, file_version="brain.Event:2").SerializeToString())
            for point in trial.attempt.curve:
                values = [
                    Summary.Value(tag=name, simple_value=value)
                    for name, value in point.metrics.items()
                    if value is not None
                ]
                event = Event(wall_time=started, step=point.step, summary=Summary(value=values))
                writer.write(event.SerializeToString())
