"""What an executor asks of the runner."""

from pathlib import Path
from typing import NamedTuple


class TrialRequest(NamedTuple):
    """One attempt at a trial, on one of its nodes."""

    run: str  # its URI
    trial: str  # its label
    device: str  # cpu, mps, or as in cuda:0,1, by their place among the visible GPUs
    copies: Path | None = None  # where data is copied to. Without it, it is read in place
    nodes: int = 1
    rank: int = 0  # of this node among them
    rendezvous: tuple[str, int] | None = None  # the first node's, unless PET_ variables name it
    signal_delay: float = 0  # seconds by which a scheduler's SIGTERM may reach the program first
    shared: Path | None = None  # a folder for all trials here, should data not be safe in place
