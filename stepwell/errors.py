"""Errors that are shown as a message, without a traceback, and the causes of failed trials."""

import errno
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

from stepwell.text import printable

STALE_CALLER = (
    "Error: This was submitted with an earlier release of Stepwell. Finish or cancel the queued "
    "runs with that release. Then apply deploy/rbac.yaml, upload the pipeline again, and set its "
    "schedules again."
)


class Cause(StrEnum):
    """Why a trial failed. Each is also the code of the finding that reports it."""

    CANNOT_START = "cannot-start"
    METRIC_MISSING = "metric-missing"
    METRIC_AMBIGUOUS = "metric-ambiguous"
    DATA_CHANGED = "data-changed"
    SECRET_SAVED = "secret-saved"
    STORAGE = "storage"
    QUEUE_TIMEOUT = "queue-timeout"
    CRASHED = "crashed"
    OUT_OF_MEMORY = "out-of-memory"
    DIVERGED = "diverged"
    TIMEOUT = "timeout"
    EVICTED = "evicted"


# Failures of the cluster, which say nothing about a trial's parameters.
OUTAGES = (Cause.STORAGE, Cause.QUEUE_TIMEOUT, Cause.EVICTED)
_NO_ROOM = {
    errno.ENOSPC: ("its disk is full", "Free some space"),
    errno.EDQUOT: ("the quota on its disk is used up", "Free some space"),
    errno.EFBIG: ("the limit on a file's size is reached", "Raise `ulimit -f`"),
}


class StepwellError(Exception):
    """Work could not be done, for a reason that the message explains."""

    exit_status = 1


class InputError(StepwellError):
    """The spec, the data or an argument is wrong. The message gives the cause and the cure."""

    exit_status = 2


class StorageError(StepwellError):
    """A store cannot be reached, or lacks what it should hold."""


class RefusedError(InputError, StorageError):
    """A store answered with a refusal, so trying again will not help."""


class NoRoomError(StorageError):
    """A disk, a quota or the limit on a file's size has refused a write."""

    def __init__(self, code: int, place: object = None) -> None:
        super().__init__(code, place)

    def __str__(self) -> str:
        code, place = self.args
        reason, cure = _NO_ROOM[code]
        unknown = f"a file, such as one in the store or in {tempfile.gettempdir()}"
        return f"Cannot write to {place or unknown}: {reason}. {cure}."


class CannotStartError(StepwellError):
    """A training cannot begin, whatever its parameters."""


class DataChangedError(StepwellError):
    """A training has written to its data, or the data is no longer what the run began with."""


class SecretSavedError(StepwellError):
    """A training has put a secret into a file that a mask could spoil."""


class GateStopError(StepwellError):
    """A gate stopped the run."""

    exit_status = 3


class DataWarning(UserWarning):
    """Some of a prediction's input could not be taken as it was given."""


def no_room_in(text: str) -> int | None:
    """The error number of a lack of room that the text tells of, as libraries' errors do."""
    return next((code for code in _NO_ROOM if os.strerror(code).lower() in text.lower()), None)


@contextmanager
def explaining_no_room(place: object = None) -> Iterator[None]:
    """Turn an error that comes of a lack of room into one that says so, and names the place."""
    try:
        yield
    except StepwellError:
        raise
    except Exception as error:
        if code := no_room_in(f"{error} {error.__context__}"):
            file = getattr(error, "filename2", None) or getattr(error, "filename", None)
            raise NoRoomError(code, place or file) from error
        raise


@contextmanager
def renaming(copy: object, original: object) -> Iterator[None]:
    """Let errors about a scratch copy name what the user gave."""
    try:
        yield
    except InputError as error:
        raise type(error)(str(error).replace(str(copy), str(original))) from None


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command or a task with the reason. Only a bug of ours gets a traceback."""
    try:
        with explaining_no_room():
            yield
    except BrokenPipeError:
        raise  # typer ends quietly, as `| head` expects
    except (StepwellError, OSError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        raise SystemExit(getattr(error, "exit_status", 1)) from None
    except KeyboardInterrupt:
        print("Cancelled.", file=sys.stderr)
        raise SystemExit(1) from None
