"""A trial's own view of data that it shares: copies of a little, and the rest behind a guard."""

import heapq
import os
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
from stepwell.runner.refusals import Refusal
from stepwell.runner.workspace import Workspace

_HUGE_BYTES = 1 << 30  # an overlay copies a file as soon as it is opened for writing
_MAX_MOUNTS = 1_000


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

    def __init__(
        self,
        space: Workspace,
        trees: list[Tree],
        needs_guard: bool = True,
        originals: Iterable[str] = (),
    ) -> None:
        """`originals` are the user's own files, which a script may know by their absolute paths."""
        for tree in trees:
            tree.folder.mkdir(exist_ok=True)
        self._space, self._trees, self._copied = space, [*trees], _to_copy(trees)
        self._shared = _shared_places(trees, self._copied)
        self._read_only = container.few([*self._shared, *originals], _MAX_MOUNTS)
        self._in_container = bool(space.run.spec.train.image) and not is_in_image()
        offers = () if self._in_container else self._offers(trees, needs_guard)
        self._mounts = next(filter(Mounts.are_possible, offers), None)
        self.has_mounts = bool(self._in_container or self._mounts)
        is_exposed = needs_guard and bool(self._shared) and not self.has_mounts
        # For originals alone it would be too strict: no trial could make a new ~/.cache.
        self._has_landlock = is_exposed and landlock.is_available()
        self.is_safe = self._has_landlock or not is_exposed

    def _offers(self, trees: list[Tree], needs_guard: bool) -> Iterator[Mounts]:
        whole = [tree for tree in trees if tree.origin in self._shared]
        if overlays := [Overlay(tree.origin, tree.folder) for tree in whole if tree.origin]:
            huge = (f"{t.folder}/{n}" for t in whole for n in _huge_files(t))
            yield Mounts(self._space.root, overlays, [*self._read_only, *huge])
        if needs_guard and self._read_only:
            yield Mounts(self._space.root, [], self._read_only)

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
            else:
                placed = {*tree.sizes}
                make_folders(tree.folder, tree.subfolders, placed)
            _place(tree, placed, copied)

    def protect(self, arguments: list[str]) -> list[str]:
        if self._in_container:
            return container.with_read_only(arguments, self._read_only)
        if self._mounts:
            self._mounts.enter()
        if self._has_landlock:
            landlock.forbid_writing(self._shared, but=self._space.root)
        return arguments

    def explain(self, error: str) -> str | None:
        """If the error is that of a write which the trial's view has refused."""
        space, refusal = self._space, Refusal(error, self._space.work)
        own = [space.data.resolve(), space.test.resolve()]
        if self._shared and refusal.is_in([*own, *self._shared]):
            return (
                f"It tried to change data that is too large to copy for each trial: {error}. Have "
                "it open the data only for reading, and write what it changes to $TMPDIR."
            )
        if self.has_mounts and refusal.is_by_mount and refusal.is_in(self._read_only):
            return (
                f"It tried to change your original data: {error}. To give it a copy of its own, "
                "have it use $DATA_DIR, and not the data's absolute path."
            )
        if self._has_landlock and refusal.is_above(self._shared):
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
