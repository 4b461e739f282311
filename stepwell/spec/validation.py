"""From a spec's keys to its sections, past those that are wrong."""

from typing import Any

from pydantic import ValidationError

from stepwell.spec.checks import Mistake, mistakes_in
from stepwell.spec.overrides import KeyPath
from stepwell.spec.schema import Spec
from stepwell.spec.space import Dimension, Range

UNKNOWN = "\0"  # stands in for a key that is wrong, while the others are checked


def validate(keys: dict[str, Any]) -> tuple[Spec, list[Mistake]]:
    """Validate, and go on without the keys that are wrong, so that later checks still run."""
    mistakes: list[Mistake] = []
    while True:
        try:
            return Spec.model_validate(keys), mistakes
        except ValidationError as error:
            found = mistakes_in(error)
            mistakes = mistakes or found  # later rounds see only the holes that we made
            for mistake in found:
                _discard(keys, mistake.path)


def _discard(keys: dict[str, Any], path: KeyPath) -> None:
    if path == ("data",):
        keys["data"] = {"source": UNKNOWN, "target": UNKNOWN}
    elif path[:2] in (("data", "source"), ("data", "target")):
        keys["data"][path[1]] = UNKNOWN
    elif path == ("train", "command"):
        keys["train"]["command"] = "true"
    else:
        section: dict[Any, Any] = keys
        key = path[0]
        for inner in path[1:]:
            if not isinstance(section.get(key), dict) or inner not in section[key]:
                break
            section, key = section[key], inner
        section.pop(key, None)


def with_typed_space(spec: Spec) -> Spec:
    """Give each dimension its parameter's type: dropout from 0 to 1 is no choice of two."""
    if spec.tune.space is None or spec.train.command:
        return spec
    params = spec.builtin.params

    def typed(name: str, dimension: Dimension) -> Dimension:
        def cast(value: Any) -> Any:
            return getattr(params.model_validate({name: value}), name)

        if name not in params.model_fields:
            return dimension
        if not isinstance(dimension, Range):
            return [cast(choice) for choice in dimension]
        kind = type(cast(dimension.min))
        numbers = {key: getattr(dimension, key) for key in ("min", "max", "step")}
        update = {key: kind(value) for key, value in numbers.items() if value is not None}
        return dimension.model_copy(update=update)

    space = {name: typed(name, dimension) for name, dimension in spec.tune.space.items()}
    return spec.model_copy(update={"tune": spec.tune.model_copy(update={"space": space})})
