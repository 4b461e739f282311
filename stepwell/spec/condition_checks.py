"""Conditions that cannot be what the user meant."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from pydantic import JsonValue

from stepwell.spec.conditions import written_conditions
from stepwell.spec.mistakes import Mistake
from stepwell.spec.names import by_any_name, leaves
from stepwell.spec.schema import Spec
from stepwell.spec.space import Conditions, Range, holds, reachable, takes
from stepwell.text import listing, nearest


def condition_conflicts(spec: Spec) -> Iterator[Mistake]:
    if any(path[:2] in (("tune", "space"), ("train", "params")) for path in spec._left_out):
        return  # a parent may be among the keys that were wrong
    conditions = written_conditions(spec.tune.space or {}, spec.train.params)
    if conditions and spec.tune.katib_algorithm:
        yield Mistake(
            ("tune", "algorithm"),
            f"Katib's own algorithms know no conditions, and {next(iter(conditions))} has a "
            "`when`. Remove tune.algorithm and tune.settings: Stepwell's sampler then proposes "
            "the points, which still run as Katib Trials.",
        )
    problems = [
        (child, problem)
        for child, when in conditions.items()
        for parent, values in when.items()
        if (problem := _of_parent(spec, parent, values))
    ]
    for child, problem in problems or [*_cycle(conditions)] or _never_searched(spec, conditions):
        yield Mistake(("tune", "space", child, "when"), problem)


def _of_parent(spec: Spec, parent: str, values: list[JsonValue]) -> str | None:
    fixed, dimension = by_any_name(spec.train.params), spec.space.get(parent)
    if dimension is None and parent not in fixed:
        names = [*spec.space, *dict(leaves(spec.train.params))]
        near = next((name for name in names if name.endswith(f".{parent}")), None)
        near = near or next((name for name in names if name.startswith(f"{parent}.")), None)
        near = near or nearest(parent, names)
        advice = f"Did you mean {near!r}?" if near else "Add it to one of them."
        return f"there is no {parent!r} in tune.space or train.params. {advice}"
    if not values:
        return f"lists no value of {parent}. Name at least one."
    if dimension is None:
        return None
    if isinstance(dimension, Range) and dimension.points is None:
        return (
            f"{parent} is continuous, so no trial would have exactly that value. "
            f"Give {parent} a list of choices, or a step."
        )
    baseline = [fixed[parent]] if parent in fixed else []
    for value in values:
        if not (takes(dimension, value) or holds(baseline, value)):
            return f"{parent} is never {value!r:.60}. {_its_values(dimension)}"
    return None


def _its_values(dimension: Range | list[JsonValue]) -> str:
    if isinstance(dimension, list):
        return f"Choose from {listing(dimension)}."
    steps = f"in steps of {dimension.step or 1}"
    return f"Name one value or a list of them, from {dimension.min} to {dimension.max} {steps}."


def _cycle(conditions: Conditions) -> Iterator[tuple[str, str]]:
    try:
        TopologicalSorter(conditions).prepare()
    except CycleError as error:
        child, *parents = reversed(error.args[1])
        circle = ", which depends on ".join(parents)
        yield child, f"{child} depends on {circle}. Take one of these conditions out."


def _never_searched(spec: Spec, conditions: Conditions) -> Iterator[tuple[str, str]]:
    """A fixed parent may switch a parameter off, as long as something is left to search."""
    space = spec.space
    searched = {
        child: {parent: values for parent, values in when.items() if parent in space}
        for child, when in conditions.items()
    }
    possible = reachable(space, searched)
    for child, when in searched.items():
        if child not in possible and all(parent in possible for parent in when):
            problem = (
                f"holds in no trial, given the values and conditions of {listing(list(when))}."
            )
            yield child, f"{problem} Change it, or take {child} out of tune.space."
    if conditions and spec.tune.trials != 0 and not reachable(space, spec.conditions):
        child, parent = next(
            (child, parent)
            for child, when in spec.conditions.items()
            for parent in when
            if parent not in space
        )
        problem = f"does not hold for the {parent} of train.params, so nothing is left to search."
        yield child, f"{problem} Change that value, or search {parent} too."
