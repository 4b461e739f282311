"""Copies of a trial's files without its secrets. The files themselves are never changed."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp

from stepwell.errors import SecretSavedError
from stepwell.runner import logger_formats
from stepwell.runner.masking import MaskedStream, Masker
from stepwell.runner.weights import is_weights

Files = dict[str, Path]  # by the names that they get in the store

_CHUNK = 1 << 20
_CHUNKS_OF_WEIGHTS = 8  # torch and safetensors put all but the tensors first
_BEYOND_CHANCE = 12  # bytes. A shorter password may be a word of a vocabulary
_TEXT_SUFFIXES = (".log", ".txt", ".out", ".err")
_VOCABULARY = re.compile(r"vocab|merges|tokenizer\.")
_SCORES = "predictions.csv"  # its rows are compared with another run's


class MaskedFiles:
    """Its methods return what to store in the place of the files. Copies go into `scratch`."""

    def __init__(self, masker: Masker, allows_secrets: bool = False) -> None:
        self._masker, self._allows_secrets = masker, allows_secrets
        self.notes: set[str] = set()  # on what could not be masked

    def of_model(self, files: Files, scratch: Path) -> Files:
        """Only its settings change, and only by what cannot be anything but a secret."""
        certain = self._masker.certain()
        settings = {n: p for n, p in files.items() if _is_setting(Path(n), p)}
        self.inspect({name: path for name, path in files.items() if name not in settings})
        return files | {name: _masked(path, certain, scratch) for name, path in settings.items()}

    def of_others(self, files: Files, scratch: Path) -> Files:
        chosen = {name: self._choose(name, path, scratch) for name, path in files.items()}
        for name in files:
            if chosen[name] != files[name]:  # a database's copy has taken these in
                chosen |= dict.fromkeys(name + each for each in logger_formats.JOURNALS)
        certain = self._masker.certain()
        return {certain.mask_text(name): path for name, path in chosen.items() if path}

    def inspect(self, files: Files) -> None:
        """For those that a mask could spoil. Raises SecretSavedError."""
        certain, long = self._masker.certain(), self._masker.certain(_BEYOND_CHANCE)
        for name in (name for name in files if _holds(files[name], certain, _CHUNKS_OF_WEIGHTS)):
            if not self._allows_secrets and _holds(files[name], long, _CHUNKS_OF_WEIGHTS):
                raise SecretSavedError(f"{name} holds a secret, so it is not stored")
            self.notes.add(f"{name} holds a secret, and is stored as it is, so that it loads.")

    def _choose(self, name: str, path: Path, scratch: Path) -> Path | None:
        certain, safe = self._masker.certain(), True
        if _must_stay(path):
            self.inspect({name: path})
        elif rewrite := logger_formats.rewriter_of(path):
            if _may_hold(path, self._masker):
                original, path = path, _new_file(scratch)
                safe = rewrite(original, path, self._masker) and not _holds(path, certain)
        elif _is_text(path):
            is_data = name == _SCORES or is_weights(path)
            path = _masked(path, certain if is_data else self._masker, scratch)
        else:
            safe = name.endswith(logger_formats.JOURNALS) or not _holds(path, certain)
        if not safe:
            self.notes.add(f"{name} holds a secret that cannot be masked, so it is not stored.")
        return path if safe else None


def _masked(path: Path, masker: Masker, scratch: Path) -> Path:
    if not _holds(path, masker):
        return path
    stream, copy = MaskedStream(masker), _new_file(scratch)
    with copy.open("wb") as file:
        file.writelines(map(stream.feed, _chunks(path)))
        file.write(stream.flush())
    return copy


def _may_hold(path: Path, masker: Masker) -> bool:
    is_cut_up = path.suffix == ".wandb"  # so that a search may miss a secret
    return is_cut_up or any(_holds(part, masker) for part in logger_formats.with_journals(path))


def _new_file(scratch: Path) -> Path:
    return Path(mkdtemp(dir=scratch), "masked")


def _is_setting(name: Path, path: Path) -> bool:
    return not (_must_stay(name) or _VOCABULARY.search(name.name)) and _is_text(path)


def _must_stay(path: Path) -> bool:
    """A model.json is as often a script's settings, and stays valid with a mask."""
    return is_weights(path) and path.suffix != ".json"


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix in _TEXT_SUFFIXES or b"\0" not in file.read(1 << 13)


def _holds(path: Path, masker: Masker, chunks: int | None = None) -> bool:
    end = b""
    for chunk in islice(_chunks(path), chunks):
        if masker.finds(text := end + chunk):
            return True
        end = text[-masker.reach :]
    return False


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _CHUNK), b"")
