"""What every benchmark of `make bench` is given, and what it gives back.

Each is a module with `measure(bench) -> Iterator[Figure]`.
"""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple


class UnavailableError(Exception):
    """The data or the peer that a benchmark needs is not here."""


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float
    evidence: str = ""  # ours and the peer's, in their own units
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and not self.value >= self.at_least
        return too_low or (self.at_most is not None and not self.value <= self.at_most)


class Timed(NamedTuple):
    summary: dict[str, Any]
    seconds: float


@dataclass(frozen=True)
class Bench:
    data: Path
    scratch: Path  # empty at first, and removed afterwards
    seed: int

    def real(self, name: str) -> Path:
        if not (path := self.data / name).exists():
            raise UnavailableError(f"{path} is missing")
        return path

    def command(self, *arguments: object) -> list[str]:
        store = ["--store", str(self.scratch / "store")]
        return [sys.executable, "-m", "stepwell", *map(str, arguments), *store]

    def run(self, source: Path, settings: dict[str, Any], *flags: object) -> Timed:
        """A whole `stepwell run`, as a user starts it."""
        sets = [f"--set={key}={_typed(value)}" for key, value in settings.items()]
        started = time.perf_counter()
        done = subprocess.run(
            self.command("run", source, *sets, *flags, "--json"), capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"stepwell run {source} failed:\n{done.stderr}")
        return Timed(json.loads(done.stdout), time.perf_counter() - started)


def _typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
