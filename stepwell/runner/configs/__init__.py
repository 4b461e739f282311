"""Writing a trial's parameters into the config files of its own copy of the project."""

import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from pydantic import JsonValue

from stepwell.errors import CannotStartError
from stepwell.runner.configs.files import ConfigFile, JsonFile, open_config
from stepwell.runner.configs.finding import Project, may_be_data
from stepwell.spec import Params
from stepwell.spec.names import with_groups
from stepwell.text import listing, nearest

_CONFIG_JSON = Path("config.json")
_READS_WANDB = re.compile(r"\b(wandb|run)\.config\b(?!\.(update|setdefaults)|\s*=[^=])")
_PASS_IT = "pass it in train.command, as {args} or Hydra's {overrides} does"


class Configs:
    """`listed` is train.config. Without it, the files are those that the command reads."""

    def __init__(
        self, root: Path, command: str, listed: list[str] | None, fixed: Collection[str] = ()
    ) -> None:
        self._root, self._command, self._fixed = root, command, fixed
        self._listed = None if listed is None else list(map(Path, listed))
        self._files: dict[Path, ConfigFile] = {}
        self._unreadable: dict[Path, str] = {}
        self._changed: set[Path] = set()
        for path in self._listed or []:
            if path != _CONFIG_JSON and not self._open(path):
                raise CannotStartError(f"train.config: {self._unreadable[path]}")

    def set(self, name: str, value: JsonValue) -> None:
        """Only where the key exists, since a script takes no notice of a new one."""
        holders = self._holders(name)
        clear = holders if self._listed or len(holders) == 1 else []
        for path in {*clear, *self._having(name, self._chosen)}:
            self._write(path, name, value)

    def match_flag(self, name: str, value: JsonValue) -> None:
        """A config may win over a flag, and is all that counts where the flag is left out."""
        for path in {
            *filterfalse(may_be_data, self._holders(name)),
            *self._having(name, self._chosen),
        }:
            # With `--model vit`, the key `model` of vit.yaml, or a group, is another thing.
            names_file = isinstance(value, str) and value and value in path.stem
            is_group = any(key.startswith(f"{name}.") for key in self._files[path].names())
            if not names_file and (isinstance(value, list | dict) or not is_group):
                self._write(path, name, value)

    def _write(self, path: Path, name: str, value: JsonValue) -> None:
        try:
            self._files[path].set(name, value)
        except ValueError as error:
            raise CannotStartError(f"{name} cannot be written into {path}: {error}") from None
        self._changed.add(path)

    def save(self) -> None:
        for path in self._changed:
            try:
                self._files[path].save()
            except ValueError as error:
                raise CannotStartError(f"the parameters do not fit into {path}: {error}") from None

    def write_json(self, params: Params, searched: list[str], say: Callable[[str], object]) -> None:
        """config.json takes every parameter, whether or not the project has such a file."""
        path = self._root / _CONFIG_JSON
        if isinstance(own := self._open(_CONFIG_JSON), JsonFile):
            own.merge(params, searched)
            own.save()
            path.touch()
        elif path.exists():
            say(f"{self._unreadable[_CONFIG_JSON]}, so the parameters are not put into it.")
        else:
            path.write_text(json.dumps(with_groups(params), indent=1))

    def obstacle(self, name: str) -> str | None:
        """Why a parameter that the command does not pass would not reach the script."""
        problem = None if self._listed == [] else self._obstacle(name)
        return None if problem and self._reads_wandb else problem

    def takes(self, name: str) -> bool:
        """Whether a config of this very command has the key, or its code asks for it."""
        words = (_CONFIG_JSON.name, _last(name))
        return bool(self._holders(name)) or all(word in self._project.code for word in words)

    def obstacle_to_flag(self, name: str) -> str | None:
        """Why a parameter would not reach the script although the command has its flag."""
        script = self._listed is None and self._project.script_without_arguments()
        if not script or self._reads_json or self._reads_wandb:
            return None
        if self._holders(name) or self._having(name, self._chosen):
            return None
        return (
            f'{script} does not read its arguments. Add "$@" to its line that starts the training'
        )

    def _obstacle(self, name: str) -> str | None:
        holders = self._holders(name)
        if self._listed and holders:
            return None
        if self._reads_json:
            return None if len(holders) == 1 else self._obstacle_in_json(name)
        if overruled := self._obstacle_in_command(name):
            return overruled
        if len(holders) > 1:
            files = ", ".join(map(str, holders))
            return f"{files} each have that key. Name those that should get it in train.config"
        if holders or self._having(name, self._chosen):
            return None
        if others := [path for paths in [*self._candidates, self._chosen] for path in paths]:
            return self._missing_from(list(dict.fromkeys(others)), name)
        if flag := self._project.flag_for(name):
            return f"the script has a flag for it. Add {{{flag}}} to train.command"
        return self._obstacle_in_json(name)

    def _obstacle_in_command(self, name: str) -> str | None:
        if word := self._project.word_that_sets(name):
            return f"the command itself has {word}. Write {{{name}}} for its value there"
        for word, path in self._project.outside_configs().items():
            with suppress(OSError, ValueError):
                if open_config(path).find(name):
                    return (
                        f"{word} is outside the trial's copy of the project, so it is not changed. "
                        f"Keep it in the project and name it by a relative path, or {_PASS_IT}"
                    )
        return None

    def _obstacle_in_json(self, name: str) -> str | None:
        """Here a missing key is added. For a searched one, the script has to ask for it too."""
        if not (own := self._open(_CONFIG_JSON)):
            exists = (self._root / _CONFIG_JSON).exists()
            return self._missing_from([_CONFIG_JSON], name) if exists else None
        is_elsewhere = any(_last(key) == _last(name) for key in own.names())
        if name in self._fixed and "." in name:  # as optimizer.name is, beside model.name
            is_elsewhere &= not all(map(self._project.mentions, name.split(".")))
        is_wanted = name in self._fixed or self._project.mentions(_last(name))
        if own.find(name) or (is_wanted and not is_elsewhere):
            return None
        return self._missing_from([_CONFIG_JSON], name)

    def _missing_from(self, paths: list[Path], name: str) -> str:
        if unreadable := [self._unreadable[path] for path in paths if not self._open(path)]:
            return f"{unreadable[0]}. Mend that file, or {_PASS_IT}"
        keys = [key for path in paths for key in self._files[path].names()]
        near = nearest(_last(name), list(map(_last, keys)))
        meant = [key for key in keys if _last(key) == near]
        guess = f"Did you mean {listing(meant, 3)}? If not, add" if meant else "Add"
        other = "" if self._listed else ", name another file in train.config"
        files = " or ".join(map(str, paths))
        return f"there is no such key in {files}. {guess} the key{other}, or {_PASS_IT}"

    def _holders(self, name: str) -> list[Path]:
        """Of the files with this key, those that most clearly are the script's config."""
        for paths in self._candidates:
            if found := self._having(name, paths):
                return found if self._listed else [*filterfalse(may_be_data, found)] or found
        return []

    def _having(self, name: str, paths: list[Path]) -> list[Path]:
        return [path for path in paths if (file := self._open(path)) and file.find(name)]

    @cached_property
    def _chosen(self) -> list[Path]:
        """Such a file is often laid over the script's usual one, so both get a parameter."""
        is_wanted = self._listed is None and not self._reads_json
        return self._project.chosen_configs() if is_wanted else []

    @cached_property
    def _candidates(self) -> list[list[Path]]:
        """Those that the command names, and then those that its code names. Not config.json."""
        if self._listed is not None:
            return [[path for path in self._listed if path != _CONFIG_JSON]]
        named = self._project.named_configs()
        # A file that the command names takes the place of a default with the same keys.
        given = {key for path in named for key in self._top_keys(path)}
        has_other_way = named or self._reads_wandb or self._project.mentions(_CONFIG_JSON.name)
        kept = [
            path
            for path in self._project.mentioned_configs()
            if not (path in named or (has_other_way and may_be_data(path)))
            and given.isdisjoint(self._top_keys(path))
        ]
        return [[path for path in paths if path != _CONFIG_JSON] for paths in (named, kept)]

    @cached_property
    def _reads_json(self) -> bool:
        if self._listed is not None:
            return _CONFIG_JSON in self._listed
        if (named := self._candidates[0]) and _CONFIG_JSON.name not in self._command:
            own = self._top_keys(_CONFIG_JSON)
            is_replaced = any(own & self._top_keys(path) for path in named)
            return _CONFIG_JSON.name in self._project.code and not is_replaced
        return self._project.mentions(_CONFIG_JSON.name)

    @cached_property
    def _reads_wandb(self) -> bool:
        return bool(_READS_WANDB.search(self._project.code))

    @cached_property
    def _project(self) -> Project:
        return Project(self._root, self._command)

    def _top_keys(self, path: Path) -> frozenset[str]:
        return frozenset(file.keys() if (file := self._open(path)) else ())

    def _open(self, path: Path) -> ConfigFile | None:
        if path not in self._files and path not in self._unreadable:
            file = self._root / path
            try:
                if not file.resolve().is_relative_to(self._root.resolve()):
                    raise ValueError("it is a part of the data")
                self._files[path] = open_config(file)
            except FileNotFoundError:
                self._unreadable[path] = f"{path} is not in the trial's copy of the project"
            except (OSError, ValueError) as error:
                self._unreadable[path] = f"{path} cannot be used as a config ({error})"
        return self._files.get(path)


def _last(name: str) -> str:
    return name.rpartition(".")[2]
