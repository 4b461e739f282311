"""This machine as others are, for one process: a seccomp filter takes away what they lack."""

import ctypes
import errno
import os
import platform
import struct
import traceback

from stepwell.runner.mounts import call

NOBODY = 65534
_UNSHARE = {"x86_64": 272, "aarch64": 97}.get(platform.machine(), 0)
_LANDLOCK = 444
MISSING_CALLS = {
    "workstation": {},
    "pod": {_UNSHARE: errno.EPERM},  # as under a container runtime's default profile
    "old": {_UNSHARE: errno.EPERM, _LANDLOCK: errno.ENOSYS},
}


def start_on(machine, user, work):
    """Returns the id of a process that calls `work`, and exits with 0 if that returns."""
    if child := os.fork():
        return child
    try:
        if user != os.getuid():
            _become(user)
        _refuse(MISSING_CALLS[machine])
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _become(user):
    """Until it executes a program it may still read everything, since Python may lie in /root."""
    keep_capabilities, dumpable, read_anything = 8, 4, 1 << 2
    call("prctl", keep_capabilities, ctypes.c_ulong(1))
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)
    capabilities = struct.pack("6I", read_anything, read_anything, 0, 0, 0, 0)
    call("capset", struct.pack("Ii", 0x20080522, 0), capabilities)
    call("prctl", dumpable, ctypes.c_ulong(1))  # as any program is that a user starts


def _refuse(calls):
    load_number, skip_unless, give, allow, fail = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000
    steps = [(load_number, 0, 0, 0)]
    for number, code in calls.items():
        steps += [(skip_unless, 0, 1, number), (give, 0, 0, fail | code)]
    steps.append((give, 0, 0, allow))
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    call("prctl", 38, *map(ctypes.c_ulong, (1, 0, 0, 0)))  # no new privileges
    call("prctl", 22, ctypes.c_ulong(2), struct.pack("HP", len(steps), ctypes.addressof(program)))
