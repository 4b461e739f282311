"""What the processes of one machine tell each other. None of it is stored."""

import json
import os
from pathlib import Path
from typing import NamedTuple, Self

from stepwell.storage.files import write_once
from stepwell.storage.records.trial import Scores

_ORDER_VARIABLE = "STEPWELL_ORDER"


class Job(NamedTuple):
    """Asks for one attempt at a trial."""

    run: str  # its URI
    trial: str  # its label
    device: str  # cpu, mps, or as in cuda:0,1, by their place among the visible GPUs
    copies: Path | None = None  # where data is copied to, if it is not read in place
    nodes: int = 1
    rank: int = 0  # of this node among them
    rendezvous: tuple[str, int] | None = (
        None  # the first's host and port, unless PET_ variables say
    )


class Interrupt(NamedTuple):
    trial: str


class Ended(NamedTuple):
    trial: str
    exit_code: int


class Trained(NamedTuple):
    value: float | None
    metrics: Scores
    best_step: int | None


class Failed(NamedTuple):
    cause: str
    error: str
    from_outside: bool = False  # then it is no verdict, and the trial runs again


class Order(NamedTuple):
    """What a harness asks of the built-in loop. It travels in a variable, to survive torchrun."""

    run: str
    trial: str
    device: str  # cpu, mps or cuda. The trial sees only its own GPUs
    copies: str | None
    start: str | None  # a folder with the model or the checkpoint that train.start_from names
    answer: str  # a file

    def as_variables(self) -> dict[str, str]:
        return {_ORDER_VARIABLE: json.dumps(self)}

    @classmethod
    def received(cls) -> Self:
        return cls(*json.loads(os.environ[_ORDER_VARIABLE]))

    def reply(self, outcome: Trained | Failed) -> None:
        """Of several processes, the first to reply is heard."""
        write_once(Path(self.answer), json.dumps([isinstance(outcome, Trained), *outcome]).encode())

    def outcome(self) -> Trained | Failed | None:
        if not Path(self.answer).exists():
            return None
        trained, *fields = json.loads(Path(self.answer).read_bytes())
        return Trained(*fields) if trained else Failed(*fields)
