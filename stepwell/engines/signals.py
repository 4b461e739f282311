"""Ending in good order when a scheduler, `kill` or a closing terminal asks for it."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def signals_as_interrupt() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP like Ctrl-C, and let no second signal break off the clean-up.

    A signal that is ignored, as under nohup, or that has the caller's own handler stays so.
    """
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    on_main_thread = threading.current_thread() is threading.main_thread()
    ours = [each for each in _SIGNALS if on_main_thread and signal.getsignal(each) in defaults]
    before = {each: signal.signal(each, _interrupt) for each in ours}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def _interrupt(*_: object) -> None:
    # No flag: if a library swallows one interrupt, the next must still get through.
    handling = sys.exception()
    while handling and not isinstance(handling, KeyboardInterrupt):
        handling = handling.__context__
    if handling is None:
        raise KeyboardInterrupt
