"""Moving the champion by hand."""

from stepwell.errors import InputError
from stepwell.registry.versions import Versions
from stepwell.storage.records.model import Promotion


def promote(versions: Versions, version: int | None, pin: bool | None, why: str | None) -> None:
    """None stands for the champion itself, and for the pin as it is."""
    while True:
        last = next(reversed(versions.promotions()), None)
        if (wanted := version or (last.version if last else None)) is None:
            raise InputError(
                f"{versions.name!r} has no champion. Name a version: {versions.name}@1"
            )
        pinned = _pinned(pin, last)
        stays = last is not None and last.version == wanted
        if last and stays and last.pinned == pinned:
            return
        deed = ("pinned" if pinned else "unpinned") if stays else "promoted"
        if versions.promote(wanted, why or f"{deed} by hand", last, by="hand", pinned=pinned):
            return


def roll_back(versions: Versions, pin: bool | None, why: str | None) -> None:
    """Unlike a promotion, this is not tried again: it would undo another move than was meant."""
    history = versions.promotions()
    if len(line := _succession(history)) < 2:
        raise InputError(f"{versions.name!r} has no earlier champion to go back to.")
    reason = why or f"rolled back from {versions.name}@{line[-1]}"
    pinned = _pinned(pin, history[-1])
    if not versions.promote(line[-2], reason, history[-1], by="rollback", pinned=pinned):
        raise InputError(
            f"The champion of {versions.name!r} has just been moved, so it was not rolled back. "
            f"See: stepwell promote {versions.name} --history"
        )


def _pinned(pin: bool | None, last: Promotion | None) -> bool:
    return bool(last and last.pinned) if pin is None else pin


def _succession(history: list[Promotion]) -> list[int]:
    """The champions that no rollback has undone, so that each rollback goes one further back."""
    line: list[int] = []
    for move in history:
        if move.by == "rollback":
            line.pop()
        elif line[-1:] != [move.version]:
            line.append(move.version)
    return line
