"""A space as it is written, where a parameter may say `when` it exists."""

from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, JsonValue, Tag

from stepwell.spec.names import by_any_name, leaves
from stepwell.spec.section import Section
from stepwell.spec.space import Conditions, Dimension, Listed, Params, Range, holds, takes

RANGE_TAG, LIST_TAG = "<range>", "<list>"
CONDITIONAL_RANGE_TAG, CONDITIONAL_LIST_TAG = "<range, when>", "<list, when>"
_RANGE_KEYS = Range.model_fields.keys()
# How other tools write a dimension. These must not pass for a group's parameters.
_FOREIGN_KEYS = {"values", "value", "choices", "distribution", "parameters", "type", "low", "high"}


class ConditionalRange(Range):
    when: Params


class ConditionalList(Section):
    choices: Listed
    when: Params | None = None  # it is missing only beside an unknown key


# By the tags in pydantic's errors, the section that knows the keys which such a dimension may have.
SHAPES: dict[str, type[Section]] = {
    **dict.fromkeys((RANGE_TAG, CONDITIONAL_RANGE_TAG), ConditionalRange),
    **dict.fromkeys((LIST_TAG, CONDITIONAL_LIST_TAG), ConditionalList),
}


def _is_near(key: str, word: str, cutoff: float) -> bool:
    return bool(get_close_matches(key.lower(), [word], cutoff=cutoff))


def _means_choices(key: str) -> bool:
    return key in ("values", "options") or _is_near(key, "choices", 0.85)


def _is_condition(key: str, value: Any) -> bool:
    """A list or a range of that name is a parameter."""
    means_when = key in ("if", "condition", "conditions") or _is_near(key, "when", 0.75)
    return means_when and isinstance(value, dict) and not value.keys() >= {"min", "max"}


def is_stray_condition(name: str, value: Any) -> bool:
    """Whether this member of a space is a `when` that belongs to none of its parameters."""
    return (
        name.rpartition(".")[2] == "when"
        and _is_condition("when", value)
        and "choices" not in value
    )


def is_group(keys: dict[str, Any]) -> bool:
    """Whether a mapping in a space holds further parameters, and is not meant as one itself."""
    single = {key for key, value in keys.items() if not isinstance(value, list | dict)}
    is_foreign = keys.keys() <= _FOREIGN_KEYS and keys.keys() != {"type"}
    if single & {*_RANGE_KEYS, "when"} or is_foreign or _is_condition("when", keys.get("when")):
        return False
    members = [key for key, value in keys.items() if not _is_condition(key, value)]
    is_list = len(members) == 1 and _means_choices(members[0])
    return not is_list or [*keys] in (["choice"], ["options"])  # alone, these may be parameters


def _simplest(given: Any) -> Any:
    """Without a condition it is a plain range or list, so that it is stored in one way."""
    if not isinstance(given, dict):
        return given
    keys = {key: value for key, value in given.items() if key != "when" or value not in (None, {})}
    if keys.keys() == {"choices"} and isinstance(keys["choices"], list):
        return keys["choices"]
    if "when" in keys and not isinstance(keys["when"], dict):
        raise ValueError(
            "its `when` should name parameters with their values, as in when: {optimizer: sgd}, "
            f"not {keys['when']!r:.60}."
        )
    if not keys.keys().isdisjoint(_RANGE_KEYS):
        if "choices" in keys:
            raise ValueError("has both choices and a range. Keep one.")
    elif listed := _listed_elsewhere(keys):
        raise ValueError(f"write its choices as a plain list: {listed!r:.60}.")
    elif "choices" not in keys:
        _refuse_shapeless(keys)
    return keys


def _listed_elsewhere(keys: dict[str, Any]) -> object:
    """The choices, if they are written as in another tool."""
    if "values" in keys and "when" not in keys:
        return keys["values"]
    return keys.get("choices") if len(keys.keys() & _FOREIGN_KEYS) == len(keys) > 1 else None


def _refuse_shapeless(keys: dict[str, Any]) -> None:
    others = [key for key in keys if key != "when"]
    if "value" in keys:
        raise ValueError("has one value. Put that in train.params.")
    if meant := next(filter(_means_choices, others), None):
        raise ValueError(f"has the unknown key {meant!r}. Did you mean 'choices'?")
    if "when" in keys and not others:
        raise ValueError("has only a `when`. Give it choices, or a min and a max.")
    if "when" in keys and all(isinstance(keys[key], list | dict) for key in others):
        raise ValueError(
            "is a group, which takes no `when`. Give that to each of its parameters, as in "
            f"{others[0]}: {{choices: [...], when: ...}}, or beside a min and a max."
        )


def _shape(value: Any) -> str | None:
    match value:
        case ConditionalList() | {"choices": _}:
            return CONDITIONAL_LIST_TAG
        case ConditionalRange() | {"when": _}:
            return CONDITIONAL_RANGE_TAG
        case Range() | dict():
            return RANGE_TAG
    return LIST_TAG if isinstance(value, list | tuple) else None


Written = Annotated[
    Annotated[Range, Tag(RANGE_TAG)]
    | Annotated[Listed, Tag(LIST_TAG)]
    | Annotated[ConditionalRange, Tag(CONDITIONAL_RANGE_TAG)]
    | Annotated[ConditionalList, Tag(CONDITIONAL_LIST_TAG)],
    Discriminator(
        _shape,
        custom_error_type="dimension",
        custom_error_message="should be a list of choices or a range such as {min: 1, max: 4}",
    ),
    BeforeValidator(_simplest),
]
WrittenSpace = dict[str, Written]


def plain(written: Written) -> Dimension:
    if isinstance(written, ConditionalRange):
        keys = written.model_fields_set - {"when"}
        return Range.model_construct(**{key: getattr(written, key) for key in keys})
    return written.choices if isinstance(written, ConditionalList) else written


def written_conditions(written: WrittenSpace, params: Params) -> Conditions:
    """Each `when`, with dotted names and with lists of values. `params` is train.params."""
    whens = {name: when for name, each in written.items() if (when := getattr(each, "when", None))}
    if not whens:
        return {}
    space = {name: plain(each) for name, each in written.items()}
    fixed = by_any_name(params)

    def is_nested(name: str, _: object) -> bool:
        return name not in space and isinstance(fixed.get(name, {}), dict)

    def values(parent: str, value: JsonValue) -> list[JsonValue]:
        own = [space[parent]] if parent in space else []
        return _values(value, [*own, [fixed[parent]]] if parent in fixed else own)

    return {
        child: {parent: values(parent, value) for parent, value in leaves(when, is_nested)}
        for child, when in whens.items()
    }


def _values(value: JsonValue, possible: list[Dimension]) -> list[JsonValue]:
    """A list stands for any of its items, unless it is itself a value of the parent."""
    is_one = not isinstance(value, list) or any(takes(each, value) for each in possible)
    items = value if isinstance(value, list) and not is_one else [value]
    return [_as_spelt_in(possible, item) for item in items]


def _as_spelt_in(possible: list[Dimension], value: JsonValue) -> JsonValue:
    """0 stands for 0.0 where the parent has only that, and the other way round."""
    spellings = [value]
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 2**53:
        spellings += [float(value), int(value)] if value == int(value) else []
    return next((each for each in spellings if any(takes(p, each) for p in possible)), value)


def open_conditions(conditions: Conditions, space: WrittenSpace, params: Params) -> Conditions:
    """Without those that a fixed parameter meets, so that a point alone decides the rest."""
    fixed = by_any_name(params) if conditions else {}

    def is_met(parent: str, values: list[JsonValue]) -> bool:
        return parent not in space and parent in fixed and holds(values, fixed[parent])

    remaining = {
        child: {parent: values for parent, values in when.items() if not is_met(parent, values)}
        for child, when in conditions.items()
    }
    return {child: when for child, when in remaining.items() if when}
