"""From a spec's keys to its sections, past those that are wrong."""

from collections import Counter
from typing import Any

from pydantic import ValidationError

from stepwell.spec.conditions import ConditionalList, Written, is_group, is_stray_condition
from stepwell.spec.limits import require_name
from stepwell.spec.mistakes import Mistake, mistakes_in, path_of
from stepwell.spec.names import cuts, leaves
from stepwell.spec.overrides import KeyPath
from stepwell.spec.schema import Spec
from stepwell.spec.space import Range

UNKNOWN = "\0"  # stands in for a key that is wrong, while the others are checked


def validate(keys: dict[str, Any]) -> tuple[Spec, list[Mistake]]:
    """Validate, and go on without the keys that are wrong, so that later checks still run."""
    misnamed, mistakes = _name_with_dots(keys), list[Mistake]()
    left_out: set[KeyPath] = set()
    while True:
        try:
            spec = Spec.model_validate(keys)
        except ValidationError as error:
            mistakes = mistakes or mistakes_in(error)  # later rounds see only the holes we made
            holes = {_outermost_wrong(keys, path_of(details)) for details in error.errors()}
            for path in sorted(holes, key=len, reverse=True):
                _discard(keys, path)
            left_out |= holes
        else:
            spec._left_out = frozenset(left_out)
            return spec, misnamed + mistakes


def _name_with_dots(keys: dict[str, Any]) -> list[Mistake]:
    """Flatten the space, and the groups of a command's train.params that it searches a part of."""
    train, tune = keys.get("train"), keys.get("tune")
    for section, key in ((train, "params"), (tune, "space")):
        tree = section.get(key) if isinstance(section, dict) else None
        for name, _ in leaves(tree) if isinstance(tree, dict) else ():
            require_name(name)
    if not isinstance(tune, dict) or not isinstance(tune.get("space"), dict):
        return []
    dimensions = list(
        leaves(
            tune["space"], lambda name, keys: is_group(keys) and not is_stray_condition(name, keys)
        )
    )
    stray = [name for name, each in dimensions if is_stray_condition(name, each)]
    tune["space"] = space = {name: each for name, each in dimensions if name not in stray}
    if isinstance(train, dict) and train.get("command") and isinstance(train.get("params"), dict):
        groups = {group for name in space for group, _ in cuts(name)} - space.keys()
        train["params"] = dict(leaves(train["params"], lambda name, _: name in groups))
    counts = Counter(name for name, _ in dimensions)
    twice = (name for name in space if counts[name] > 1)
    problems = dict.fromkeys(twice, "is given twice, nested and with dots. Keep one.")
    problems |= dict.fromkeys(
        stray, "belongs to no parameter. Put it beside one's choices or range."
    )
    return [Mistake(("tune", "space", name), problem) for name, problem in problems.items()]


def _outermost_wrong(keys: dict[str, Any], path: KeyPath) -> KeyPath:
    """The key to go on without: a whole list for its item, and a section for a key it lacks."""
    section: Any = keys
    path = path[:3] if path[:2] == ("tune", "space") else path  # half a dimension means another
    for depth, key in enumerate(path):
        if not isinstance(section, dict) or key not in section:
            return path[:depth]
        section = section[key]
    return path


def _discard(keys: dict[str, Any], path: KeyPath) -> None:
    if path == ("data",):
        keys["data"] = {"source": UNKNOWN, "target": UNKNOWN}
    elif path[:2] in (("data", "source"), ("data", "target")):
        keys["data"][path[1]] = UNKNOWN
    elif path == ("train", "command"):
        keys["train"]["command"] = "true"
    else:
        section: dict[Any, Any] = keys
        for key in path[:-1]:
            section = section[key]
        del section[path[-1]]


def with_typed_space(spec: Spec) -> Spec:
    """Give each dimension its parameter's type: dropout from 0 to 1 is no choice of two."""
    if spec.tune.space is None or spec.train.command:
        return spec
    params = spec.builtin.params

    def typed(name: str, dimension: Written) -> Written:
        def cast(value: Any) -> Any:
            return getattr(params.model_validate({name: value}), name)

        if name not in params.model_fields:
            return dimension
        if isinstance(dimension, ConditionalList):
            return dimension.model_copy(update={"choices": [*map(cast, dimension.choices)]})
        if not isinstance(dimension, Range):
            return [cast(choice) for choice in dimension]
        kind = type(cast(dimension.min))
        numbers = {key: getattr(dimension, key) for key in ("min", "max", "step")}
        update = {key: kind(value) for key, value in numbers.items() if value is not None}
        return dimension.model_copy(update=update)

    space = {name: typed(name, dimension) for name, dimension in spec.tune.space.items()}
    return spec.model_copy(update={"tune": spec.tune.model_copy(update={"space": space})})
