"""A trial's checkpoints in the store. The last few are kept, and share the files that are alike."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from stepwell.errors import StepwellError, StorageError
from stepwell.storage.files import sha256_of
from stepwell.storage.records.base import numbers_in
from stepwell.storage.records.checkpoint import Checkpoint, CheckpointFile
from stepwell.storage.snapshots import is_same_code
from stepwell.storage.trial import Trial


class Checkpoints:
    """One that is `given_up` stays until a newer is stored: the fault may have lain elsewhere."""

    def __init__(self, trial: Trial, given_up: Collection[int] = ()) -> None:
        self._store, self._prefix = trial.store, f"{trial.prefix}/checkpoints"
        self._given_up = given_up

    def numbers(self) -> list[int]:
        return numbers_in(self._store, self._prefix)

    def restore(
        self, root: Path, say: Callable[[str], object], only: str = "", code: str | None = None
    ) -> Checkpoint | None:
        """Put back the newest that is whole and is of this `code`: its files that start `only`."""
        for number in (n for n in reversed(self.numbers()) if n not in self._given_up):
            try:
                checkpoint = Checkpoint.read(self._store, self._key(number))
                if not is_same_code(self._store, code, checkpoint.code):
                    raise StepwellError("the project has changed since.")
                self._fetch(checkpoint, root, only)
                return checkpoint
            except StorageError:
                raise  # the store is out of reach, which says nothing against the checkpoint
            except StepwellError as error:
                say(f"Checkpoint {number} is passed over: {error}")
        return None

    def add(self, files: list[CheckpointFile], copies: dict[str, Path], code: str | None) -> None:
        """`copies` holds, by their checksums, the files that are not stored yet."""
        self._store.upload_files({self._file_key(sha): path for sha, path in copies.items()})
        earlier = [each for each in self._readable() if each.number not in self._given_up]
        checkpoint = Checkpoint(number=max(self.numbers(), default=0) + 1, code=code, files=files)
        self._store.create(self._key(checkpoint.number), checkpoint.encode())
        # To fall back on: another state and, in case that was half written, a whole one.
        others = [each for each in earlier if each.state != checkpoint.state]
        whole = [each for each in others if not each.is_draft_of(checkpoint)]
        kept = {each.number for each in others[-1:] + whole[-1:]}
        self.discard(n for n in self.numbers() if n < checkpoint.number and n not in kept)

    def discard(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._store.remove(f"{self._prefix}/{number}")
        needed = {file.sha256 for checkpoint in self._readable() for file in checkpoint.files}
        for sha in set(self._store.children(f"{self._prefix}/files")) - needed:
            self._store.remove(f"{self._prefix}/files/{sha}")

    def _readable(self) -> list[Checkpoint]:
        found = []
        for data in filter(None, (self._store.read(self._key(n)) for n in self.numbers())):
            with suppress(StepwellError):
                found.append(Checkpoint.decode(data, ""))
        return found

    def _fetch(self, checkpoint: Checkpoint, root: Path, only: str) -> None:
        with TemporaryDirectory(dir=root) as scratch:
            wanted = (file for file in checkpoint.files if file.name.startswith(only))
            drafts = {Path(scratch, str(place)): file for place, file in enumerate(wanted)}
            for draft, file in drafts.items():
                key, path = self._file_key(file.sha256), (root / file.name).resolve()
                if not path.is_relative_to(root.resolve()) or self._store.size(key) is None:
                    raise StepwellError(f"{file.name} is missing.")
                self._store.download(key, draft)
                if sha256_of(draft) != file.sha256:
                    raise StepwellError(f"{file.name} fails its checksum.")
            for draft, file in drafts.items():
                (root / file.name).parent.mkdir(parents=True, exist_ok=True)
                os.utime(draft.replace(root / file.name), ns=(file.modified, file.modified))

    def _key(self, number: int) -> str:
        return f"{self._prefix}/{number}/checkpoint.json"

    def _file_key(self, sha: str) -> str:
        return f"{self._prefix}/files/{sha}/data"
