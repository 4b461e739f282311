"""Stand-ins for click, and for typer, which builds a click command from a function's signature."""

import ast
import math
from dataclasses import replace
from functools import partial

from stepwell.spec.scripts.options import (
    CommandLine,
    Option,
    Reader,
    known_list,
    known_number,
    known_text,
    read_boolean,
)
from stepwell.spec.scripts.values import (
    UNKNOWN,
    Call,
    Function,
    Library,
    Object,
    StandIn,
    Unknown,
    Value,
    is_known,
)

_TYPES = {"INT": "int", "FLOAT": "float", "BOOL": "bool", "STRING": "str"}
_TYPES |= {"IntRange": "int", "FloatRange": "float", "Choice": "str", "Path": "str", "File": "str"}
_MISSING = Unknown("no default")


def stand_ins(line: CommandLine) -> Library:
    def noted(name: str) -> Value:
        return lambda call: call._replace(origin=name)

    def command(call: Call) -> Value:
        return Command(line).decorator(call)

    def run(call: Call) -> Value:
        return Command(line, by_signature=True).decorator(call)(Call("", [], {}))

    return {
        **{f"click.{name}": noted(name) for name in _TYPES if not name.isupper()},
        **{f"typer.{name}": noted(name) for name in ("Option", "Argument")},
        **dict.fromkeys(("click.command", "click.group"), command),
        "click.option": lambda call: partial(_declare, _options(line, call)),
        "click.argument": lambda call: partial(_declare, _options(line, call, is_argument=True)),
        "click.pass_context": _passing,
        "click.pass_obj": _passing,
        "typer.Typer": lambda call: Command(line, by_signature=True),
        "typer.run": run,
    }


class Command(StandIn):
    """A command, a group or a typer application."""

    def __init__(self, line: CommandLine, by_signature: bool = False) -> None:
        self._line, self._by_signature = line, by_signature
        self._name = ""
        self._function: Function | None = None
        self._options: list[Option] = []
        self._commands: list[Command] = []

    def decorator(self, call: Call) -> Value:
        def decorate(inner: Call) -> Command:
            if isinstance(function := inner.get("", 0), Function):
                self._function = function
                self._name = known_text(call.get("name", 0)) or self._named(function)
                self._options = self._options_of(function)
            return self

        settings = call.get("context_settings", default={})
        harmless = {"help_option_names", "show_default", "max_content_width"}
        if call.get("cls") or not isinstance(settings, dict) or settings.keys() - harmless:
            self._line.is_certain = False
        return decorate(call) if isinstance(call.get("", 0), Function) else decorate

    def _named(self, function: Function) -> str:
        return function.name.lower().replace("_", "-")

    def _options_of(self, function: Function) -> list[Option]:
        if self._by_signature:
            return _from_signature(self._line, function)
        # A decorator of another library may add options, or set their defaults.
        self._line.is_certain &= not any(isinstance(mark, Unknown) for mark in function.marks)
        return [e for mark in reversed(function.marks) if isinstance(mark, list) for e in mark]

    def on_command(self, call: Call) -> Value:
        self._commands.append(command := Command(self._line, self._by_signature))
        return command.decorator(call)

    on_group = on_command

    def on_callback(self, call: Call) -> Value:
        return self.decorator(call)

    def on_add_command(self, call: Call) -> None:
        if isinstance(command := call.get("cmd", 0), Command):
            command._name = known_text(call.get("name", 1)) or command._name
            self._commands.append(command)

    on_add_typer = on_add_command

    def __call__(self, call: Call) -> Value:
        self._line.is_certain &= not (call.args or call.keywords.keys() - {"obj", "prog_name"})
        self._invoke(0)
        return UNKNOWN

    on_main = __call__

    def _invoke(self, level: int) -> None:
        if self._function is None and len(self._commands) == 1:  # typer needs no name for it
            self._commands[0]._invoke(level)
            return
        keywords = self._line.take(self._options, level)
        self._line.tracer.call(self._function, Call("", [], keywords))
        commands = {command._name: command for command in self._commands}
        offered = {name: command._options for name, command in commands.items()}
        if offered and (name := self._line.enter(offered, level)):
            commands[name]._invoke(level + 1)


def _declare(options: list[Option], call: Call) -> Value:
    function = call.get("", 0)
    if isinstance(function, Function):
        function.marks.append(list(map(replace, options)))
    elif isinstance(function, Command):
        function._options += map(replace, options)
    return function


def _passing(call: Call) -> Value:
    function = call.get("", 0)
    return replace(function, bound=(UNKNOWN,)) if isinstance(function, Function) else function


def _options(line: CommandLine, call: Call, is_argument: bool = False) -> list[Option]:
    if not call.args or not all(isinstance(each, str) and is_known(each) for each in call.args):
        line.is_certain = False
        return []
    sides = [[side.strip() for side in each.split("/")] for each in call.args if each[:1] == "-"]
    flags, negations = [on for on, *_ in sides if on], [e for _, *off in sides for e in off if e]
    named = [each for each in call.args if each[:1] not in ("-", " ")]
    option = _typed(line, Option("", flags, call.get("default")), call.get("type"))
    option.dest = named[0] if named and not is_argument else _dest(named or [option.flag])
    option.help, option.repeats = known_text(call.get("help")), call.get("multiple") is True
    unset = "default" not in call.keywords and call.get("nargs") != -1
    option.required = unset and call.get("required", default=is_argument) is True
    option.required |= bool(call.get("prompt"))  # nobody is there to answer
    if call.get("nargs") not in (None, 1):
        option.takes = "several"
    if negations or call.get("is_flag") or call.get("count") or "flag_value" in call.keywords:
        _make_switch(option, call, bool(negations))
    if {"envvar", "callback", "cls"} & call.keywords.keys():
        option.is_restricted = "cls" in call.keywords
        line.is_certain = False
    return [option, *([replace(option, flags=negations, const=False)] if negations else [])]


def _dest(names: list[str]) -> str:
    return names[0].lstrip("-").lower().replace("-", "_")


def _make_switch(option: Option, call: Call, is_pair: bool) -> None:
    option.takes, option.default = "nothing", call.get("default", default=False)
    # What a lone flag does whose default is true has changed between click's releases.
    option.const = True if is_pair or option.default in (False, None) else UNKNOWN
    if "flag_value" in call.keywords or call.get("count"):
        option.const = option.default = UNKNOWN


def _typed(line: CommandLine, option: Option, kind: Value) -> Option:
    if kind is None and type(option.default) in (bool, int, float):
        kind = Unknown(type(option.default).__name__)
    if isinstance(kind, Call):
        option.choices = known_list(kind.get("choices", 0)) if kind.origin == "Choice" else None
        option.is_restricted = kind.origin == "Choice" and option.choices is None
        if kind.origin.endswith("Range"):
            option.low, option.high = _bound(kind, "min", 0), _bound(kind, "max", 1)
    option.read = _reader(line, kind)
    if isinstance(option.default, str) and is_known(read := option.read(option.default)):
        option.default = read
    return option


def _bound(kind: Call, end: str, place: int) -> float | None:
    bound = known_number(kind.get(end, place))
    if bound is None or not kind.get(f"{end}_open"):
        return bound
    return math.nextafter(bound, math.inf if end == "min" else -math.inf)


def _reader(line: CommandLine, kind: Value) -> Reader:
    name = getattr(kind, "origin", "").rpartition(".")[2]
    name = _TYPES.get(name, name)
    if name == "bool":
        return read_boolean
    return line.reader(Unknown(name) if name in _TYPES.values() else kind)


def _from_signature(line: CommandLine, function: Function) -> list[Option]:
    options, wanted = [], function.node.args
    for parameter in (*wanted.args, *wanted.kwonlyargs):
        parts = [line.tracer.value(each, function.scope) for each in _parts(parameter.annotation)]
        if Unknown("typer.Context") not in parts:
            default = function.defaults.get(parameter.arg, _MISSING)
            options += _options(line, *_declaration(parameter.arg, parts, default))
    return options


def _parts(annotation: ast.expr | None) -> list[ast.expr]:
    """Annotated[Optional[int], typer.Option()] has four."""
    match annotation:
        case ast.Subscript(left, right) | ast.BinOp(left, _, right):
            return _parts(left) + _parts(right)
        case ast.Tuple(items):
            return [part for item in items for part in _parts(item)]
    return [annotation] if annotation else []


def _declaration(name: str, parts: list[Value], default: Value) -> tuple[Call, bool]:
    """The click.option or click.argument that typer makes of a parameter."""
    info = next((each for each in (default, *parts) if isinstance(each, Call)), Call("", [], {}))
    flags = [each for each in info.args[info is default :] if isinstance(each, str)]
    if info is default:
        default = info.get("default", 0, _MISSING)
    is_required = default in (_MISSING, ...)
    is_argument = info.origin == "Argument" or (is_required and not info.origin)
    origins = [each.origin.lower() for each in parts if isinstance(each, Unknown)]
    kind = next((each for each in origins if each in _TYPES.values()), type(default).__name__)
    keywords = info.keywords | {"required": is_required, "type": _kind(kind, parts, info)}
    keywords |= {"is_flag": kind == "bool", "multiple": bool({"list", "typing.list"} & {*origins})}
    keywords.pop("default", None)
    flag = name.replace("_", "-")
    usual = [] if is_argument else [f"--{flag}/--no-{flag}" if kind == "bool" else f"--{flag}"]
    given = {} if is_required else {"default": default}
    return Call("", [*(flags or usual), name], keywords | given), is_argument


def _kind(name: str, parts: list[Value], info: Call) -> Value:
    for part in parts:
        if isinstance(part, Object) and part.is_class:  # an Enum
            return Call("Choice", [[e for e in part.names.values() if isinstance(e, str)]], {})
    if Unknown("typing.Literal") in parts:
        return Call("Choice", [[each for each in parts if isinstance(each, str)]], {})
    if name in ("int", "float"):
        return Call(f"{name.title()}Range", [], info.keywords)
    return Unknown("str")
