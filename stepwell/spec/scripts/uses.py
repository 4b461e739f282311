"""Whether a script reads its searched parameters. Its source shows that whatever its noise."""

import ast
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from stepwell.spec.placeholders import Template
from stepwell.spec.schema import Spec
from stepwell.spec.scripts import Option, Script, modules
from stepwell.spec.scripts.invocations import Invocation, invocations
from stepwell.spec.scripts.values import Object, Value

# None of these reads a script's command line, its options or its config for it.
_PLAIN_LIBRARIES = {
    *("numpy", "scipy", "pandas", "sklearn", "joblib", "xgboost", "lightgbm", "matplotlib", "tqdm"),
    *("torch", "torchvision", "jax", "flax", "optax", "keras", "PIL", "h5py", "stepwell"),
    *("torchaudio", "torchmetrics", "timm", "einops", "cv2", "polars", "catboost", "seaborn"),
    *sys.stdlib_module_names - {"argparse", "optparse", "fileinput", "ctypes", "unittest"},
}
_PARSERS = {"argparse", "click", "absl"}
# With these, a value may be read without being named.
_INDIRECT = {
    *("vars", "getattr", "attrgetter", "locals", "eval", "exec", "__dict__", "_get_kwargs", "argv"),
    *("Action", "orig_argv", "system", "popen", "Popen", "subprocess", "runpy", "importlib"),
    *("globals", "__import__", "asdict", "astuple", "inspect", "execv", "execvp", "execlp"),
}
_READS_SETTINGS = re.compile(r"json\.load|.*(yaml|toml|conf|wandb|read_json)", re.IGNORECASE)
_NAMES_SETTINGS = re.compile(r"conf|wandb|\.(ya?ml|toml)$", re.IGNORECASE)
_FIELD = re.compile(r"\{\w*\.(\w+)")  # of str.format
_ONLY_SHOWS = re.compile(r"print|int|float|str|.*\.(save|dump|info|debug|pprint)")


def parameters_read(spec: Spec, folder: Path) -> dict[str, bool]:
    """Without those of which the source does not tell."""
    setup, params = spec.train.setup or "", spec.every_param
    template = Template(spec.train.command or "", params, {})
    started = list(invocations(template, setup, folder)) if spec.space else []
    if len(started) != 1 or not (script := started[0].read()):
        return {}
    source = _Source(script, [template.script, setup, *spec.train.env.values()], spec)
    parents = {parent for condition in spec.conditions.values() for parent in condition}
    names = (n for n in spec.space if n not in parents and not Template(setup, params, {}).uses(n))
    found = {name: source.reads(name, template, started[0]) for name in names}
    # Another program of the command may take it from a file, a pipe or config.json.
    verdicts = (True, False) if started[0].is_alone else (True,)
    return {name: bool(verdict) for name, verdict in found.items() if verdict in verdicts}


class _Source:
    def __init__(self, script: Script, given: list[str], spec: Spec) -> None:
        """`given` are the spec's texts that may name a config."""
        self._script, self._imports = script, set(_imports(script))
        self._has_setup = bool(spec.train.setup)
        origins = [*self._imports, *(call.origin for call in script.calls)]
        self._has_settings = bool(
            spec.train.config is not None
            or any(map(_READS_SETTINGS.match, origins))
            or any(map(_NAMES_SETTINGS.search, [*script.texts, *" ".join(given).split()]))
        )
        loaded = [node for node in script.nodes(ast.Name) if isinstance(node.ctx, ast.Load)]
        idle = {part for node in _idle(script, {n.id for n in loaded}) for part in ast.walk(node)}
        members = (node for node in script.nodes(ast.Attribute) if isinstance(node.ctx, ast.Load))
        keys = (node.slice for node in script.nodes(ast.Subscript) if node not in idle)
        self._variables = {node.id for node in loaded if node not in idle}
        self._attributes = {node.attr for node in members if node not in idle}
        self._attributes.update(*(node.kwd_attrs for node in script.nodes(ast.MatchClass)))
        self._attributes.update(*map(_FIELD.findall, script.texts))
        self._keys = {key.value for key in keys if isinstance(key, ast.Constant)}

    def reads(self, name: str, template: Template, invocation: Invocation) -> bool | None:
        flags = invocation.flags_of(name, template)
        if flags is None:
            return None
        if options := [each for each in self._script.options if {*flags} & {*each.flags}]:
            is_positional = options[0].takes == "nothing" and any(
                each.name == name and each.form == "value" for each in template.placeholders
            )
            return None if is_positional else self._reads_option(options[0])
        if flags and "argv" in self._attributes | self._variables:
            return True
        if self._has_settings:
            return name.rpartition(".")[2] in self._attributes | self._keys or None
        parsers = self._imports & (_PARSERS if flags else _PARSERS - {"argparse"})
        may_be_for_setup = self._has_setup and not flags  # through config.json
        return False if self._is_explicit and not (parsers or may_be_for_setup) else None

    def _reads_option(self, option: Option) -> bool | None:
        is_member = self._imports & _PARSERS == {"argparse"}  # under click, it is an argument
        if option.dest in self._attributes:
            return True
        if not is_member and option.dest in self._variables | self._keys:
            return True
        if self._has_settings or not self._is_explicit:
            return None
        if is_member:
            calls = (call for call in self._script.calls if not _ONLY_SHOWS.fullmatch(call.origin))
            return None if any(_holds(call.values, option) for call in calls) else False
        is_argument = any(node.arg == option.dest for node in self._script.nodes(ast.arg))
        has_hook = any(node.arg == "callback" for node in self._script.nodes(ast.keyword))
        has_context = "params" in self._attributes or self._imports & _PARSERS != {"click"}
        takes_all = any(node.kwarg for node in self._script.nodes(ast.arguments))
        return False if is_argument and not (has_hook or has_context or takes_all) else None

    @cached_property
    def _is_explicit(self) -> bool:
        """Whether every read would show. Any other library may read what it can get at."""
        script = self._script
        names = {name for node in script.nodes(ast.alias) for name in node.name.split(".")}
        names.update(*((node.module or "").split(".") for node in script.nodes(ast.ImportFrom)))
        folders = list({file.parent for file in script.trees})
        files = {name: file for name in names if (file := modules.find(name, folders))}
        own = {name for file in script.trees for name in (file.stem, file.parent.name)}
        return (
            script.is_certain
            and _INDIRECT.isdisjoint(self._attributes | self._variables | names)
            and self._imports - own <= _PLAIN_LIBRARIES | _PARSERS
            and all(file in script.trees or file.is_dir() for file in files.values())
        )


def _imports(script: Script) -> Iterator[str]:
    for node in script.nodes(ast.Import):
        yield from (each.name.partition(".")[0] for each in node.names)
    for node in script.nodes(ast.ImportFrom):
        yield (node.module or node.names[0].name).partition(".")[0]


def _idle(script: Script, loaded: set[str]) -> Iterator[ast.expr]:
    """Reads without effect: into a variable that nothing uses, or to print `lr={args.lr}`."""
    in_classes = {node for each in script.nodes(ast.ClassDef) for node in each.body}
    for node in {*script.nodes(ast.Assign)} - in_classes:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = list(zip(targets, values, strict=False))
            case _:
                pairs = [(node.targets[0], node.value)] * (len(node.targets) == 1)
        for target, value in pairs:
            if (
                isinstance(target, ast.Name)
                and _is_copy(value)
                and not _is_used(target.id, value, script, loaded)
            ):
                yield value
    for call in script.nodes(ast.Call):
        is_print = isinstance(call.func, ast.Name) and call.func.id == "print"
        if is_print and all(each.arg != "file" for each in call.keywords):
            for text in (each for each in call.args if isinstance(each, ast.JoinedStr)):
                yield from _labelled(text)


def _is_used(variable: str, value: ast.expr, script: Script, loaded: set[str]) -> bool:
    """Here, or by another module. `value` is what it is set to."""
    members = (node.attr for node in {*script.nodes(ast.Attribute)} - {*ast.walk(value)})
    return variable in {*loaded, *members, *(node.name for node in script.nodes(ast.alias))}


def _is_copy(value: ast.expr) -> bool:
    match value:
        case ast.Call(ast.Name("int" | "float" | "str"), [inner], []) | ast.Subscript(inner):
            return _is_copy(inner)
    return isinstance(value, ast.Attribute) and isinstance(value.value, ast.Name)


def _labelled(text: ast.JoinedStr) -> Iterator[ast.expr]:
    for pair in zip(text.values, text.values[1:], strict=False):
        match pair:
            case ast.Constant(str(label)), ast.FormattedValue(ast.Attribute(attr=name) as value):
                if label.rstrip("=: ").endswith(name):
                    yield value


def _holds(value: Value, option: Option, depth: int = 4) -> bool:
    """Whether a library that is given this value can get at the option's."""
    if isinstance(value, Object):
        value = value.names
    if isinstance(value, list | dict):
        parts = value.values() if isinstance(value, dict) else value
        return depth > 0 and any(_holds(part, option, depth - 1) for part in parts)
    return bool(value == option.unknown)
