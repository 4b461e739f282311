"""Finding and parsing the Python files of a project."""

import ast
import os
import platform
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Any

from stepwell.errors import InputError

_MAX_BYTES = 2 << 20


def parse(file: Path) -> ast.Module:
    try:
        if file.stat().st_size > _MAX_BYTES:
            raise InputError(f"{file} is over {_MAX_BYTES >> 20} MiB, which is too long to read.")
        return _tree_of(file.read_bytes())
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        python = f"Python {platform.python_version()}"
        raise InputError(f"{file}{line}: this cannot be read as {python}: {error.msg}.") from None
    except (OSError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{file} cannot be read as Python: {error}") from None


@lru_cache(256)  # init reads a script several times, with other values
def _tree_of(source: bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # such as of "\d" in a text
        return ast.parse(source)


@lru_cache(4096)
def nodes_in(tree: ast.AST, kinds: tuple[type[ast.AST], ...]) -> list[Any]:
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


def find(name: str, folders: list[Path]) -> Path | None:
    """The file of a module, or the folder of a package that has no __init__.py."""
    places = [folder.joinpath(*name.split(".")) for folder in folders]
    files = (file for at in places for file in (at / "__init__.py", Path(f"{at}.py")))
    packages = (at for at in places if os.path.isdir(at) and any(at.glob("*.py")))  # noqa: PTH112
    return next(filter(is_file, files), None) or next(packages, None)


def is_file(path: Path) -> bool:
    """Path.is_file raises for a name that is too long."""
    return os.path.isfile(path)  # noqa: PTH113
