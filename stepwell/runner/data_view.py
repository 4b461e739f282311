"""A trial's own view of data that it shares: copies of a little, and the rest behind a guard."""

import heapq
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stepwell.data.raw import FEW_FILES, SMALL_BYTES
from stepwell.runner import container, landlock
from stepwell.runner.image_variables import is_in_image
from stepwell.runner.mounts import Mounts, Overlay
from stepwell.runner.workspace import Workspace

_HUGE_BYTES = 1 << 30  # an overlay copies a file as soon as it is opened for writing
_MAX_MOUNTS = 1_000
_QUOTES = "['\"`\u2018\u2019]"
_READ_ONLY = re.compile(r"Read-only file system|readonly database", re.IGNORECASE)
# An overlay gives the last three for a huge file, another owner's file, and a move into it.
_REFUSED = re.compile(
    r"Permission denied|not permitted|resource busy|Value too large|cross-device", re.IGNORECASE
)


class Tree(NamedTuple):
    """Files that a trial is to find in `folder`, each by its path below that."""

    folder: Path
    sizes: dict[str, int]
    elsewhere: dict[str, str]  # the real paths of those that are not in `origin`
    origin: str | None = None  # the real path of a folder that holds the others
    subfolders: Sequence[str] = ()
    hidden: Sequence[str] = ()  # all else that `origin` holds

    def source_of(self, name: str) -> str:
        return self.elsewhere.get(name) or f"{self.origin}/{name}"


class View:
    """It takes the best guard that this machine has. No file is made before `build`."""

    def __init__(self, space: Workspace, trees: list[Tree], needs_guard: bool = True) -> None:
        for tree in trees:
            tree.folder.mkdir(exist_ok=True)
        self._space, self._trees, self._copied = space, [*trees], _to_copy(trees)
        self._shared = _shared_places(trees, self._copied)
        self._in_container = bool(space.run.spec.train.image) and not is_in_image()
        self._mounts, self._has_landlock = None, False
        if self._shared and not self._in_container:
            self._mounts = next(filter(Mounts.are_possible, self._offers(trees, needs_guard)), None)
            self._has_landlock = needs_guard and not self._mounts and landlock.is_available()
        is_guarded = bool(self._in_container or self._mounts or self._has_landlock)
        self.is_safe = is_guarded or not (self._shared and needs_guard)

    def _offers(self, trees: list[Tree], needs_guard: bool) -> Iterator[Mounts]:
        whole = [tree for tree in trees if tree.origin in self._shared]
        if overlays := [Overlay(tree.origin, tree.folder) for tree in whole if tree.origin]:
            huge = (f"{t.folder}/{n}" for t in whole for n in _huge_files(t))
            yield Mounts(self._space.root, overlays, [*self._shared, *huge])
        if needs_guard:
            yield Mounts(self._space.root, [], self._shared)

    def build(self) -> None:
        overlaid = [overlay.folder for overlay in self._mounts.overlays] if self._mounts else []
        while self._trees:  # a million names are much to hold while it trains
            tree = self._trees.pop()
            copied = self._copied[tree.folder]
            if tree.folder in overlaid:
                # In a folder of its own, a trial can add a file whoever owns the original.
                folders = heapq.nsmallest(FEW_FILES, tree.subfolders, key=_depth)
                placed = {*copied, *tree.elsewhere}
                make_folders(tree.folder, folders, [*placed, *tree.hidden])
                for name in tree.hidden:
                    os.mknod(tree.folder / name, stat.S_IFCHR, 0)  # to an overlay, it is deleted
                _place(tree, placed, copied)
            else:
                make_folders(tree.folder, tree.subfolders, tree.sizes)
                _place(tree, tree.sizes, copied)

    def protect(self, arguments: list[str]) -> list[str]:
        if self._in_container:
            return container.with_read_only(arguments, self._shared)
        if self._mounts:
            self._mounts.enter()
        if self._has_landlock:
            landlock.forbid_writing(self._shared, but=self._space.root)
        return arguments

    def explain(self, error: str) -> str | None:
        """If the error is that of a write which the trial's view has refused."""
        if not (self._shared and (_READ_ONLY.search(error) or _REFUSED.search(error))):
            return None
        space = self._space
        parts = {*re.split(_QUOTES, error), *error.split(": "), *error.split()}
        named = [Path(os.path.realpath(space.work / part)) for part in parts if "\0" not in part]
        places = [space.data.resolve(), space.test.resolve(), *map(Path, self._shared)]
        names_no_path = "/" not in error and _READ_ONLY.search(error)
        if names_no_path or any(path.is_relative_to(at) for path in named for at in places):
            return (
                f"It tried to change data that is too large to copy for each trial: {error}. Have "
                "it open the data only for reading, and write what it changes to $TMPDIR."
            )
        above = {folder for place in self._shared for folder in Path(place).parents}
        if self._has_landlock and any(_is_new_in(above, path) for path in named):
            return (
                "To protect the data on this machine, a trial cannot write new files into the "
                f"folders above it: {error}. Have it write to $TMPDIR or $RESULT_DIR."
            )
        return None


def is_writable(files: Iterable[str | Path]) -> bool:
    """Whether this user could change one of them, as its owner always can."""
    with suppress(FileNotFoundError):
        exposed = (Path(file) for file in files if not os.statvfs(file).f_flag & os.ST_RDONLY)
        return any(os.access(p, os.W_OK) or p.stat().st_uid == os.geteuid() for p in exposed)
    return True


def _is_new_in(folders: set[Path], path: Path) -> bool:
    """Landlock lets a file be made there, and then refuses to open it."""
    return path.is_file() and not folders.isdisjoint(path.parents) and not path.stat().st_size


def _to_copy(trees: list[Tree]) -> dict[Path, set[str]]:
    """Lists and labels, which scripts are apt to rewrite, lie near the top and are small."""
    files = ((_depth(n), size, n, t.folder) for t in trees for n, size in t.sizes.items())
    chosen: dict[Path, set[str]] = {tree.folder: set() for tree in trees}
    room = SMALL_BYTES
    for _, size, name, folder in heapq.nsmallest(FEW_FILES, files):
        if size <= room:
            chosen[folder].add(name)
            room -= size
    return chosen


def _shared_places(trees: list[Tree], copied: dict[Path, set[str]]) -> list[str]:
    """Real paths, which cover all that is not copied."""
    origins, others = set(), set()
    for tree in trees:
        shared = tree.sizes.keys() - copied[tree.folder]
        others |= {tree.elsewhere[name] for name in shared & tree.elsewhere.keys()}
        if tree.origin and shared - tree.elsewhere.keys():
            origins.add(tree.origin)
    return sorted({*origins, *container.few(others, _MAX_MOUNTS)})


def _huge_files(tree: Tree) -> list[str]:
    huge = (n for n, size in tree.sizes.items() if size > _HUGE_BYTES and n not in tree.elsewhere)
    return heapq.nlargest(_MAX_MOUNTS, huge, key=tree.sizes.__getitem__)


def _depth(name: str) -> int:
    return name.count("/")


def make_folders(top: Path, folders: Iterable[str], files: Iterable[str]) -> None:
    for name in {"", *folders, *(file.rpartition("/")[0] for file in files)}:
        (top / name).mkdir(parents=True, exist_ok=True)


def _place(tree: Tree, names: Iterable[str], copied: Collection[str]) -> None:
    """Each file by itself: os.walk, rglob and find pass over a link to a folder."""
    for name in names:
        source, target = tree.source_of(name), f"{tree.folder}/{name}"
        if name in copied:
            with suppress(FileNotFoundError):  # a later check tells whether it matters
                copy_file(source, target)
        else:
            os.symlink(source, target)  # noqa: PTH211


def copy_file(source: str, target: str) -> None:
    """With its time, by which scripts tell whether a cache is stale, and writable."""
    status = Path(source).stat()
    shutil.copyfile(source, target)
    Path(target).chmod(status.st_mode & 0o777 | 0o600)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
