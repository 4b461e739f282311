"""Preparing a command's workspace: its own copy of the code, and its own view of the data."""

from stepwell.errors import CannotStartError, DataChangedError
from stepwell.runner.configs.finding import Project
from stepwell.runner.diagnosis import last_error
from stepwell.runner.missed_links import find_that_misses
from stepwell.runner.outputs import copy_outputs
from stepwell.runner.raw_inputs import RawInputs
from stepwell.runner.shard_inputs import ShardInputs
from stepwell.runner.workspace import Workspace
from stepwell.storage import snapshots


class Inputs:
    def __init__(self, space: Workspace) -> None:
        run, record = space.run, space.trial.record
        assert space.code is not None
        usual_place = snapshots.unpack(run.store, space.code, space.work)
        self._space, self._usual_place = space, usual_place
        self._data: ShardInputs | RawInputs | None = None
        if run.spec.has_shards:
            self._data = ShardInputs(space)
        elif run.spec.data.source:
            self._data = RawInputs(space, usual_place)
        if record.model:
            space.test.mkdir(exist_ok=True)
            run.store.download(record.model, space.scored)
            # A test script looks for the model where the training saved it.
            copy_outputs(run.spec.train.outputs, space.scored, space.work)

    def require_seen_whole(self, command: str) -> None:
        if self._data is None:
            return
        space = self._space
        code = Project(space.work, command).shell_code()
        if found := find_that_misses(code, space.work, space.data, self._usual_place):
            raise CannotStartError(
                f"`{found}` would miss files, because here the trial sees its data "
                "through links. Write `find -L` for `find`"
            )

    def protect(self, arguments: list[str]) -> list[str]:
        """Called in the command's process, with what that is about to execute."""
        return self._data.view.protect(arguments) if self._data else arguments

    def require_unchanged(self, log: bytes) -> None:
        """`log` is that of a program that has failed, perhaps by a write that was refused."""
        if self._data is None:
            return
        try:
            self._data.require_unchanged()
        except DataChangedError:  # what it has learnt is of no use to a later attempt
            self._space.checkpoints.discard(self._space.checkpoints.numbers())
            raise
        if refusal := self._data.view.explain(last_error(log)):
            raise DataChangedError(refusal)
