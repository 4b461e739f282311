"""What the runner asks of the built-in loop, and the reply. It imports no torch."""

import json
import os
from pathlib import Path
from typing import NamedTuple, Self

from stepwell.errors import Cause
from stepwell.storage.files import write_once
from stepwell.storage.trial import Failure, Success

_VARIABLE = "STEPWELL_TRAINING"


class TrainingRequest(NamedTuple):
    """Passed in an environment variable, so that it reaches the processes of torchrun."""

    run: str
    trial: str
    device: str  # cpu, mps or cuda. The trial sees only its own GPUs
    copies: str | None
    start: str | None  # a folder with the model or the checkpoint that train.start_from names
    reply_file: str

    def as_variables(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(self)}

    @classmethod
    def from_variables(cls) -> Self:
        return cls(*json.loads(os.environ[_VARIABLE]))

    def reply(self, outcome: Success | Failure) -> None:
        """If several ranks reply, the first reply counts."""
        fields = [isinstance(outcome, Success), *outcome]
        write_once(Path(self.reply_file), json.dumps(fields).encode())

    def outcome(self) -> Success | Failure | None:
        if not Path(self.reply_file).exists():
            return None
        succeeded, first, *rest = json.loads(Path(self.reply_file).read_bytes())
        return Success(first, *rest) if succeeded else Failure(Cause(first), *rest)
