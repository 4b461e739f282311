"""A pod's first process. It passes SIGTERM on, and ends the training when its lease ends."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from stepwell.engines.kubeflow.katib.lease import Lease, wait_for_end
from stepwell.engines.kubeflow.katib.pods import INTERRUPTED_EXIT
from stepwell.errors import StepwellError
from stepwell.storage import open_store, retry

_SECONDS_BEHIND_FIRST_NODE = 15  # or the first would take the loss of a node for a failure
_NO_TASK = "stepwell: No task drives this run any more, so the training does not go on."


def run_under_lease(work: Callable[[], int], store: str, lease: str, is_first_node: bool) -> int:
    """Returns the pod's exit status. Without a lease that is 0, or the pod would be replaced."""
    # PID 1 has no default. An exception would be lost in a finalizer, or in a hook of `fork`.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(INTERRUPTED_EXIT))
    if (first := _first_look(store, lease)).state != "held":
        print(_NO_TASK, file=sys.stderr)
        return 0
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})  # until it can be passed on
    child, ended = _fork(work), threading.Event()

    def terminate(*_: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGTERM)

    def watch() -> None:
        with suppress(StepwellError):  # the child has the same store, and says what is wrong
            wait_for_end(open_store(store), lease, first)
            ended.set()
            print(_NO_TASK, file=sys.stderr)
            time.sleep(0 if is_first_node else _SECONDS_BEHIND_FIRST_NODE)
            terminate()

    signal.signal(signal.SIGTERM, terminate)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    threading.Thread(target=watch, daemon=True).start()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    code = code if code >= 0 else 128 - code
    return 0 if ended.is_set() and code == INTERRUPTED_EXIT else code


def _first_look(store: str, key: str) -> Lease:
    with suppress(StepwellError, OSError), retry.once():
        return Lease.read(open_store(store), key)
    return Lease()


def _fork(work: Callable[[], int]) -> int:
    if child := os.fork():
        return child
    code = 1
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        code = work()
        sys.stdout.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)
