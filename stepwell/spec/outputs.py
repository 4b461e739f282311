"""What `train.outputs` names: globs and, after a `!`, what to leave out of them."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

TRAINER_STATE = "trainer_state.json"


def inclusions(patterns: Sequence[str]) -> list[str]:
    return [pattern for pattern in patterns if not pattern.startswith("!")]


def excluded_by(patterns: Sequence[str], root: Path) -> Callable[[Path], bool]:
    """Their order does not matter. As in .gitignore, one without a slash holds at any depth."""
    exclusions = (pattern[1:] for pattern in patterns if pattern.startswith("!"))
    rules = GitIgnoreSpec.from_lines(map(_as_rule, exclusions))
    return lambda path: rules.match_file(path.relative_to(root))


def _as_rule(exclusion: str) -> str:
    start = "/" if "/" in exclusion.rstrip("/") else "**/"
    return start + str(PurePosixPath(exclusion)).replace("\\", "\\\\")


def is_trainer_checkpoint(folder: Path) -> bool:
    """Hugging Face's Trainer saves these into the folder of the model itself."""
    return bool(re.fullmatch(r"checkpoint-\d+", folder.name)) and (folder / TRAINER_STATE).exists()
