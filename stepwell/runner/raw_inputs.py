"""Raw data in a command's workspace: in place, or from one copy for all trials on a machine."""

import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from stepwell.data import raw_changes
from stepwell.data.raw import TEST_FOLDER, Listing
from stepwell.data.remote_files import RemoteFiles
from stepwell.errors import DataChangedError, NoRoomError, StorageError, no_room_in
from stepwell.runner.data_view import Tree, View, copy_file, is_writable, make_folders
from stepwell.runner.mounts import call
from stepwell.runner.workspace import Workspace
from stepwell.spec.paths import is_url
from stepwell.storage import in_parallel
from stepwell.storage.files import file_lock
from stepwell.storage.snapshots import UNPACKED_AT

_SECONDS_TO_CHECK = 3  # a training that is preempted has yet to store its checkpoint
_COPIED_AT = 1_000_000_000  # the time of a shared copy's file that nothing has written to


class RawInputs:
    def __init__(self, space: Workspace, usual_place: str | None) -> None:
        self._space = space
        self._unguarded: list[Path] = []  # shared copies
        listing = raw_changes.read_listing(space.run)
        self._is_remote = is_url(listing.source)
        raw_changes.require_unchanged(space.run, listing, _SECONDS_TO_CHECK)
        self.view = self._show(listing, list(_trees(space, listing)))
        if space.is_scoring and _has_test(listing):
            (space.data / TEST_FOLDER).unlink(missing_ok=True)
            (space.data / TEST_FOLDER).symlink_to(space.test)
        if usual_place:
            _link_usual_place(space, listing, usual_place)

    def require_unchanged(self) -> None:
        """The listing is read again, since one of a million files is much to hold meanwhile."""
        if any(map(_is_spoilt, self._unguarded)):
            raise DataChangedError(
                "A training has written to the copy of the data that all on its machine share. "
                "Have it open the data only for reading, and write what it changes to $TMPDIR."
            )
        run = self._space.run
        listing = raw_changes.read_listing(run)
        if not self.view.has_mounts:  # so the script could reach the originals
            raw_changes.rescue(run, listing, partial(_place_of, self._space, listing))
        raw_changes.require_unchanged(run, listing, _SECONDS_TO_CHECK)

    def _show(self, listing: Listing, trees: list[Tree]) -> View:
        space = self._space
        needs_guard = not self._is_remote and is_writable(map(listing.path, listing.by_rights))
        originals = raw_changes.watched_places(space.run, listing) if needs_guard else []
        if not (self._is_remote or space.request.copies):
            view = View(space, trees, needs_guard, originals)
            if view.is_safe:
                view.build()
                return view
        shared = space.request.copies or space.request.shared
        if shared is None or shared.is_relative_to(space.root):  # as in a pod, it is alone
            for tree in trees:
                self._copy(listing, tree, tree.folder)
            return View(space, [], originals=originals)
        trees = [self._copy_once(listing, tree, shared / tree.folder.name) for tree in trees]
        if not (view := View(space, trees, originals=originals)).is_safe:
            self._unguarded = [shared / tree.folder.name for tree in trees]
            for folder in self._unguarded:
                _seal(folder)
        view.build()
        return view

    def _copy_once(self, listing: Listing, tree: Tree, folder: Path) -> Tree:
        with file_lock(folder):
            if not folder.exists():
                draft = folder.with_name(f".{secrets.token_hex(6)}")
                try:
                    self._copy(listing, tree, draft)
                    with suppress(OSError):  # on a disk without locks, another trial was quicker
                        draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
        return tree._replace(origin=str(folder.resolve()), elsewhere={}, hidden=())

    def _copy(self, listing: Listing, tree: Tree, folder: Path) -> None:
        if outside := [name for name in tree.sizes if ".." in name.split("/") or name[0] == "/"]:
            raise StorageError(f"{listing.path(outside[0])} has a name that no file can have.")
        make_folders(folder, tree.subfolders, tree.sizes)
        fetch = self._fetcher(listing, tree)
        try:
            in_parallel(lambda name: fetch(name, folder / name), tree.sizes)
        except (OSError, StorageError) as error:
            if isinstance(error, OSError) and (code := no_room_in(str(error))):
                raise NoRoomError(code, f"the data's scratch folder {folder.parent}") from error
            raw_changes.require_unchanged(self._space.run, listing)  # it may have lost a file
            raise
        raw_changes.require_unchanged(self._space.run, listing)

    def _fetcher(self, listing: Listing, tree: Tree) -> Callable[[str, Path], None]:
        if not self._is_remote:
            return lambda name, target: _clone(tree.source_of(name), str(target))
        origin = RemoteFiles(listing.source, self._space.run.spec.data.endpoint).origin
        prefix = f"{TEST_FOLDER}/" if tree.folder == self._space.test else ""
        return lambda name, target: origin.download(
            "" if _is_file(listing) else prefix + name, target
        )


def _trees(space: Workspace, listing: Listing) -> Iterator[Tree]:
    if _is_file(listing):
        name, real = PurePosixPath(listing.top).name, os.path.realpath(listing.top)
        yield Tree(space.data, {name: listing.files[0].size}, {name: real})
        return
    yield _tree(space.data, listing, "")
    if space.is_scoring and _has_test(listing):
        yield _tree(space.test, listing, f"{TEST_FOLDER}/")


def _tree(folder: Path, listing: Listing, prefix: str) -> Tree:
    """Of the test folder if that is the `prefix`, or else of all the rest."""

    def is_in(key: str) -> bool:
        return key.startswith(f"{TEST_FOLDER}/") == bool(prefix)

    origin = os.path.realpath(listing.path(prefix))
    sizes = {f.key.removeprefix(prefix): f.size for f in listing.files if is_in(f.key)}
    linked = (key for key in listing.linked if is_in(key))
    elsewhere = {key.removeprefix(prefix): os.path.realpath(listing.path(key)) for key in linked}
    subfolders = [f"{key}/".removeprefix(prefix) for key in listing.folders if is_in(f"{key}/")]
    subfolders = [name.strip("/") for name in subfolders]
    if listing.is_glob:  # its folder holds other things too
        elsewhere = {name: f"{origin}/{name}" for name in sizes} | elsewhere
        return Tree(folder, sizes, elsewhere, None, subfolders)
    hidden = [key.removeprefix(prefix) for key in listing.skipped if is_in(key)]
    hidden += [TEST_FOLDER] * (_has_test(listing) and not prefix)
    return Tree(folder, sizes, elsewhere, origin, subfolders, hidden)


def _place_of(space: Workspace, listing: Listing, key: str) -> Path:
    """Where the trial finds a file of the listing."""
    return space.data / (PurePosixPath(listing.top).name if _is_file(listing) else key)


def _is_file(listing: Listing) -> bool:
    return not listing.files[0].key


def _has_test(listing: Listing) -> bool:
    keys = (file.key for file in listing.files)
    return TEST_FOLDER in listing.folders or any(key.startswith(f"{TEST_FOLDER}/") for key in keys)


def _clone(source: str, target: str) -> None:
    """On a Mac's own disk, a copy takes neither time nor room."""
    with suppress(OSError):
        if sys.platform == "darwin":
            call("clonefile", os.fsencode(source), os.fsencode(target), 0)
            return
    with suppress(FileNotFoundError):  # a later check tells whether it matters
        copy_file(source, target)


def _seal(folder: Path) -> None:
    """Root, or a script that changes a file's mode, can still write. That leaves its time."""
    with file_lock(folder):
        if not (mark := folder.with_name(f".{folder.name}.sealed")).exists():
            for path in _files(folder):
                os.chmod(path, os.stat(path).st_mode & ~0o222)  # noqa: PTH101, PTH116
                os.utime(path, (_COPIED_AT, _COPIED_AT))
            mark.touch()


def _is_spoilt(folder: Path) -> bool:
    return any(os.stat(path).st_mtime != _COPIED_AT for path in _files(folder))  # noqa: PTH116


def _files(folder: Path) -> Iterator[str]:
    return (f"{above}/{name}" for above, _, names in os.walk(folder) for name in names)


def _link_usual_place(space: Workspace, listing: Listing, usual_place: str) -> None:
    """Where the data lies in the project, so that a script finds it without being changed."""
    pattern = listing.source.removeprefix(listing.top).lstrip("/")
    if listing.is_glob and usual_place.endswith(pattern):  # the project's own files may lie there
        folder = space.work / usual_place.removesuffix(pattern)
        keys = (file.key for file in listing.files)
        shown = (key for key in keys if space.is_scoring or not key.startswith(f"{TEST_FOLDER}/"))
        links = {folder / key: space.data / key for key in shown}
    else:
        links = {space.work / usual_place: _place_of(space, listing, "")}
    for link, target in links.items():
        if not (usual := Path(os.path.normpath(link))).exists():
            usual.parent.mkdir(parents=True, exist_ok=True)
            usual.symlink_to(target)
            os.utime(usual, (UNPACKED_AT, UNPACKED_AT), follow_symlinks=False)  # it is no output
