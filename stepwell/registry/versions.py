"""One model's numbered versions and its champion, safe under many writers."""

from typing import Any, Self

from stepwell.errors import InputError
from stepwell.storage import Store
from stepwell.storage.records.base import numbers_in
from stepwell.storage.records.model import Promotion, VersionRecord
from stepwell.text import listing, suggest


class Versions:
    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = name
        self._prefix = f"models/{name}"

    @classmethod
    def all_models(cls, store: Store) -> list[Self]:
        models = (cls(store, name) for name in store.children("models"))
        return [model for model in models if model.numbers()]

    @classmethod
    def named(cls, store: Store, name: str) -> Self:
        """Look up a name that a user typed. An unknown one raises InputError."""
        names = [model.name for model in cls.all_models(store)]
        if name not in names:
            raise InputError(f"There is no model {name!r} in {store.uri()}. {suggest(name, names)}")
        return cls(store, name)

    def numbers(self) -> list[int]:
        return numbers_in(self.store, f"{self._prefix}/versions")

    def get(self, number: int) -> VersionRecord:
        return VersionRecord.read(self.store, f"{self._prefix}/versions/{number}.json")

    def all(self) -> list[VersionRecord]:
        return [self.get(number) for number in self.numbers()]

    def files_prefix(self, run: str, resumes: int) -> str:
        return f"{self._prefix}/files/{run}" + (f"-r{resumes}" if resumes else "")

    def extras_prefix(self, run: str, resumes: int) -> str:
        return f"{self._prefix}/extras/{run}" + (f"-r{resumes}" if resumes else "")

    def find(self, run: str, trial: int | None, since: int = 0) -> VersionRecord | None:
        """Among those that the run has registered `since` that resume."""
        return self._find(self.all(), run, trial, since)

    def add(self, draft: VersionRecord, since: int = 0) -> VersionRecord:
        """Store the draft under the next free number, unless its trial already has a version."""
        while True:
            versions = self.all()
            if stored := self._find(versions, draft.lineage.run, draft.lineage.trial, since):
                return stored
            number = versions[-1].version + 1 if versions else 1
            version = draft.replace(version=number)
            if self.store.create(f"{self._prefix}/versions/{number}.json", version.encode()):
                return version

    def promotions(self) -> list[Promotion]:
        prefix = f"{self._prefix}/champion"
        keys = (f"{prefix}/{number}.json" for number in numbers_in(self.store, prefix))
        return [Promotion.read(self.store, key) for key in keys]

    def last_promotion(self) -> Promotion | None:
        return next(reversed(self.promotions()), None)

    def champion(self) -> int | None:
        return last.version if (last := self.last_promotion()) else None

    def champion_record(self) -> VersionRecord | None:
        return self.get(number) if (number := self.champion()) else None

    def promote(self, version: int, reason: str, after: Promotion | None, **fields: Any) -> bool:
        """Move the champion, unless someone else has moved it since `after`."""
        number = after.number + 1 if after else 1
        record = Promotion(number=number, version=version, reason=reason, **fields)
        return self.store.create(f"{self._prefix}/champion/{number}.json", record.encode())

    def _find(
        self, versions: list[VersionRecord], run: str, trial: int | None, since: int
    ) -> VersionRecord | None:
        outdated = {self.files_prefix(run, resume) for resume in range(since)}
        own = (v for v in versions if (v.lineage.run, v.lineage.trial) == (run, trial))
        return next((version for version in own if version.files not in outdated), None)


def resolve(store: Store, reference: str) -> VersionRecord:
    """The version meant by NAME, NAME@champion or NAME@3."""
    name, _, tag = reference.partition("@")
    versions = Versions.named(store, name)
    known = {str(number): number for number in versions.numbers()}
    choices = f"Choose from {listing(f'{name}@{number}' for number in reversed(known))}."
    if tag in ("", "champion"):
        if (champion := versions.champion()) is None:
            raise InputError(f"No version of {name!r} has been promoted to champion. {choices}")
        return versions.get(champion)
    if tag not in known:
        raise InputError(f"{name!r} has no version {tag!r}. {choices}")
    return versions.get(known[tag])
