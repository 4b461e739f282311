"""Mounts that only one process and its descendants see. On most Linux machines any user may."""

import ctypes
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import psutil

_LIBC = ctypes.CDLL(None, use_errno=True)
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _RECEIVE_ONLY = 1, 0x20, 0x1000, 0x4000, 0x80000
_LOCKED = 0b1110  # nosuid, nodev and noexec, which a remount has to repeat


class Overlay(NamedTuple):
    """`folder` shows the files of `origin` behind its own, and takes all that is written."""

    origin: str
    folder: Path


class Mounts(NamedTuple):
    scratch: Path
    overlays: Sequence[Overlay]
    read_only: Sequence[str]

    def are_possible(self) -> bool:
        """Only trying tells. Kernels, their settings and file systems each have a say."""
        if sys.platform != "linux":
            return False
        # An overlay would show an empty folder in the place of a disk that is mounted below.
        if any(_mount_points_below([overlay.origin]) for overlay in self.overlays):
            return False
        if (child := os.fork()) == 0:
            try:
                self.enter()
                os._exit(0)
            finally:
                os._exit(1)
        return os.waitpid(child, 0)[1] == 0

    def enter(self) -> None:
        read_only = [*self.read_only, *_mount_points_below(self.read_only)]
        _enter_namespace()
        if any(map(self.scratch.resolve().is_relative_to, read_only)):
            _mount(self.scratch, self.scratch, _BIND)  # so that it stays writable
        for overlay in self.overlays:
            _mount_overlay(overlay, Path(mkdtemp(dir=self.scratch)))
        for path in read_only:
            _mount(path, path, _BIND | _RECURSIVE)
            _mount("", path, _REMOUNT | _BIND | _READ_ONLY | os.statvfs(path).f_flag & _LOCKED)
        os.chdir(Path.cwd())  # it may lie below a new mount


def _mount_points_below(folders: Sequence[str]) -> list[str]:
    prefixes = tuple(f"{folder}/" for folder in folders)
    points = {disk.mountpoint for disk in psutil.disk_partitions(all=True)}
    return sorted(point for point in points if point.startswith(prefixes))


def _enter_namespace() -> None:
    """A user who is not root needs a namespace of users too, and keeps the same ids in it."""
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", _NEW_MOUNTS)
    except PermissionError:
        call("unshare", _NEW_MOUNTS | _NEW_USERS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount("", "/", _RECURSIVE | _RECEIVE_ONLY)  # an automounter's later mounts still arrive


def _mount_overlay(overlay: Overlay, work: Path) -> None:
    places = {"lowerdir": Path(overlay.origin), "upperdir": overlay.folder, "workdir": work}
    # By descriptors, since a path may hold a comma. They are closed when the command is executed.
    named = [f"{role}=/proc/self/fd/{os.open(at, os.O_RDONLY)}" for role, at in places.items()]
    # Unless it is volatile, its end waits until all that the disk has cached is written.
    _mount("overlay", overlay.folder, 0, "overlay", ",".join([*named, "userxattr", "volatile"]))
    for folder, _, _ in os.walk(work):  # the kernel has closed these to their owner
        Path(folder).chmod(0o700)
    if os.statvfs(overlay.folder).f_flag & _READ_ONLY:  # as it falls back to on an unfit disk
        raise OSError(f"{overlay.folder} cannot take an overlay")


def _mount(source: str | Path, at: str | Path, flags: int, kind: str = "", data: str = "") -> None:
    call("mount", *map(os.fsencode, (source, at, kind)), ctypes.c_ulong(flags), data.encode())


def call(function: str, *arguments: object) -> int:
    """One of the C library's."""
    if (result := getattr(_LIBC, function)(*arguments)) < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return int(result)
