"""Each part that docs/contributing.md adds is one file and one line, and all of them work."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from support import COMMAND, ROOT, command_spec

_PART = re.compile(
    r"```python\n# (?P<file>\S+)\n(?P<code>.*?)```\n\n"
    r"Add this line to `(?P<table>\w+)` in `(?P<home>\S+)`.*?```python\n(?P<line>.*?\n)```",
    re.S,
)


def test_a_sweep_runs_with_all_five_examples():
    shutil.copytree(ROOT / "stepwell", "copy/stepwell")
    parts = list(_PART.finditer((ROOT / "docs/contributing.md").read_text()))
    assert len(parts) == 5
    for part in parts:
        Path("copy", part["file"]).write_text(part["code"])
        home, start = Path("copy", part["home"]), f"\n{part['table']} = {{\n"
        home.write_text(home.read_text().replace(start, start + part["line"]))

    space = {"x": {"min": 1, "max": 99}, "y": {"min": 1, "max": 99}}
    settings = {"tune.algorithm": "nearby", "tune.space": space, "tune.trials": 2}
    settings |= {"tune.ramp": [1], "store": "scratch://lab/store"}
    spec = command_spec("echo loss = $(( {x} + {y} )) > scores.toml", settings)
    variables = {"PYTHONPATH": str(Path("copy").resolve()), "SCRATCH": str(Path.cwd())}
    result = subprocess.run(
        [*COMMAND, "run", spec, "--on=background", "--json"],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stderr
    summary = json.loads(result.stdout)
    first, second = (trial["params"] for trial in summary["trials"])
    assert sum(first[name] != second[name] for name in space) == 1
    assert summary["trials"][0]["value"] == first["x"] + first["y"]
    assert "short-curves" in {finding["code"] for finding in summary["findings"]}
    record = json.loads(Path("lab/store/runs", summary["run"], "run.json").read_text())
    assert record["engine"] == "background"
