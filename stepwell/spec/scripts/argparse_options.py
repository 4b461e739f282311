"""A stand-in for argparse."""

from dataclasses import replace

from stepwell.spec.scripts.options import CommandLine, Option, known_list, known_text
from stepwell.spec.scripts.values import (
    UNKNOWN,
    Call,
    Library,
    Object,
    StandIn,
    Unknown,
    Value,
    is_known,
)

_REST = Unknown("sys.argv[]")
_SWITCHES = {"store_true": True, "store_false": False}
_NEGATABLE = Unknown("argparse.BooleanOptionalAction")
_KNOWN_ACTIONS = ("store", "store_const", "append", "extend", "count", *_SWITCHES, _NEGATABLE)


def stand_ins(line: CommandLine) -> Library:
    def with_config_files(call: Call) -> Parser:
        line.is_certain = False
        return Parser(line, call)

    return {
        "argparse.ArgumentParser": lambda call: Parser(line, call),
        "configargparse.ArgumentParser": with_config_files,
        "configargparse.ArgParser": with_config_files,
    }


class Parser(StandIn):
    def __init__(self, line: CommandLine, call: Call) -> None:
        self._line, self._doubts = line, line.tracer.doubts
        self._options: list[Option] = []
        self._defaults: dict[str, Value] = {}
        self._subparsers: dict[str, Parser] = {}
        self._subcommand_dest = ""
        self._usual_default = call.get("argument_default")
        if call.get("fromfile_prefix_chars") or call.get("prefix_chars"):
            line.is_certain = False
        parents = call.get("parents", default=[])
        for parent in parents if isinstance(parents, list) else [parents]:
            if isinstance(parent, Parser):
                self._options += map(replace, parent._options)
                self._defaults |= parent._defaults
            else:
                line.is_certain = False

    def lent(self) -> Value:
        """As to Lightning's add_argparse_args, which returns it with more options."""
        self._line.is_certain = False
        return self

    def on_add_argument(self, call: Call, is_exclusive: bool = False) -> Value:
        action = call.get("action", default="store")
        if not call.args or not all(isinstance(e, str) and is_known(e) for e in call.args):
            self._line.is_certain = False
        elif action not in ("help", "version"):
            option = self._option(call, action)
            option.is_restricted |= is_exclusive or self._line.tracer.doubts > self._doubts
            if any(set(each.flags) & set(option.flags) for each in self._options):
                self._line.is_certain = False  # two branches, or conflict_handler="resolve"
                self._options = [e for e in self._options if not set(e.flags) & set(option.flags)]
            self._options += _with_negation(option) if action == _NEGATABLE else [option]
        return Unknown("argparse.Action")

    def _option(self, call: Call, action: Value) -> Option:
        flags = [flag for flag in call.args if flag.startswith("-")]
        first = next((flag for flag in flags if flag.startswith("--")), call.args[0])
        dest = known_text(call.get("dest")) or first.lstrip("-").replace("-", "_")
        nargs, switch = call.get("nargs"), _SWITCHES.get(known_text(action))
        usual = self._usual_default if switch is None else not switch
        option = Option(
            dest=dest,
            flags=flags,
            default=call.get("default", default=self._defaults.get(dest, usual)),
            takes="one" if nargs is None else "one or none" if nargs == "?" else "several",
            const=call.get("const", default=UNKNOWN) if switch is None else switch,
            read=self._line.reader(call.get("type")),
            choices=known_list(call.get("choices")),
            required=call.get("required") is True if flags else nargs in (None, "+", 1, 2, 3),
            repeats=action in ("append", "extend"),
            help=known_text(call.get("help")),
        )
        if action in ("store_const", "count", *_SWITCHES):
            option.takes = "nothing"
        if action not in _KNOWN_ACTIONS:
            option.read, option.default = lambda word: UNKNOWN, UNKNOWN
        option.is_restricted = option.choices is None and call.get("choices") is not None
        return option

    def on_add_argument_group(self, call: Call) -> Value:
        return self

    def on_add_mutually_exclusive_group(self, call: Call) -> Value:
        return Object({"add_argument": lambda call: self.on_add_argument(call, is_exclusive=True)})

    def on_set_defaults(self, call: Call) -> None:
        given, is_sure = call.keywords, self._line.tracer.doubts <= self._doubts
        if "**" in given:
            given = {option.dest: UNKNOWN for option in self._options}
        self._defaults |= given if is_sure else dict.fromkeys(given, UNKNOWN)
        for option in self._options:
            if option.dest in given:
                option.default = self._defaults[option.dest]

    def on_add_subparsers(self, call: Call) -> Value:
        self._subcommand_dest = known_text(call.get("dest"))
        return self

    def on_add_parser(self, call: Call) -> Value:
        parser = Parser(self._line, call)
        if name := known_text(call.get("name", 0)):
            self._subparsers[name] = parser
        return parser

    def on_parse_args(self, call: Call) -> Value:
        words = call.get("args", 0)
        if isinstance(words, list | str) and is_known(words):  # as in a notebook
            return Object({option.dest: option.default for option in self._options})
        is_usual = words is None or getattr(words, "origin", "").startswith("sys.argv")
        self._line.is_certain &= is_usual and call.get("namespace", 1) is None
        self._line.skips_unknown_flags = False
        return Object(self._parsed(0))

    def on_parse_known_args(self, call: Call) -> Value:
        parsed = self.on_parse_args(call)
        self._line.skips_unknown_flags = True
        return [parsed, _REST]

    on_parse_intermixed_args = on_parse_args

    def _parsed(self, level: int) -> dict[str, Value]:
        defaults = {option.dest: _default_of(option) for option in reversed(self._options)}
        options = [replace(option, default=defaults[option.dest]) for option in self._options]
        names = self._defaults | self._line.take(options, level)
        offered = {name: parser._options for name, parser in self._subparsers.items()}
        if offered and (name := self._line.enter(offered, level)):
            names |= {self._subcommand_dest: name} | self._subparsers[name]._parsed(level + 1)
        return names


def _default_of(option: Option) -> Value:
    """argparse reads a text as if it had been typed."""
    is_word = isinstance(option.default, str) and option.takes != "nothing"
    read = option.read(option.default) if is_word else UNKNOWN
    return read if is_known(read) else option.default


def _with_negation(option: Option) -> list[Option]:
    on = replace(option, takes="nothing", const=True)
    negated = [f"--no-{flag[2:]}" for flag in option.flags if flag.startswith("--")]
    return [on, replace(on, flags=negated, const=False)] if negated else [on]
