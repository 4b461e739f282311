"""W&B's parameters, as its package `sweeps` draws them."""

import math
from decimal import Decimal
from typing import Any

from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.fields import Field
from stepwell.spec.converting.ranges import (
    Dimension,
    distinct,
    ends,
    exact,
    exp,
    log_steps,
    positive,
    span,
)

# By the keys that the script gets, each parameter's dotted name, or a tree of nested ones.
Tree = dict[str, "str | Tree"]

_RANGE, _NORMAL, _BETA = ("min", "max"), ("mu", "sigma"), ("a", "b")
_CONTINUOUS = {
    **dict.fromkeys(("uniform", "log_uniform", "log_uniform_values"), _RANGE),
    **dict.fromkeys(("normal", "log_normal"), _NORMAL),
    "beta": _BETA,
}
_KEYS = {
    "constant": ("value",),
    **dict.fromkeys(("categorical", "categorical_w_probabilities"), ("values", "probabilities")),
    **dict.fromkeys(("int_uniform", "inv_log_uniform", "inv_log_uniform_values"), _RANGE),
    **_CONTINUOUS,
    **{f"q_{kind}": (*keys, "q") for kind, keys in _CONTINUOUS.items()},
}
_SIGMAS = 2  # on each side, which holds 95% of the draws
_HALF = Decimal("0.5")


def convert_parameters(parameters: Field, draft: Draft, prefix: str = "") -> Tree:
    tree: Tree = {}
    for key, field in parameters.required().entries().items():
        if not isinstance(field.raw, dict):
            raise field.mistake("should be as {value: 3}, {values: [1, 2]} or {min: 1, max: 4}.")
        if "parameters" in field.raw:
            field.allow_only("parameters")
            tree[key] = convert_parameters(field["parameters"], draft, f"{prefix}{key}.")
        else:
            tree[key] = name = prefix + key
            draft.set_parameter(name, _dimension(field, draft), field)
    return dict(sorted(tree.items()))


def _dimension(field: Field, draft: Draft) -> Dimension:
    kind = field["distribution"].choice(_KEYS, _implied_kind(field.raw))
    if not field["distribution"] and not field.raw.keys() & {"value", "values", *_RANGE}:
        field.allow_only("value", "values", *_RANGE, "distribution", "parameters")
    field.allow_only("distribution", *_KEYS[kind])
    if kind == "constant":
        if "value" not in field.raw:
            raise field["value"].mistake("is required.")
        return [_as_sent(field["value"].take())]
    if kind.startswith("categorical"):
        return _choices(field, draft)
    if kind == "int_uniform":
        low, high = ends(field, whole=True)
        if high - low == 1 and not field["distribution"]:
            cure = "For all numbers between, add `distribution: uniform`."
            draft.note(field, f"has whole ends, so only {low} and {high} are tried. {cure}")
        return span(low, high)
    if draft.get("tune.algorithm") == "grid":
        return _grid_steps(field, kind, draft)
    low, high = _bounds(field, kind, draft)
    if not kind.startswith("q_"):
        return span(float(low), float(high), log="log" in kind)
    step = _whole_if_it_is(positive(field["q"], 1))
    # W&B rounds each draw to the nearest multiple of q.
    first = math.floor(exact(low) / exact(step) + _HALF)
    last = max(math.ceil(exact(high) / exact(step) - _HALF), first)
    low, high = (type(step)(each * exact(step)) for each in (first, last))
    return log_steps(low, high, step, field, draft) if "log" in kind else span(low, high, step)


def _implied_kind(keys: dict[str, Any]) -> str:
    if "values" in keys or "value" in keys:
        return "categorical" if "values" in keys else "constant"
    return "int_uniform" if all(type(keys.get(key)) is int for key in _RANGE) else "uniform"


def _choices(field: Field, draft: Draft) -> list[Any]:
    choices = [_as_sent(each.take()) for each in field["values"].required().elements()]
    if weights := [each.number() for each in field["probabilities"].elements()]:
        if len(weights) != len(choices) or max(weights) <= 0:
            raise field["probabilities"].mistake("should have one for each value, and add up to 1.")
        choices = [choice for choice, weight in zip(choices, weights, strict=True) if weight]
        draft.leave(field["probabilities"], "Each value that can be drawn is now as likely.")
    return distinct(choices, field["values"], draft)


def _as_sent(value: Any) -> Any:
    """W&B's server sends 3e6 on as a whole number, and scripts take it with type=int."""
    return _whole_if_it_is(value) if isinstance(value, float) and 1e3 <= value < 1e16 else value


def _whole_if_it_is(number: float) -> float:
    return number if number % 1 else int(number)


def _bounds(field: Field, kind: str, draft: Draft) -> tuple[float, float]:
    if kind.endswith("beta"):
        field["a"].take(), field["b"].take()
        draft.note(field, "Stepwell has no beta distribution, so it draws uniformly from 0 to 1.")
        return 0, 1
    if kind.endswith("normal"):
        mu, reach = exact(field["mu"].number(0)), _SIGMAS * exact(positive(field["sigma"], 1))
        low, high = float(mu - reach), float(mu + reach)
        draft.note(field, f"{kind} became the uniform range within {_SIGMAS} sigma of mu.")
    else:
        low, high = ends(field)
    if kind.endswith("_values"):
        positive(field["min"])
    elif "log" in kind:
        low, high = (-high, -low) if kind.startswith("inv_") else (low, high)
        low, high = exp(low, field), exp(high, field)
        if kind.endswith("uniform"):
            draft.note(
                field,
                f"goes from {low:.4g} to {high:.4g}, since in W&B the ends of {kind} are powers "
                f"of e. If you meant the values themselves, write {kind}_values.",
            )
    return low, high


def _grid_steps(field: Field, kind: str, draft: Draft) -> Dimension:
    if kind != "q_uniform":
        raise field.mistake(
            f"a grid cannot search a {kind} distribution. List its `values`, or change the method."
        )
    (low, high), step = ends(field), positive(field["q"], 1)
    count = max(math.ceil((exact(high) - exact(low)) / exact(step)), 1)
    number = float if low % 1 or step % 1 else int
    draft.note(field["max"], "is left out of the grid, as it is in W&B.")
    return span(number(low), number(exact(low) + (count - 1) * exact(step)), number(step))
