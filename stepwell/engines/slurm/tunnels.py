"""The way from a laptop to a TensorBoard that listens on the loopback of a Slurm cluster."""

import shlex
import socket

from stepwell.storage.records.jobs import Chain

_USUAL_PORT = 6006
ADVICE = f"Run that on your own machine, and open http://localhost:{_USUAL_PORT}"


def to_job(chain: Chain) -> str | None:
    """None unless a job serves one now."""
    board = next((job.board for job in chain.jobs if job.board), None)
    if board is None:
        return None
    return _ssh(board.port, "-J", f"{chain.user}@{chain.login}", f"{chain.user}@{board.host}")


def to_here(chain: Chain, port: int) -> str:
    return _ssh(port, f"{chain.user}@{socket.gethostname()}")


def _ssh(port: int, *way: str) -> str:
    return shlex.join(["ssh", "-L", f"{_USUAL_PORT}:127.0.0.1:{port}", "-N", *way])
