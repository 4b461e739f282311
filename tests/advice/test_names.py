"""Every key, command, flag, variable, extra and file that a message names is there."""

import ast
import re
import tomllib
from functools import cache

import pytest
from pydantic import BaseModel
from typer.main import get_command

from stepwell.cli.commands import app
from stepwell.spec import Spec
from support import ROOT

SECTIONS = "data|train|tune|evaluate|register|kubeflow|slurm"
COMMANDS = get_command(app).commands
# Those of other programs, and of users' scripts in examples.
OTHERS_FLAGS = {"--dereference", "--lr", "--overwrite", "--profile", "--qos"}
OTHERS_NAMES = re.compile("(MLFLOW_TRACKING|HYDRA)_.*|ALLOC_FAILED|THIS_FILE")


def texts(node):
    """The strings below it, without docstrings. What an f-string fills in becomes {}."""
    match node:
        case ast.Expr(value=ast.Constant()):
            return
        case ast.Constant(value=str(text)):
            yield text
        case ast.JoinedStr(values=parts):
            yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in parts)
            node = ast.Tuple([part for part in parts if isinstance(part, ast.FormattedValue)])
    for child in ast.iter_child_nodes(node):
        yield from texts(child)


@cache
def strings():
    paths = (
        p for top in ("stepwell", "components", "pipelines") for p in ROOT.glob(f"{top}/**/*.py")
    )
    return [(path, text) for path in paths for text in texts(ast.parse(path.read_text()))]


def is_prose(text):
    """Unlike a name or a script, it has words with single spaces between them."""
    return bool(re.search(r"(?<!\S)[A-Za-z]{2,} [a-z]", text)) and not re.search(r'"\$|\$\(', text)


def named(pattern):
    """Each match in a message, with its file."""
    prose = ((path, text) for path, text in strings() if is_prose(text))
    return {(match, path.name) for path, text in prose for match in re.findall(pattern, text)}


def is_key(key, section=Spec):
    name, _, rest = key.partition(".")
    fields = {field.alias or name: field for name, field in section.model_fields.items()}
    if name not in fields:
        return False
    kinds = (kind := fields[name].annotation, *getattr(kind, "__args__", ()))
    inner = [each for each in kinds if isinstance(each, type) and issubclass(each, BaseModel)]
    return not (rest and inner) or is_key(rest, inner[0])


def flags_of(*commands):
    options = (option for command in commands for option in command.params)
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


def is_flag(flag):
    return flag in flags_of(*COMMANDS.values()) | OTHERS_FLAGS


def is_command(line):
    verb, *words = line.split()
    flags = {word.partition("=")[0] for word in words if word.startswith("--")}
    return verb in COMMANDS and flags <= flags_of(COMMANDS[verb])


def is_variable(name):
    """Whether the code has it apart from messages, or the docs tell of it."""
    code = (text for _, text in strings() if not is_prose(text))
    return OTHERS_NAMES.match(name) or name in docs() or any(name in text for text in code)


@cache
def docs():
    return "".join(path.read_text() for path in ROOT.glob("docs/*.md"))


def is_extra(name):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return name in project["optional-dependencies"]


KINDS = {
    "keys": (rf"(?<![\w./-])(?:{SECTIONS})(?:\.(?!(?:py|sh|csv|npz|org|example)\b)\w+)+", is_key),
    "commands": (r"(?<![\w./-])stepwell ([a-z]+(?: (?:--)?[\w{}=.@-]+)*)", is_command),
    "flags": (r"(?<![\w-])--[a-z][a-z-]+", is_flag),
    "variables": (r"\b[A-Z]{2,}(?:_[A-Z0-9]+)+\b", is_variable),
    "extras": (r"'\.\[(\w+)\]'", is_extra),
    "files": (r"\b(?:docs|deploy|examples)/[\w./-]*\w", lambda name: (ROOT / name).exists()),
}


@pytest.mark.parametrize("kind", KINDS)
def test_what_a_message_names_is_there(kind):
    pattern, exists = KINDS[kind]
    assert (names := named(pattern))
    assert sorted(each for each in names if not exists(each[0])) == []
