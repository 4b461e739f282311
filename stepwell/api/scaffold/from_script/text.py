"""Laying a script's spec out, with comments."""

import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter

from stepwell.api.scaffold.from_script.draft import Draft
from stepwell.api.scaffold.yaml_text import inline, line_of_text
from stepwell.spec.schema import DEFAULT_TRIALS
from stepwell.spec.scripts import Option
from stepwell.spec.space import Space, count_points
from stepwell.text import listing

_WIDTH = 100


def spec_text(found: Draft) -> str:
    head = [
        *_comment(f"Written from the source of {found.file}. Start it with `stepwell run`."),
        *(line for note in found.notes for line in _comment(f"TODO: {note}", hanging="  ")),
    ]
    seed = [f"seed: {found.seed}  # the script's own default"] if found.seed else []
    sections = [head, seed, list(_data(found)), list(_train(found)), list(_tune(found))]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _data(found: Draft) -> Iterator[str]:
    if source := found.source:
        is_near = isinstance(source, Path) and source.is_relative_to(found.layout.code.parent)
        yield "data:"
        yield f"  source: {inline(found.shown(Path(source)) if is_near else str(source))}"


def _train(found: Draft) -> Iterator[str]:
    command = " ".join(_command(found))
    yield "train:"
    if "{args}" in command:
        yield "  # {args} is each parameter as a flag, such as --lr 0.1."
    yield f"  command: {line_of_text(command)}"
    if found.layout.code != found.layout.script.parent:
        yield f"  code: {inline(found.shown(found.layout.code))}  # where the command starts"
    if found.outputs:
        yield f"  outputs: {inline(found.outputs)}  # the model to register"
    if found.params:
        yield "  params:  # the baseline"
    for option, value in found.params.items():
        yield f"    {inline(_name(option))}: {inline(value)}"
    yield "  # resources: {cpu: 4, memory: 16Gi, gpu: 1}"


def _tune(found: Draft) -> Iterator[str]:
    metric, *others = found.metrics
    yield "tune:"
    yield f"  metric: {inline(metric)}" + (f"  # or {listing(others, 3)}" if others else "")
    if found.goal:
        yield f"  goal: {found.goal}"
    if not found.proposals:
        yield "  # space: {lr: {min: 1e-4, max: 1e-2, log: true}, layers: [2, 3, 4]}"
        return
    yield f"  trials: {_trials(found)}"
    yield "  space:"
    for each in found.proposals:
        is_odd = each.option.booleans == ("", "true")
        remark = "  # with type=bool, only an empty text is false" if is_odd else ""
        yield f"    {inline(_name(each.option))}: {inline(each.dimension)}{remark}"


def _trials(found: Draft) -> int:
    space = {str(at): each.dimension for at, each in enumerate(found.proposals)}
    points = count_points(TypeAdapter(Space).validate_python(space))
    return min(points or DEFAULT_TRIALS, DEFAULT_TRIALS)


def _command(found: Draft) -> Iterator[str]:
    yield found.layout.start
    subcommands = found.script.subcommands
    for level in range(len(subcommands) + 1):
        here = [each for each in found.script.options if each.level == level]
        # A flag that takes a list would swallow a positional argument that came after it.
        for option in sorted(here, key=lambda each: bool(each.flags)):
            if option in found.fixed:
                yield " ".join(filter(None, [_flag(option), found.fixed[option][0]]))
            elif option in found.params:
                yield from _placed(option, found)
        yield from map(shlex.quote, subcommands[level : level + 1])
    if any(each.flags for each in found.script.options):
        yield "{args}"


def _placed(option: Option, found: Draft) -> Iterator[str]:
    """Nothing, if {args} gives it rightly."""
    if negation := option.takes == "nothing" and found.script.negation(option):
        yield f"{{{option.flag}/{negation.flag}}}"
    elif not option.flag.startswith("--") or (option.booleans and option.takes != "nothing"):
        yield " ".join(filter(None, [_flag(option), f"{{{_name(option)}}}"]))
    elif option.level < len(found.script.subcommands):
        yield f"{{{option.flag}}}"


def _flag(option: Option) -> str:
    return shlex.quote(option.flag) if option.flags else ""


def _name(option: Option) -> str:
    return option.name if option.flag.startswith("--") else option.dest


def _comment(text: str, hanging: str = "") -> list[str]:
    shown = "".join(char if char.isprintable() else "?" for char in text)
    return textwrap.wrap(
        shown,
        _WIDTH,
        initial_indent="# ",
        subsequent_indent=f"# {hanging}",
        break_long_words=False,
        break_on_hyphens=False,
    )
