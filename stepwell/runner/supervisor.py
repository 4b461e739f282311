"""Watching a program until it ends or has to be ended."""

import os
import signal
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from stepwell.runner.process_tree import ProcessTree

SECONDS_TO_CHECKPOINT = 20
_SECONDS_TO_EXIT = 2
_TICK = 0.05

Stop = Literal["interrupted", "cancelled", "timeout", "pruned"]


class Exit(NamedTuple):
    stop: Stop | None  # why it was ended, unless it ended by itself
    code: int


class Supervisor:
    """From its creation on, SIGTERM or the death of the parent interrupts the program.

    It takes all of this process's children for the program's, so it needs a process of its own.
    """

    def __init__(self, signal_delay: float = 0) -> None:
        self._parent, self._signal_delay, self._terminated = os.getppid(), signal_delay, False
        signal.signal(signal.SIGTERM, self._on_sigterm)

    def run(
        self,
        program: Callable[[], int],
        on_output: Callable[[bytes], object],
        on_tick: Callable[[ProcessTree, float], Stop | None] = lambda *_: None,
    ) -> Exit:
        """`on_tick` is given the seconds since the start, and may ask for a stop."""
        tree, stop = ProcessTree(program, on_output), None
        try:
            stop = self._watch(tree, on_tick)
        finally:
            tree.terminate(SECONDS_TO_CHECKPOINT if stop == "interrupted" else _SECONDS_TO_EXIT)
        if stop is None:
            time.sleep(self._signal_delay)
        # A scheduler may signal all at once, and a script that has saved its state exits with 0.
        return Exit(stop or ("interrupted" if self._terminated else None), tree.exit_code or 0)

    def _watch(
        self, tree: ProcessTree, on_tick: Callable[[ProcessTree, float], Stop | None]
    ) -> Stop | None:
        began = ticked = time.monotonic()
        while True:
            tree.wait(_TICK)
            if self._terminated or os.getppid() != self._parent:
                return "interrupted"
            if tree.exit_code is not None:
                return None
            if time.monotonic() - ticked >= _TICK:
                if stop := on_tick(tree, time.monotonic() - began):
                    return stop
                ticked = time.monotonic()

    def _on_sigterm(self, *_: object) -> None:
        self._terminated = True
