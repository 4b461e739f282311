"""A comparison in words and cells. The terminal and the page share them."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from stepwell.reporting.summary import Json
from stepwell.storage.trial import training_name
from stepwell.text import counted, number, parameter, span

SIDES = ("a", "b")
TITLES = {
    "spec": "Spec",
    "params": "Parameters",
    "code": "Code",
    "data": "Data",
    "environment": "Environment",
}

Row = tuple[str, str, str]


class Curves(NamedTuple):
    metric: str
    points: dict[str, list[tuple[int, float]]]  # by side


def describe(side: Json) -> str:
    """All but its name."""
    made = [side["model"] if side["model"] != side["name"] else f"from {side['run']}"]
    trial = None if side["trial"] is None else training_name(side["trial"])
    status = {"succeeded": None, None: "its run is deleted"}.get(side["status"], side["status"])
    return ", ".join(filter(None, (trial, *made, status)))


def headline(comparison: Json) -> str:
    paired = comparison["paired"]
    if paired["better"]:
        return f"{paired['better'].upper()} is better, by more than the luck of the test rows"
    return "Neither is clearly better" if paired["interval"] else "Their difference has no interval"


def evidence(comparison: Json) -> Iterator[str]:
    paired = comparison["paired"]
    if paired["rows"]:
        units = "" if paired["unit"] == "row" else f" in {counted(paired['units'], paired['unit'])}"
        yield (
            f"On {counted(paired['rows'], 'test row')}{units} that neither has learnt from, A has "
            f"{paired['metric']} {number(paired['a'])} and B has {number(paired['b'])}."
            + f" Left out: {paired['left_out']:,} that one has."
            * bool(paired["left_out"])
        )
    if paired["interval"]:
        interval = span(paired["interval"], 3)
        yield f"B - A is {number(paired['difference'], 3)} (95% interval {interval})."
    else:
        advice = paired["advice"] or ""
        yield f"There is no interval because {paired['obstacle']}. {advice}".rstrip()


def score_rows(comparison: Json) -> list[Row]:
    """What each has by its own run. These may be from other rows, so they are not subtracted."""
    sides = [comparison[each] for each in SIDES]
    rows = []
    for metric in _tuned_metrics(comparison):
        values = (
            side["value"] if metric in _tuned(side) else side["validation"].get(metric)
            for side in sides
        )
        a, b = ("" if value is None else number(value) for value in values)
        rows.append((f"{metric} in the search", a, b))
    for metric in {**sides[0]["test"], **sides[1]["test"]}:
        a, b = (_test_score(side, metric) for side in sides)
        rows.append((f"test {metric}", a, b))
    return [row for row in rows if any(row[1:])]


def change_rows(comparison: Json, part: str) -> list[Row]:
    """Numbers keep all their digits where a few would look alike."""
    rows = []
    for change in comparison[part]:
        a, b = (_cell(change[side]) for side in SIDES)
        if a == b or part == "spec":
            a, b = (_cell(change[side], exact=True) for side in SIDES)
        rows.append((change["key"], a, b))
    return rows


def commits(comparison: Json) -> list[Row]:
    a, b = (comparison[side]["commit"] or "" for side in SIDES)
    a, b = (each[:12] + "-dirty" * each.endswith("-dirty") or "none" for each in (a, b))
    return [] if a == b else [("commit", a, b)]


def file_line(change: Json) -> str:
    withheld = f" Not shown: {change['withheld']}." if change["withheld"] else ""
    return f"{change['file']}: {change['change']}.{withheld}"


def remark(comparison: Json, part: str) -> str | None:
    return comparison["unknown"].get(part) or (None if comparison[part] else "The same.")


def curves(comparison: Json) -> list[Curves]:
    """Those of the tuned metrics first. A single point is no curve."""
    reported = (
        name for s in SIDES for point in comparison[s]["curve"] for name in point["metrics"]
    )
    found = []
    for metric in dict.fromkeys([*_tuned_metrics(comparison), *reported]):
        points = {side: _points(comparison[side], metric) for side in SIDES}
        if any(len(each) > 1 for each in points.values()):
            found.append(Curves(metric, {side: each for side, each in points.items() if each}))
    return found


def step_name(comparison: Json) -> str:
    return " or ".join(dict.fromkeys(comparison[side]["step_name"] for side in SIDES))


def _points(side: Json, metric: str) -> list[tuple[int, float]]:
    values = ((point["step"], point["metrics"].get(metric)) for point in side["curve"])
    return [(step, value) for step, value in values if value is not None]


def _tuned(side: Json) -> list[str]:
    return [side["objective"]["metric"]] if side["objective"] else []


def _tuned_metrics(comparison: Json) -> list[str]:
    return list(dict.fromkeys(metric for side in SIDES for metric in _tuned(comparison[side])))


def _test_score(side: Json, metric: str) -> str:
    interval = side["intervals"].get(metric)
    value = number(side["test"][metric]) if metric in side["test"] else ""
    return f"{value} ({span(interval, 3)})" if interval else value


def _cell(value: object, exact: bool = False) -> str:
    if isinstance(value, dict | list) or (exact and isinstance(value, float)):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and not exact:  # such as a package's version
        return value or '""'
    return "none" if value is None else parameter(value) or '""'
