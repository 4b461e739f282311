"""A port of its own for each trial, at which its processes can meet."""

import random
import socket
from contextlib import ExitStack, suppress

from stepwell.errors import CannotStartError

# Below those that the kernel gives to clients, and below torchrun's defaults.
PORTS = range(15_000, 29_000)


class ReservedPort:
    """The script has to bind the TCP port itself, so what is held is the UDP port of that number.

    Every trial on the machine, of any run and any user, passes over a number that is held.
    """

    def __init__(self) -> None:
        first = random.SystemRandom().randrange(len(PORTS))
        for number in (*PORTS[first:], *PORTS[:first]):
            with suppress(OSError):
                self._hold, self.number = _hold(number), number
                return
        raise CannotStartError(f"no port from {PORTS[0]} to {PORTS[-1]} is free for MASTER_PORT")


def _hold(number: int) -> socket.socket:
    """The hold comes first, or the probe could be in the way of the trial that has the number."""
    with ExitStack() as unless_free, socket.socket() as probe:
        hold = unless_free.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        hold.bind(("127.0.0.1", number))
        probe.bind(("", number))  # it never listens
        unless_free.pop_all()
    return hold
