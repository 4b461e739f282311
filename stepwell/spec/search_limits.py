"""The values of tune.target, tune.tradeoff, tune.confirm and tune.warm_start."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from stepwell.spec.objective import Goal, usual_goal
from stepwell.spec.space import Number
from stepwell.spec.values import CountOrZero, Text
from stepwell.text import listing

_MAX_CONFIRMED = 10


def _no_comparison(value: Any) -> Any:
    if isinstance(value, str) and (found := re.fullmatch(r"\s*[<>]=?\s*(\S+)\s*", value)):
        raise ValueError(
            f"should be the number alone, {found[1]}. The metric's goal says the rest."
        )
    return value


def _one_metric(value: Any) -> Any:
    if isinstance(value, str):
        example = f"{{{value}: {usual_goal(value) or 'minimize'}}}"
        raise ValueError(f"should name a metric with its goal, as in {example}.")
    if isinstance(value, dict) and len(value) > 1:
        raise ValueError(
            f"takes one metric beside tune.metric, not {listing(value)}. Keep one, and give the "
            "others a limit in tune.require."
        )
    return value


def _few(count: int) -> int:
    if count > _MAX_CONFIRMED:
        raise ValueError(f"should be at most {_MAX_CONFIRMED}, not {count}.")
    return count


def _run_or_false(value: Any) -> Any:
    if value is True:
        raise ValueError(
            "cannot be true. Leave it out, since a rerun and a recurring run learn from earlier "
            "runs by themselves, or give the id of a run to learn from."
        )
    if value is not False and not (isinstance(value, str) and re.fullmatch(r"(?a)[\w.-]+", value)):
        raise ValueError(f"should be a run's id or false, not {value!r:.60}.")
    return value


Target = Annotated[Number, BeforeValidator(_no_comparison)]
Tradeoff = Annotated[dict[Text, Goal], BeforeValidator(_one_metric)]
Confirm = Annotated[CountOrZero, AfterValidator(_few)]
WarmStart = Annotated[Literal[False] | str, BeforeValidator(_run_or_false)]
