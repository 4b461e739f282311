"""One model's numbered versions and its champion, safe under many writers."""

from typing import Self

from stepwell.errors import InputError
from stepwell.records.base import numbers_in
from stepwell.records.model import Lineage, Promotion, VersionRecord
from stepwell.storage import Store
from stepwell.text import listing, suggest


class Versions:
    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = name
        self._prefix = f"models/{name}"

    @classmethod
    def of_every_model(cls, store: Store) -> list[Self]:
        models = (cls(store, name) for name in store.children("models"))
        return [model for model in models if model.numbers()]

    def numbers(self) -> list[int]:
        return numbers_in(self.store, f"{self._prefix}/versions")

    def get(self, number: int) -> VersionRecord:
        return VersionRecord.read(self.store, f"{self._prefix}/versions/{number}.json")

    def all(self) -> list[VersionRecord]:
        return [self.get(number) for number in self.numbers()]

    def files_prefix(self, run: str, resumes: int) -> str:
        return f"{self._prefix}/files/{run}" + (f"-r{resumes}" if resumes else "")

    def find(self, lineage: Lineage) -> VersionRecord | None:
        return _of_training(self.all(), lineage)

    def add(self, draft: VersionRecord) -> VersionRecord:
        """Give it the next free number, unless its training already has one."""
        while True:
            versions = self.all()
            if stored := _of_training(versions, draft.lineage):
                return stored
            number = versions[-1].version + 1 if versions else 1
            version = draft.model_copy(update={"version": number})
            if self.store.create(f"{self._prefix}/versions/{number}.json", version.encode()):
                return version

    def promotions(self) -> list[Promotion]:
        prefix = f"{self._prefix}/champion"
        keys = (f"{prefix}/{number}.json" for number in numbers_in(self.store, prefix))
        return [Promotion.read(self.store, key) for key in keys]

    def champion(self) -> int | None:
        promotions = self.promotions()
        return promotions[-1].version if promotions else None

    def promote(self, version: int, reason: str, after: Promotion | None) -> bool:
        """Move the champion, unless someone else has moved it since `after`."""
        move = Promotion(number=after.number + 1 if after else 1, version=version, reason=reason)
        return self.store.create(f"{self._prefix}/champion/{move.number}.json", move.encode())


def _of_training(versions: list[VersionRecord], lineage: Lineage) -> VersionRecord | None:
    training = (lineage.run, lineage.trial)
    return next((v for v in versions if (v.lineage.run, v.lineage.trial) == training), None)


def resolve(store: Store, reference: str) -> VersionRecord:
    """The version meant by NAME, NAME@champion or NAME@3."""
    name, _, which = reference.partition("@")
    names = [model.name for model in Versions.of_every_model(store)]
    if name not in names:
        raise InputError(f"There is no model {name!r} in {store.uri()}. {suggest(name, names)}")
    versions = Versions(store, name)
    known = {str(number): number for number in versions.numbers()}
    choices = f"Choose from {listing(f'{name}@{number}' for number in reversed(known))}."
    if which in ("", "champion"):
        if (champion := versions.champion()) is None:
            raise InputError(f"No version of {name!r} has been promoted to champion. {choices}")
        return versions.get(champion)
    if which not in known:
        raise InputError(f"{name!r} has no version {which!r}. {choices}")
    return versions.get(known[which])
