"""A stand-in for absl's flags."""

from dataclasses import replace
from functools import partial

from stepwell.spec.scripts.options import (
    CommandLine,
    Option,
    known_list,
    known_number,
    known_text,
    read_boolean,
)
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

_TYPES = {"integer": "int", "float": "float", "string": "str", "enum": "str"}
_TYPES |= {"bool": "bool", "boolean": "bool"}


def stand_ins(line: CommandLine) -> Library:
    flags = Flags(line)
    kinds = [*_TYPES, *(f"multi_{kind}" for kind in _TYPES), "list"]
    return {
        **{f"absl.flags.DEFINE_{kind}": partial(flags.define, kind) for kind in kinds},
        "absl.flags.FLAGS": flags,
        "absl.flags.mark_flag_as_required": flags.require,
        "absl.flags.mark_flags_as_required": flags.require,
        "absl.flags.set_default": lambda call: flags.lent(),
        "absl.app.run": flags.run,
    }


class Flags(StandIn):
    def __init__(self, line: CommandLine) -> None:
        self._line = line
        self._options: list[Option] = []

    def attribute(self, name: str) -> Value:
        if name == "set_default":
            return self._set_default
        named = self._named(name)
        return self._line.value_of(named[0]) if named else UNKNOWN

    def lent(self) -> Value:
        self._line.is_certain = False
        return UNKNOWN

    def define(self, kind: str, call: Call) -> Value:
        name, plain = known_text(call.get("name", 0)), kind.removeprefix("multi_")
        if not name or not is_known(name):
            return UNKNOWN
        option = Option(
            dest=name,
            flags=[f"--{name}"],
            default=call.get("default", 1),
            read=self._line.reader(Unknown(_TYPES.get(plain, ""))),
            choices=known_list(call.get("enum_values", 2)) if plain == "enum" else None,
            low=known_number(call.get("lower_bound", 3)),
            high=known_number(call.get("upper_bound", 4)),
            required=call.get("required") is True,
            repeats=plain != kind,
            is_restricted=self._line.tracer.doubts > 0,
            help=known_text(call.get("help", 3 if plain == "enum" else 2)),
        )
        if _TYPES.get(plain) == "bool":
            option = replace(option, takes="nothing", const=True, read=read_boolean)
            self._options += [option, replace(option, flags=[f"--no{name}"], const=False)]
        else:
            self._options.append(option)
        return Object({"value": self._line.value_of(option)})

    def require(self, call: Call) -> None:
        names = call.values[0] if call.values else []
        for name in names if isinstance(names, list) else [names]:
            for option in self._named(name):
                option.required = option.default is None

    def run(self, call: Call) -> None:
        self._line.is_certain &= len(call.values) == 1
        self._line.take(self._options)
        self._line.tracer.call(call.get("main", 0), Call("", [UNKNOWN], {}))

    def __call__(self, call: Call) -> None:
        self._line.is_certain &= call.args == [Unknown("sys.argv")]
        self._line.take(self._options)

    def _set_default(self, call: Call) -> None:
        for option in self._named(call.get("name", 0)):
            option.default = UNKNOWN if self._line.tracer.doubts else call.get("value", 1)

    def _named(self, name: Value) -> list[Option]:
        return [option for option in self._options if option.dest == name]
