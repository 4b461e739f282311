"""Which of a project's files a command reads its settings from, judged without running it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from stepwell.spec.schema import CONFIG_SUFFIXES

_SOURCE_SUFFIXES = (".py", ".sh", ".bash", ".r", ".jl", ".js", ".lua", ".c", ".cpp", ".rs", ".go")
_MAX_BYTES = 1 << 20
_OF_OTHER_TOOLS = re.compile(
    r"(stepwell|pyproject|cargo|pixi|poetry|ruff|uv|package(-lock)?|tsconfig|environment|conda"
    r"|(docker-)?compose|mkdocs|dvc|pipeline|sweep|config-defaults)\.\w+",
    re.IGNORECASE,
)
_LIKE_A_CONFIG = re.compile(r"conf|cfg|param|setting|hyp|option|recipe", re.IGNORECASE)
_USUAL = re.compile(r"config\.(ya?ml|toml)|conf(igs?)?/config\.ya?ml")
_WORD = re.compile(r"[\w.-]+")
_PATH = re.compile(r"""[^\s"'=;&|<>()`,]+""")
_IMPORT = re.compile(r"^\s*(?:from|import)\s(?:[^\n(]*\([^)]*\)|.*)", re.MULTILINE)
_ONLY_A_SHELL_SCRIPT = re.compile(r"(?:(?:ba)?sh +)?([\w./-]+\.sh) [^;&|\n]*")
_READS_ARGUMENTS = re.compile(r"\$\{?[@*#!1-9]|getopts|BASH_ARGV|\bfor \w+\s*(;|do\b)")
_STARTS_PROCESS = re.compile(r"(?i)\b(system|popen|getoutput|check_\w+|run|call)\(\s*.*")
_MESSAGE = re.compile(r"""\becho +("[^"$`]*"|'[^']*'|[^;&|$`\n]*)""")
_HYDRA_OPTION = re.compile(r"""(?<!\S)(?:--config-name|-cn)[= ]+["']?([\w./-]+)""")
_HYDRA_ARGUMENT = re.compile(r"""config_name\s*=\s*["']([\w./-]+)""")


class Project:
    """A trial's copy. Files are known by their paths within it."""

    def __init__(self, root: Path, command: str) -> None:
        self._root, self._command = root, command
        files = sorted(self._files())
        self._configs = [path for path in files if _may_be_config(path)]
        self._sources = [path for path in files if path.suffix.lower() in _SOURCE_SUFFIXES]
        self._reached = self._follow_command()
        self.code = "\n".join([command, *self._reached.values()])
        self._words = set(_WORD.findall(self.code))

    def named_configs(self) -> list[Path]:
        """Those on the command line."""
        words = (re.sub(r"^\$\{?PWD\}?/", "", word) for word in _PATH.findall(self._command))
        named = set(map(os.path.normpath, words))
        by_hydra = self._by_stem(_HYDRA_OPTION.findall(self._command))
        found = [path for path in self._configs if str(path) in named or path in by_hydra]
        # After `cd`, a path starts somewhere else.
        return found or [p for p in self._configs if any(str(p).endswith(f"/{n}") for n in named)]

    def mentioned_configs(self) -> list[Path]:
        """Those that the code names or, if it names none, those at the usual places."""
        by_hydra = self._by_stem(_HYDRA_ARGUMENT.findall(self.code))
        mentioned = [
            path
            for path in self._configs
            if (path in by_hydra or (path.name in self._words and self._knows_folder_of(path)))
        ]
        usual = [path for path in self._configs if _USUAL.fullmatch(str(path))]
        return [*filterfalse(may_be_data, mentioned)] or usual or mentioned

    def chosen_configs(self) -> list[Path]:
        """Those that a word of the command may stand for, as `--exp big` for configs/big.yaml."""
        stems = (word for word in _PATH.findall(self._command) if not _may_be_config(Path(word)))
        return [*filterfalse(may_be_data, self._by_stem(list(stems)))]

    def outside_configs(self) -> dict[str, Path]:
        """Those on the command line that are no part of the copy, and so must stay as they are."""
        words = (word for word in _PATH.findall(self._command) if _may_be_config(Path(word)))
        paths = {word: self._root / os.path.expanduser(word) for word in words}  # noqa: PTH111
        return {word: path for word, path in paths.items() if _is_outside(path, self._root)}

    def word_that_sets(self, name: str) -> str | None:
        """In the command: a flag or one of Hydra's overrides, and no variable of the shell."""
        spelt = _either_spelling(name)
        flag, override = rf"--{spelt}(?![\w.-])", rf"\+*{spelt}=[\w.+-]+(?!\S)"
        found = re.search(rf"[^\s;&|] +({flag}|{override})", self._command.replace("\\\n", " "))
        return found[1] if found else None

    def flag_for(self, name: str) -> str | None:
        """That the code defines, with argparse, click or absl."""
        pattern = rf"""(?:["']--|DEFINE_\w+\(\s*["'])({_either_spelling(name)})["'/]"""
        found = re.search(pattern, self.code)
        return f"--{found[1]}" if found else None

    def script_without_arguments(self) -> Path | None:
        """The shell script that the command starts, if no shell script reads what it is given."""
        started = (_ONLY_A_SHELL_SCRIPT.fullmatch(line) for line in self._command.splitlines())
        paths = [Path(found[1]) for found in started if found]
        texts = (text for path, text in self._reached.items() if path.suffix == ".sh")
        is_own = len(paths) == 1 and paths[0] in self._reached
        return paths[0] if is_own and not any(map(_READS_ARGUMENTS.search, texts)) else None

    def shell_code(self) -> str:
        """What a shell gets to run. A script that only a message or a docstring names is not."""
        scripts = {p: text for p, text in self._reached.items() if p.suffix in (".sh", ".bash")}
        others = "\n".join(text for path, text in self._reached.items() if path not in scripts)
        new, code = [self._command, *(call[0] for call in _STARTS_PROCESS.finditer(others))], ""
        while new:
            code = "\n".join([code, *(_MESSAGE.sub("", text) for text in new)])
            words = set(_WORD.findall(code))
            new = [scripts.pop(path) for path in list(scripts) if path.name in words]
        return code

    def mentions(self, word: str) -> bool:
        """Anywhere in its code, since not every way to import a file can be followed."""
        pattern = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")
        others = (self._read(path) for path in self._sources if path not in self._reached)
        return bool(pattern.search(self.code)) or any(map(pattern.search, others))

    def _by_stem(self, names: list[str]) -> list[Path]:
        """A name may lack the file's folder and its ending, as Hydra's do."""
        files = {f"/{name}{ending}" for name in names for ending in ("", *CONFIG_SUFFIXES)}
        found = (path for path in self._configs if f"/{path}".endswith(tuple(files)))
        return [path for path in found if self._knows_folder_of(path)]

    def _knows_folder_of(self, path: Path) -> bool:
        """Earlier runs leave copies of a config in folders of their own."""
        known = {folder for source in self._reached for folder in source.parents}
        return all(folder in known or folder.name in self._words for folder in path.parents[:-1])

    def _follow_command(self) -> dict[Path, str]:
        """The text of each source that the command names, or that those name or import."""
        reached: dict[Path, str] = {}
        text, modules = self._command, " ".join(re.findall(r"-m\s+(\S+)", self._command))
        while text:
            words, imported = set(_WORD.findall(text)), set(re.findall(r"\w+", modules))
            new = {
                path: self._read(path)
                for path in self._sources
                if path not in reached and (path.name in words or _module(path) in imported)
            }
            reached |= new
            text = "\n".join(new.values())
            modules = " ".join(_IMPORT.findall(text) + re.findall(r"-m\s+(\S+)", text))
        return reached

    def _files(self) -> Iterator[Path]:
        """No link is followed: it leads to the user's data."""
        for folder, _, names in os.walk(self._root):
            for name in names:
                if name.lower().endswith((*CONFIG_SUFFIXES, *_SOURCE_SUFFIXES)):
                    path = Path(folder, name)
                    if not path.is_symlink() and path.stat().st_size <= _MAX_BYTES:
                        yield path.relative_to(self._root)

    def _read(self, path: Path) -> str:
        text = (self._root / path).read_text("utf-8", "replace")
        return re.sub(r"(?m)(?<!\S)#.*", "", text)


def may_be_data(path: Path) -> bool:
    """JSON also holds labels and results."""
    return path.suffix.lower() == ".json" and not _LIKE_A_CONFIG.search(str(path))


def _may_be_config(path: Path) -> bool:
    is_foreign = _OF_OTHER_TOOLS.fullmatch(path.name) and not _LIKE_A_CONFIG.search(
        str(path.parent)
    )
    return path.suffix.lower() in CONFIG_SUFFIXES and not is_foreign


def _either_spelling(name: str) -> str:
    """A pattern for batch_size and batch-size alike."""
    return "[-_]".join(map(re.escape, re.split("[-_]", name)))


def _module(path: Path) -> str:
    return path.parent.name if path.stem in ("__init__", "__main__") else path.stem


def _is_outside(path: Path, root: Path) -> bool:
    with suppress(OSError):  # a word may be too long for a name
        is_small = path.is_file() and path.stat().st_size <= _MAX_BYTES
        return is_small and not path.resolve().is_relative_to(root.resolve())
    return False
