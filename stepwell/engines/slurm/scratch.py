"""A folder on the node's own disk, which the job's tasks on that node share."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stepwell.errors import InputError


@contextmanager
def node_scratch(named: str | None, name: str) -> Iterator[Path]:
    """It holds this process's temporary files too. The last task to leave removes it."""
    base = os.path.expandvars(named) if named else os.environ.get("SLURM_TMPDIR")
    if named and base and "$" in base:
        raise InputError(f"slurm.scratch: {base} has a variable that is not set on this node.")
    folder = Path(base or tempfile.gettempdir(), name)
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made: {error.strerror}. Set slurm.scratch.") from None
    if folder.lstat().st_uid != os.getuid():
        raise InputError(f"{folder} belongs to another user. Set slurm.scratch.")
    os.environ["TMPDIR"] = tempfile.tempdir = str(folder)
    with (folder / "in-use").open("a+") as mark:
        with suppress(OSError):  # some shared disks have no locks
            fcntl.flock(mark, fcntl.LOCK_SH)
        try:
            yield folder
        finally:
            if _is_last(mark.fileno()):
                shutil.rmtree(folder, ignore_errors=True)


def _is_last(mark: int) -> bool:
    try:
        fcntl.flock(mark, fcntl.LOCK_UN)
        fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
