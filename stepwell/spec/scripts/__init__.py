"""What a Python script's source shows of its command line and its work. It is never run."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from stepwell.spec.scripts import absl_options, argparse_options, click_options
from stepwell.spec.scripts.modules import nodes_in
from stepwell.spec.scripts.options import CommandLine, Option
from stepwell.spec.scripts.tracer import Tracer
from stepwell.spec.scripts.values import Call, Value

__all__ = ["Call", "Option", "Script", "read_script"]

_READS_COMMAND_LINE = re.compile(r"(?i)argv|\..*parse(r\b|\Z)|cli\b|fire|hydra|docopt|tyro|flags")


@dataclass
class Script:
    options: list[Option]
    subcommands: list[str]
    calls: list[Call]  # into libraries
    trees: dict[Path, ast.Module]  # its own, and those of the project's modules that it imports
    tested: set[str]
    skips_unknown_flags: bool
    is_certain: bool  # that the options are these, and that they come from the command alone

    def tests(self, option: Option) -> bool:
        """Whether it asks if the option's value is true, or None."""
        return option.unknown.origin in self.tested

    def uses(self, option: Option) -> bool:
        """Whether it tests the option's own value, or hands that to a library."""
        return self.tests(option) or any(option.unknown in call.values for call in self.calls)

    @property
    def drops_unknown_flags(self) -> bool:
        """Whether nothing reads what parse_known_args leaves, be it the script or a library."""
        own = [node for node in self.nodes(ast.Attribute) if node.attr == "parse_known_args"]
        read = {node.id for node in self.nodes(ast.Name) if isinstance(node.ctx, ast.Load)}
        dropped = {
            node.value.func
            for node in [*self.nodes(ast.Assign), *self.nodes(ast.Subscript)]
            if isinstance(node.value, ast.Call) and _keeps_only_first(node, read)
        }
        others = [call.origin for call in self.calls] + [n.attr for n in self.nodes(ast.Attribute)]
        has_other_reader = any(map(_READS_COMMAND_LINE.search, others))
        return dropped.issuperset(own) and not has_other_reader

    def negation(self, option: Option) -> Option | None:
        """The flag that sets the same variable to the opposite."""
        others = (each for each in self.options if each.dest == option.dest)
        return next((each for each in others if each.const is (option.const is False)), None)

    @cached_property
    def texts(self) -> set[str]:
        return {node.value for node in self.nodes(ast.Constant) if isinstance(node.value, str)}

    def nodes(self, kind: type) -> list[Any]:
        return [node for tree in self.trees.values() for node in nodes_in(tree, (kind,))]


def _keeps_only_first(node: ast.Assign | ast.Subscript, read: set[str]) -> bool:
    match node:
        case ast.Subscript(slice=ast.Constant(value=0)):
            return True
        case ast.Assign(targets=[ast.Tuple(elts=[_, ast.Name(id=rest)])]):
            return rest not in read
    return False


def read_script(
    file: Path,
    folder: Path,
    choose: Callable[[dict[str, list[Option]]], str | None],
    value_of: Callable[[Option], Value] = lambda option: option.unknown,
    python_path: Path | None = None,
) -> Script:
    """As if it were started in `folder`, with the subcommand and the values that these give."""
    tracer = Tracer(file, folder, python_path or folder)
    line = CommandLine(tracer, value_of, choose)
    for library in (argparse_options, click_options, absl_options):
        tracer.library |= library.stand_ins(line)
    tracer.trace()
    changes = ("sys.argv", "argparse.Action")
    is_changed = any(call.origin.startswith(changes) for call in tracer.calls)
    return Script(
        options=line.options,
        subcommands=line.subcommands,
        calls=tracer.calls,
        trees=tracer.trees,
        tested=tracer.tested,
        skips_unknown_flags=line.skips_unknown_flags,
        is_certain=line.is_certain and tracer.is_complete and not is_changed,
    )
