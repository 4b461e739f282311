"""Saying how a process ended, when it left no word of its own."""

import signal


def explain_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    if -code == signal.SIGKILL:
        return "was killed by SIGKILL, which is what the kernel sends when memory runs out"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"
