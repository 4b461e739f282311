"""A version's model card, in Markdown. Users' text is escaped."""

import json
from collections.abc import Generator, Iterable, Iterator, Sequence

from stepwell.data.tables.plain import Slot, slots
from stepwell.markdown import escape, page, table
from stepwell.registry.exporting import INPUT, output_name, service_name
from stepwell.registry.signature import example_request
from stepwell.storage.records.dataset import Manifest
from stepwell.storage.records.model import SERVICE_FILE, TRITON_SERVICE_FILE, VersionRecord
from stepwell.storage.records.transform import Categorical, Classes, TableInputs, Transform
from stepwell.storage.run import Run
from stepwell.storage.status import is_test_held_out
from stepwell.storage.trial import Trial
from stepwell.text import counted, number, parameter

_DATE_PARTS = {
    "time": "days since 1970-01-01 in UTC, with fractions",
    "month": "the month, from 1 to 12",
    "weekday": "the weekday, from 0 for Monday",
    "hour": "the hour, with fractions",
}


def caveats(run: Run, shipped: Trial) -> Iterator[str]:
    """What a command's scores may not be. Its model is in a format that nothing here can check."""
    if run.spec.workload.is_network:
        return
    if not is_test_held_out(run):
        yield "The search chose by test data too, so the test scores may be as flattered."
    objective = run.objective
    values = [value for value in shipped.values(objective.metric) if value is not None]
    best = min(values, key=objective.loss, default=None)
    if run.spec.workload.keeps_best:
        taken, other, value = "best", "last", values[-1] if values else None
    else:
        taken, other, value = "last", "best", best
    if value is not None and number(value) != number(shipped.value):
        yield (
            f"The reported values are from the training's {taken} step. If the script saved the "
            f"weights of its {other} step, their {objective.metric} is about {number(value)}."
        )


def model_card(
    version: VersionRecord, manifest: Manifest | None, gain: str, notes: Iterable[str]
) -> str:
    """`gain` says how it stands to its run's baseline."""
    return page(
        [
            f"# {escape(version.name)}, version {version.version}",
            *_scores(version),
            *map(escape, notes),
            escape(gain),
            *_data(version, manifest),
            "## Parameters",
            _table(["parameter", "value"], [(k, parameter(v)) for k, v in version.params.items()]),
            *_lineage(version),
            *(_serving(version, manifest.transform) if manifest and version.is_network else []),
            *(_graphs(version, manifest.transform) if manifest and version.graphs else []),
        ]
    )


def _table(headings: list[str], rows: Sequence[Sequence[object]]) -> str:
    return table(headings, rows, most=len(rows)) if rows else "None."


def _scores(version: VersionRecord) -> Iterator[str]:
    def row(metric: str) -> tuple[object, ...]:
        test, validation = (
            number(scores[metric]) if metric in scores else ""
            for scores in (version.test, version.validation)
        )
        interval = (version.intervals or {}).get(metric, ())
        return metric, test, " to ".join(map(number, interval)), validation

    yield "## Scores"
    metrics = version.test | version.validation
    # A command may report values of its training data too.
    other = "validation" if version.is_network else "reported"
    yield _table(["metric", "test", "95% interval", other], list(map(row, metrics)))
    score = f"{other} {escape(version.objective.metric)}"
    choice = {
        "value": f"It was chosen by its {score}, which flatters that score.",
        "mean": f"It was chosen by its {score} and its mean with new seeds, which flatters both.",
        "median": f"It has the median {score} of trials that differ only in their seed.",
        "hand": "It was chosen by hand.",
    }[version.lineage.chosen_by]
    yield choice + " The intervals allow for the luck of the test rows." * bool(version.intervals)


def _data(version: VersionRecord, manifest: Manifest | None) -> Iterator[str]:
    lineage = version.lineage
    rows: list[tuple[object, ...]] = [
        ("source", lineage.source or "fetched by the command"),
        ("fingerprint", lineage.fingerprint or "none"),
    ]
    if manifest:
        inputs, target = manifest.transform.inputs, manifest.transform.target
        sizes = (f"{split.rows:,} {name}" for name, split in manifest.splits.items())
        rows += [("rows", ", ".join(sizes)), ("task", target.task)]
        rows.append(("target", ", ".join(manifest.transform.target_names) or "the folder's name"))
        if isinstance(target, Classes):
            rows.append(("classes", ", ".join(map(str, target.labels))))
        if isinstance(inputs, TableInputs):
            rows.append(("columns", ", ".join(column.name for column in inputs.features)))
        else:
            rows.append(
                ("images", f"{inputs.size}x{inputs.size}, {counted(inputs.channels, 'channel')}")
            )
    yield "## Data"
    yield _table(["", ""], rows)
    warnings = [each for each in manifest.findings if each.level == "warning"] if manifest else []
    yield "\n".join(f"- {escape(each.message)}" for each in warnings)


def _lineage(version: VersionRecord) -> Iterator[str]:
    lineage = version.lineage
    training = "the baseline" if lineage.trial is None else f"trial {lineage.trial}"
    facts = {
        "registered": f"{version.created:%Y-%m-%d}",
        "run": f"{lineage.run}, {training}, seed {lineage.seed}",
        "command": lineage.command,
        "code commit": lineage.commit or "not known",
        "code snapshot": lineage.code,
        "image": lineage.image or "none: it was trained outside a cluster",
        "software": ", ".join(f"{name} {each}" for name, each in lineage.software.items()),
    }
    yield "## Origin"
    yield _table(["", ""], [fact for fact in facts.items() if fact[1]])


def _serving(version: VersionRecord, transform: Transform) -> Iterator[str]:
    yield "## Serving"
    yield (
        f"`stepwell serve {version.reference}` serves it on your machine, and `kubectl apply -f "
        f"{SERVICE_FILE}` with KServe. Both take raw inputs, as in this request:"
    )
    # A tag in a column's name then stays text, also for a reader that knows no fences.
    body = example_request(transform).replace("<", "\\u003c")
    yield f"```\nPOST /v2/models/{version.name}/infer\n{body}\n```"


def _graphs(version: VersionRecord, transform: Transform) -> Iterator[str]:
    yield "## Graphs"
    yield "Each runs without Stepwell or the project's code, and was checked on test rows."
    checks = [(g.file, g.rows, f"{g.difference:.1e}") for g in version.graphs.values()]
    yield _table(["file", "rows checked", "largest difference from the model"], checks)
    yield "### Input"
    shape, datatype = yield from _input(transform)
    yield "### Output"
    target = transform.target
    meanings = target.labels if isinstance(target, Classes) else target.columns
    yield f"`{output_name(transform)}` has the shape [rows, {transform.outputs}]."
    yield _table(
        ["place", "class" if isinstance(target, Classes) else "target"], [*enumerate(meanings)]
    )
    if "onnx" in version.graphs:
        yield "### Triton"
        yield f"`kubectl apply -f {TRITON_SERVICE_FILE}` serves the graph. A request is:"
        tensor = json.dumps({"name": INPUT, "shape": [1, *shape], "datatype": datatype})
        body = f'{{"inputs": [{tensor[:-1]}, "data": [...]}}]}}'
        yield f"```\nPOST /v2/models/{service_name(version.name)}/infer\n{body}\n```"


def _input(transform: Transform) -> Generator[str, None, tuple[list[int], str]]:
    """Returns the shape of a row, and its type in KServe's protocol."""
    inputs = transform.inputs
    made_by = "`stepwell.load(MODEL).encode(...)` makes it from whatever `predict` takes."
    if isinstance(inputs, TableInputs):
        cells = slots(inputs)
        yield (
            f"`{INPUT}` is float64 with the shape [rows, {len(cells)}], in the columns' own "
            f"units. A blank is NaN. {made_by}"
        )
        rows = [(i, slot.column.name, _describe_slot(slot)) for i, slot in enumerate(cells)]
        yield _table(["place", "column", "holds"], rows)
        return [len(cells)], "FP64"
    shape = [inputs.channels, inputs.size, inputs.size]
    levels = ", with {:g} as 0 and {:g} as 255".format(*inputs.levels) if inputs.levels else ""
    yield (
        f"`{INPUT}` is uint8 with the shape [rows, {', '.join(map(str, shape))}]: "
        f"{'RGB' if inputs.channels == 3 else 'grey'} pictures, upright, cropped to the central "
        f"square and resized{levels}. {made_by}"
    )
    return shape, "UINT8"


def _describe_slot(slot: Slot) -> str:
    if isinstance(slot.column, Categorical):
        levels = (f"{i} for {level!r}" for i, level in enumerate(slot.column.levels))
        return f"{', '.join(levels)}, and -1 for any other"
    return _DATE_PARTS[slot.part] if slot.part else "the number"
