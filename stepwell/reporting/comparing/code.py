"""The diff of two snapshots. A file that may hold data or a secret is named, and not shown."""

import difflib
import io
import re
import zipfile
from pathlib import Path

from stepwell.reporting.comparing.changes import Part, whose
from stepwell.reporting.comparing.sides import Side
from stepwell.reporting.summary import Json
from stepwell.spec.loading import SPEC_FILE
from stepwell.spec.secrets import MASK, is_secret, secrets_in_shell
from stepwell.storage.snapshots import SOURCE_PATH
from stepwell.storage.snapshots.secrets import holds_secret

_MAX_BYTES = 1 << 18  # difflib takes quadratic time, and nobody writes a larger file by hand
_CODE = re.compile(
    r".*\.(pyi?|pyx|sh|bash|sbatch|r|jl|lua|js|ts|rs|go|java|c|cc|cpp|h|hpp|cuh?|md|rst"
    r"|ya?ml|toml|cfg|ini|conf|gin|jsonnet)|(.*/)?(makefile|dockerfile|requirements[^/]*\.txt)"
    r"|.*(config|params|settings)[^/]*(/[^/]*)?\.json",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(
    r"""([\w.-]{1,80})["']?\]?\s*(?::\s*str\s*=|[:=])\s*"""
    r"""("[^"]*"|'[^']*'|[^\s,(]+(?=\s+#|\s*$))"""
)


def code_changes(a: Side, b: Side) -> Part:
    if lacking := whose(a, b, lambda side: not (side.version or side.prepared)):
        return Part([], f"The code of {lacking} has not been stored.")
    before, after = _files(a), _files(b)
    if before is None or after is None:
        gone = whose(a, b, lambda side: _files(side) is None)
        return Part([], f"The snapshot of {gone} is no longer in the store.")
    if not (before or after) and a.is_network and b.is_network:
        return Part([], "Neither has code of its own.")
    changed = (name for name in sorted({*before, *after}) if before.get(name) != after.get(name))
    return Part([_change(a, b, name, before.get(name), after.get(name)) for name in changed])


def _files(side: Side) -> dict[str, bytes] | None:
    """A built-in model has none. The spec's file is no code, and is compared key by key."""
    origin = side.version.lineage if side.version else side.prepared
    if origin is None or origin.code is None:
        return {}
    if (snapshot := side.store.read(origin.code)) is None:
        return None
    with zipfile.ZipFile(io.BytesIO(snapshot)) as archive:
        names = (each.filename for each in archive.infolist() if not each.is_dir())
        return {name: archive.read(name) for name in names if name not in (SPEC_FILE, SOURCE_PATH)}


def _change(a: Side, b: Side, name: str, old: bytes | None, new: bytes | None) -> Json:
    change = "added" if old is None else "removed" if new is None else "changed"
    contents = old or b"", new or b""
    configs = [config for side in (a, b) if side.spec for config in side.spec.train.config or []]
    if not (_CODE.fullmatch(name) or name in configs):
        withheld = "it may be data"
    elif any(b"\0" in each or len(each) > _MAX_BYTES for each in contents):
        withheld = "it is too large, or no text"
    elif any(holds_secret(Path(name), each, secrets_in_shell()) for each in contents):
        withheld = "it seems to hold a secret"
    else:
        before, after = (
            [line.decode(errors="backslashreplace") for line in each.splitlines()]
            for each in contents
        )
        _, _, *lines = [*difflib.unified_diff(before, after, n=2, lineterm="")] or ["", ""]
        if diff := [a.masked(b.masked(_ASSIGNMENT.sub(_masked_value, line))) for line in lines]:
            return {"file": name, "change": change, "diff": diff, "withheld": None}
        withheld = "only its line endings differ" if change == "changed" else "it is empty"
    return {"file": name, "change": change, "diff": [], "withheld": withheld}


def _masked_value(assignment: re.Match[str]) -> str:
    name, value = assignment.groups()
    is_masked = is_secret(name.lstrip("-"), value.strip("\"'"))
    return assignment[0].removesuffix(value) + MASK if is_masked else assignment[0]
