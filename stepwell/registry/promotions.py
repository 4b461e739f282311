"""Promoting, pinning and rolling back by hand."""

from stepwell.errors import InputError
from stepwell.registry.versions import Versions
from stepwell.storage.advice import command_for
from stepwell.storage.records.model import Promotion


def promote(versions: Versions, version: int | None, pin: bool | None, why: str | None) -> None:
    """Without a version, the champion stays. Without `pin`, its pin stays as it is."""
    while True:
        last = versions.last_promotion()
        if (wanted := version or (last.version if last else None)) is None:
            raise InputError(
                f"{versions.name!r} has no champion. Name a version: {versions.name}@1"
            )
        pinned = _pinned(pin, last)
        is_champion = last is not None and last.version == wanted
        if last and is_champion and last.pinned == pinned:
            return
        action = ("pinned" if pinned else "unpinned") if is_champion else "promoted"
        if versions.promote(wanted, why or f"{action} by hand", last, by="hand", pinned=pinned):
            return


def roll_back(versions: Versions, pin: bool | None, why: str | None) -> None:
    """After a conflict this is not retried, since it would then undo a different promotion."""
    history = versions.promotions()
    if len(champions := _champion_stack(history)) < 2:
        raise InputError(f"{versions.name!r} has no earlier champion to go back to.")
    reason = why or f"rolled back from {versions.name}@{champions[-1]}"
    pinned = _pinned(pin, history[-1])
    if not versions.promote(champions[-2], reason, history[-1], by="rollback", pinned=pinned):
        raise InputError(
            f"The champion of {versions.name!r} has just been moved, so it was not rolled back. "
            f"See: {command_for(versions.store, 'promote', versions.name, '--history')}"
        )


def _pinned(pin: bool | None, last: Promotion | None) -> bool:
    return bool(last and last.pinned) if pin is None else pin


def _champion_stack(history: list[Promotion]) -> list[int]:
    """The champions that no rollback has undone, so that each rollback goes one further back."""
    champions: list[int] = []
    for promotion in history:
        if promotion.by == "rollback":
            champions.pop()
        elif champions[-1:] != [promotion.version]:
            champions.append(promotion.version)
    return champions
