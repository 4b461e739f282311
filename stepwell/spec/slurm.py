"""The `slurm` section. Its patterns keep each value on its line of a batch script."""

import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from stepwell.spec.section import Section
from stepwell.spec.values import Count, Size, in_seconds, listed, matching, parsed_by

_CLOCK = re.compile(r"(?:(\d{1,4})-)?(\d{1,6}(?::\d\d?){0,2})")
_DIRECTIVE = re.compile(r"(?:(-[A-Za-z]) ?|(?:--)?([a-z][a-z-]+)(?:[= ]|$))([^\x00-\x1f\x7f]*)")
_CHAIN = "is Stepwell's own, which keeps track of its jobs by it"
_REFUSED = {
    **dict.fromkeys(("--job-name", "-J", "--dependency", "-d", "--wrap"), _CHAIN),
    **dict.fromkeys(("--array", "-a"), "follows from slurm.array and tune.parallel"),
    **dict.fromkeys(("--output", "-o", "--error", "-e", "--clusters", "-M"), _CHAIN),
    **dict.fromkeys(("--wait", "-W", "--test-only"), "would keep the later jobs from the queue"),
    "--signal": "is Stepwell's own, by which trials checkpoint before the time limit",
    **dict.fromkeys(("--time", "-t"), "is set by slurm.time"),
    **dict.fromkeys(("--ntasks", "-n"), "follows from tune.parallel"),
    **dict.fromkeys(("--cpus-per-task", "-c"), "follows from train.resources.cpu"),
    **dict.fromkeys(
        ("--gpus", "-G", "--gpus-per-node", "--gpus-per-task", "--gres=gpu"),
        "follows from train.resources.gpu and slurm.gpu_type, for the jobs that train",
    ),
}


def parse_slurm_time(time: str) -> int | None:
    """The seconds of a time in any of the ways that Slurm writes one."""
    if not (found := _CLOCK.fullmatch(time)):
        return None
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return 86400 * int(found[1] or 0) + sum(map(math.prod, zip(parts, units, strict=False)))


def in_minutes(time: str) -> int:
    """Of such a time, or of one as in the rest of the spec."""
    try:
        return math.ceil((parse_slurm_time(time) or in_seconds(time)) / 60)
    except ValueError:
        raise ValueError(f"should be a time such as 4h, 04:00:00 or 2-00, not {time!r}.") from None


def option_of(directive: str) -> tuple[str, str]:
    """Its option, with the dashes, and its value, which may be empty."""
    found = _DIRECTIVE.fullmatch(directive.strip().removeprefix("#SBATCH "))
    if not found:
        raise ValueError(f"should be an option of sbatch, as --qos=high, not {directive!r:.80}.")
    option, value = found[1] or f"--{found[2]}", found[3].strip()
    if quoted := re.fullmatch(r"\"([^\"]*)\"|'([^']*)'", value):
        value = quoted[1] or quoted[2] or ""
    elif re.search(r"\s--?[a-zA-Z]", f" {value}"):
        raise ValueError(f"should be one option, not {directive!r:.80}. List each by itself.")
    known_as = "--gres=gpu" if option == "--gres" and re.search(r"\bgpu\b", value) else option
    if known_as in _REFUSED:
        raise ValueError(f"{known_as} {_REFUSED[known_as]}.")
    return option, value


def _directives(given: Any) -> Any:
    """They may be given as a mapping too, with true for an option that takes no value."""
    if not isinstance(given, dict):
        return listed(given)
    wanted = {name: value for name, value in given.items() if value is not False}
    return [
        name if value in (None, "") or value is True else f"{name}={value}"
        for name, value in wanted.items()
    ]


def _array(given: Any) -> Any:
    if not (isinstance(given, bool) or (isinstance(given, str) and _is_duration(given))):
        raise ValueError(f"should be true, false, or a time such as 10m, not {given!r:.60}.")
    return given


def _is_duration(text: str) -> bool:
    try:
        return bool(in_seconds(text))
    except ValueError:
        return False


def _on_this_cluster(path: str) -> str:
    if "://" in path:
        raise ValueError(
            "should be a path, since nodes may have no internet. "
            "Fetch an image first, with apptainer pull."
        )
    return path


Name = Annotated[str, matching(r"\w[\w.,+@-]*", "a name without spaces")]
Time = Annotated[str, parsed_by(in_minutes)]
Module = Annotated[str, matching(r"\w[\w./+@:-]*", "a module, such as cuda/12.4")]
Directives = Annotated[list[Annotated[str, parsed_by(option_of)]], BeforeValidator(_directives)]
Installed = Annotated[str, Field(min_length=1), AfterValidator(_on_this_cluster)]
Scratch = Annotated[
    str,
    matching(
        r"(?=[/$])([\w ./+@=-]|\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\})+",
        "an absolute path, which may hold variables, as /scratch/$USER",
    ),
]


class OtherSteps(Section):
    """Preprocess, evaluate and register. What is not set is as for the trainings."""

    partition: Name | None = None
    time: Time | None = None
    cpu: Count | None = None
    memory: Size | None = None
    directives: Directives | None = None


class Slurm(Section):
    account: Name | None = None
    partition: Name | None = None
    time: Time | None = None
    gpu_type: Annotated[str, matching(r"\w[\w.+-]*", "a type of GPU, such as a100")] | None = None
    mail: Annotated[str, matching(r"\w[\w.,+@-]*", "an address or a user's name")] | None = None
    modules: Annotated[list[Module], BeforeValidator(listed)] = Field(default_factory=list)
    venv: Installed | None = None
    container: Installed | None = None
    directives: Directives = Field(default_factory=list)
    scratch: Scratch | None = None
    board: bool = False
    array: Annotated[bool | str, BeforeValidator(_array)] = "10m"  # from which a trial is long
    other_steps: OtherSteps = OtherSteps()
