"""Which folder holds all of a script's code, and how the script is started from there."""

import ast
import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from stepwell.spec.scripts import modules


class Layout(NamedTuple):
    script: Path
    working: Path  # the folder that its relative paths start from
    imports: Path | None  # a folder above it, from which it imports
    is_module: bool  # it has relative imports

    @property
    def code(self) -> Path:
        return Path(os.path.commonpath([self.working, self.imports or self.working]))

    @property
    def start(self) -> str:
        words = []
        if self.working != self.code:
            words += ["cd", _word(self.working.relative_to(self.code)), "&&"]
        if self.imports and not (self.is_module and self.imports == self.working):
            path = shlex.quote(os.path.relpath(self.imports, self.working))
            words.append(f"PYTHONPATH={path}:$PYTHONPATH")
        if self.imports and self.is_module:
            module = ".".join(self.script.relative_to(self.imports).with_suffix("").parts)
            return " ".join([*words, "python -m", shlex.quote(module)])
        return " ".join([*words, "python", _word(self.script.relative_to(self.working))])


def layouts(script: Path) -> list[Layout]:
    """One for each working folder that the script may be written for, the likeliest first."""
    tree = modules.parse(script)
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    levels = max((getattr(node, "level", 0) for node in nodes), default=0)
    names = {name for node in nodes for name in _imported(node)}
    missing = [name for name in names if not modules.find(name, [script.parent])]
    above = _project_folders(script)
    holding = (folder for folder in above if any(_has(folder, name) for name in missing))
    imports = script.parents[levels] if 0 < levels < len(script.parents) else next(holding, None)
    folders = dict.fromkeys(filter(None, [imports, script.parent, *above]))
    return [Layout(script, folder, imports, bool(levels)) for folder in folders]


def _imported(node: ast.Import | ast.ImportFrom) -> list[str]:
    names = [each.name for each in node.names]
    if isinstance(node, ast.ImportFrom):
        names = [node.module, *(f"{node.module}.{n}" for n in names)] if node.module else []
    return [name for name in names if name.partition(".")[0] not in sys.stdlib_module_names]


def _has(folder: Path, module: str) -> bool:
    found = modules.find(module, [folder])
    return found is not None and found.is_file()


def _project_folders(script: Path) -> list[Path]:
    """Those above its own, up to where the user stands or a project's root is. Never the home."""
    above = [f for f in list(script.parents)[1:4] if not Path.home().is_relative_to(f)]
    marks = (".git", "pyproject.toml", "setup.py")
    for count, folder in enumerate([script.parent, *above]):
        if any((folder / mark).exists() for mark in marks):
            return above[:count]
    if Path.cwd() in above:
        return above[: above.index(Path.cwd()) + 1]
    return above[:1] if (script.parent / "__init__.py").exists() else []


def _word(path: Path) -> str:
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
