"""A `python3` for shell scripts, such as a pod's command. It runs its arguments in a warm process.

This file is that program, so it imports only the standard library and `warm`.
"""

import os
import signal
import sys
from pathlib import Path

PID_FILE_VARIABLE = "RIG_PID_FILE"  # the warm process is no child, so this is how to find it


def install(folder):
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "python3"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{__file__}" "$@"\n')
    program.chmod(0o755)
    return program


def main():
    import warm

    pid_file = Path(os.environ.pop(PID_FILE_VARIABLE, os.devnull))
    process = warm.Popen([sys.executable, *sys.argv[1:]])
    signal.signal(signal.SIGTERM, lambda *_: os.kill(process.pid, signal.SIGTERM))
    pid_file.write_text(str(process.pid))
    code = process.wait()
    pid_file.write_text("")
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
