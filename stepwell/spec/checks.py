"""Finding every mistake in a spec, including those that involve several keys."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

from pydantic import ValidationError

from stepwell.spec.builtins import LoopParams
from stepwell.spec.command_checks import placeholder_problems
from stepwell.spec.condition_checks import condition_conflicts
from stepwell.spec.data import Data
from stepwell.spec.mistakes import Mistake as Mistake
from stepwell.spec.mistakes import mistakes_in
from stepwell.spec.objective import GOALS, METRICS, Task, usual_goal
from stepwell.spec.overrides import KeyPath
from stepwell.spec.paths import is_url
from stepwell.spec.schema import Spec
from stepwell.spec.space import Range, distinct, reachable
from stepwell.spec.tradeoff_checks import repeated_metric, tradeoff_conflicts
from stepwell.text import listing, nearest

MAX_GRID_POINTS = 100_000
_MAX_CONFLICTS = 50
# Samplers compute in floats, and take squares.
_LARGEST, _PRECISION, _MAX_STEPS = 1e100, 1e-12, 2**53
# Beside the key that it names, these decide whether a conflict is one.
_DEPENDS_ON: dict[KeyPath, list[KeyPath]] = {
    ("tune", "settings"): [("tune", "algorithm")],
    ("tune", "goal"): [("tune", "metric")],
    ("train", "command"): [("tune", "space"), ("train", "params")],
    ("train", "setup"): [("tune", "space"), ("train", "params")],
    ("evaluate", "command"): [("tune", "space"), ("train", "params")],
}
_TABLE_KEYS = (
    "target",
    "weight",
    "id",
    "drop",
    "types",
    "missing",
    "not_missing",
    "dayfirst",
    "header",
    "sheet",
    "delimiter",
    "decimal",
)


def conflicts(spec: Spec) -> Iterator[Mistake]:
    """Mistakes between keys that are each valid alone. A key that was wrong is not missed."""
    around = {path[:depth] for path in spec._left_out for depth in range(1, len(path) + 1)}

    def is_true(mistake: Mistake) -> bool:
        return not any(
            path in around or any(path[:depth] in spec._left_out for depth in range(len(path)))
            for path in (mistake.path, *_DEPENDS_ON.get(mistake.path, []))
        )

    return islice(filter(is_true, _conflicts(spec)), _MAX_CONFLICTS)


def _conflicts(spec: Spec) -> Iterator[Mistake]:
    yield from _data_conflicts(spec) if spec.has_shards else _raw_conflicts(spec)
    yield from _place_conflicts(spec)
    yield from _command_conflicts(spec) if spec.train.command else _loop_conflicts(spec)
    yield from _range_conflicts(spec)
    yield from condition_conflicts(spec)
    yield from tradeoff_conflicts(spec)
    if not spec.is_from_a_run:  # which has to go on. A changed command is checked by its baseline
        yield from (Mistake(*problem) for problem in placeholder_problems(spec))
    if spec.tune.algorithm == "grid":
        yield from _grid_conflicts(spec)
    if spec.tune.settings and not spec.tune.katib_algorithm:
        yield Mistake(
            ("tune", "settings"),
            f"is only for Katib's own algorithms, katib/NAME. {spec.tune.algorithm} takes none.",
        )


def _command_conflicts(spec: Spec) -> Iterator[Mistake]:
    tune = spec.tune
    if spec.train.model:
        yield Mistake(("train", "model"), "cannot stand beside train.command. Keep one of them.")
    if spec.train.image and spec.slurm.container:
        yield Mistake(
            ("slurm", "container"),
            "cannot stand beside train.image: one container cannot start another. Keep one.",
        )
    for key in ("patience", "balance"):
        if getattr(spec.train, key):
            yield Mistake(("train", key), "is for the built-in loop. A command has its own.")
    if tune.metric is None:
        yield Mistake(("tune", "metric"), "is required: name the metric that the command reports.")
    elif not (tune.goal or usual_goal(tune.metric)):
        yield Mistake(("tune", "goal"), f"is required: is {tune.metric} to minimize or maximize?")
    if tune.trials and not tune.space:
        yield Mistake(("tune", "space"), "is required for trials: a command brings no space.")
    if not spec.evaluate.command and (spec.evaluate.metric or spec.evaluate.resources):
        yield Mistake(("evaluate", "command"), "is required by the other keys of evaluate.")


def _loop_conflicts(spec: Spec) -> Iterator[Mistake]:
    train, resources = spec.train, spec.train.resources
    for_commands: dict[KeyPath, object] = {
        ("train", "image"): train.image,
        ("train", "setup"): train.setup,
        ("train", "config"): train.config,
        ("train", "outputs"): train.outputs,
        ("train", "env"): train.env,
        ("tune", "value"): spec.tune.value,
        ("tune", "series"): spec.tune.series,
        ("tune", "pattern"): spec.tune.pattern,
        ("tune", "metrics_file"): spec.tune.metrics_file,
        ("evaluate",): spec.evaluate.model_dump(exclude_none=True),
        ("data", "format"): not spec.has_shards,
    }
    for path in filter(for_commands.get, for_commands):
        yield Mistake(path, "has no meaning for the built-in loop. It needs a train.command.")
    if resources.whole_gpus not in (0, resources.processes):
        yield Mistake(
            ("train", "resources", "processes"),
            f"should be {resources.whole_gpus}: the built-in loop runs one process on each GPU.",
        )
    for path, metric in _named_metrics(spec).items():
        if metric not in GOALS:
            yield Mistake(path, f"there is no metric {metric!r}. {_metrics_by_task(metric)}")
    goal = GOALS.get(spec.objective().metric)  # it is the same for both tasks' default metrics
    if goal and spec.tune.goal not in (None, goal):
        metric = spec.tune.metric or "the default metric"
        yield Mistake(("tune", "goal"), f"would choose the worst model: {metric} is to {goal}.")
    if task := spec.data.task or ("classification" if spec.data.in_class_folders else None):
        yield from metric_conflicts(spec, task)


def _named_metrics(spec: Spec) -> dict[KeyPath, str]:
    tuned: dict[KeyPath, str] = {("tune", "metric"): spec.tune.metric} if spec.tune.metric else {}
    others: dict[KeyPath, Iterable[str]] = {
        ("tune", "require"): spec.tune.require,
        ("tune", "tradeoff"): spec.tune.tradeoff,
        ("register", "require"): spec.registration.require,
    }
    return tuned | {(*key, name): name for key, names in others.items() for name in names}


def _metrics_by_task(unknown: str) -> str:
    """The nearest name, such as log_loss for val_loss, may be of the other task."""
    if (near := nearest(unknown, list(GOALS))) and "loss" not in unknown:
        return f"Did you mean {near!r}?"
    return " ".join(f"For {task}, choose from {listing(METRICS[task])}." for task in METRICS)


def metric_conflicts(spec: Spec, task: Task) -> Iterator[Mistake]:
    if spec.train.balance and task == "regression":
        yield Mistake(("train", "balance"), "is for classes. For values, use data.weight.")
    if not spec.tune.metric:
        yield from repeated_metric(spec, spec.objective(task).metric)
    is_fixed = spec.data.in_class_folders or len(spec.data.targets) > 1
    other = "" if is_fixed else ", or change data.task"
    for path, metric in _named_metrics(spec).items():
        if metric in GOALS and metric not in METRICS[task]:
            yield Mistake(
                path,
                f"{metric} is no metric for {task}. Choose from {listing(METRICS[task])}{other}.",
            )


def _raw_conflicts(spec: Spec) -> Iterator[Mistake]:
    for key in sorted(spec.data.settings.keys() - {"format"}):
        yield Mistake(("data", key), "does not apply to raw data, which is handed on as it is.")


def _data_conflicts(spec: Spec) -> Iterator[Mistake]:
    data = spec.data
    if (reads := spec.builtin.reads) not in (None, data.holds):
        yield Mistake(("train", "model"), f"{spec.model} is for {reads} data, not {data.holds}.")
    yield from _source_conflicts(data)
    if data.in_class_folders:
        for key in _TABLE_KEYS:
            if getattr(data, key) not in (None, [], {}):
                yield Mistake(("data", key), "applies to tables only.")
        for key in data.split.by:
            yield Mistake(("data", "split", key), "applies to tables only.")
        if data.task == "regression":
            yield Mistake(("data", "task"), "images in class folders are a classification task.")
        return
    if data.target is None and not data.in_arrays:
        yield Mistake(("data", "target"), "is required for a table: name the column to predict.")
        return
    if data.image_size and data.holds == "table":
        yield Mistake(("data", "image_size"), "applies to images only.")
    yield from _target_conflicts(data)


def _source_conflicts(data: Data) -> Iterator[Mistake]:
    of_paths = data.holds == "images" and not (data.in_class_folders or data.in_arrays)
    if data.inputs and not data.in_arrays:
        yield Mistake(("data", "inputs"), "names an array, so it applies to HDF5 and NPZ only.")
    if data.images and not of_paths:
        cure = "Name an array in data.inputs." if data.in_arrays else "Drop data.format."
        yield Mistake(("data", "images"), f"applies to a table of image paths only. {cure}")
    if data.image_folder and not of_paths:
        yield Mistake(("data", "image_folder"), "needs data.images, the column of the paths.")
    elif is_url(data.image_folder or ""):
        yield Mistake(("data", "image_folder"), "should be a path from the table's folder.")
    if data.images in data.targets:
        yield Mistake(("data", "images"), f"cannot name {data.images!r}, which is the target.")


def _target_conflicts(data: Data) -> Iterator[Mistake]:
    if len(data.targets) > 1 and data.task == "classification":
        yield Mistake(("data", "task"), "several targets are a regression. Classify one at a time.")
    for target in data.targets:
        paths = [path for path, column in data.roles.items() if column == target]
        paths += [("drop",)] * (target in data.drop) + [("types", target)] * (target in data.types)
        for path in paths:
            cure = " Use data.task to say how it is read." if path[0] == "types" else ""
            yield Mistake(("data", *path), f"cannot name {target!r}, which is the target.{cure}")


def _place_conflicts(spec: Spec) -> Iterator[Mistake]:
    if spec.data.access == "mount" and spec.has_shards and is_url(spec.store):
        yield Mistake(
            ("data", "access"),
            "mount reads the shards in place, so the store must be a folder: on Kubeflow, one on "
            "a volume in kubeflow.volumes.",
        )
    mounts = [mount.rstrip("/") for mount in spec.kubeflow.volumes.values()]
    if len(set(mounts)) < len(mounts):
        yield Mistake(("kubeflow", "volumes"), "two claims cannot have the same path.")


def parameter_conflicts(spec: Spec) -> Iterator[Mistake]:
    """Parameters that the model does not have, and values that it cannot take."""
    return iter(()) if spec.train.command else islice(_parameter_conflicts(spec), _MAX_CONFLICTS)


def _parameter_conflicts(spec: Spec) -> Iterator[Mistake]:
    params = spec.builtin.params
    for name, value in spec.train.params.items():
        yield from _refused(params, ("train", "params", name), [value])
    for name, dimension in spec.space.items() if spec.tune.space else ():
        values = dimension if isinstance(dimension, list) else _extremes(dimension)
        path, field = ("tune", "space", name), params.model_fields.get(name)
        if isinstance(dimension, Range) and field and field.annotation is bool:
            yield Mistake(path, "is true or false, so list those: [false, true].")
        else:
            yield from _refused(params, path, values, are_choices=isinstance(dimension, list))


def _extremes(span: Range) -> list[Any]:
    return [span.min, span.max, *([span.point(1)] if span.step else [])]


def _refused(
    params: type[LoopParams], path: KeyPath, values: list[Any], are_choices: bool = False
) -> Iterator[Mistake]:
    name = str(path[-1])
    try:
        typed = [params.model_validate({name: value}).model_dump()[name] for value in values]
        if are_choices:
            distinct(typed)
    except ValidationError as error:
        yield Mistake(path, mistakes_in(error, params)[0].message)
    except ValueError as error:
        yield Mistake(path, str(error))


def _range_conflicts(spec: Spec) -> Iterator[Mistake]:
    typed = {} if spec.train.command else spec.builtin.params.model_fields
    is_from_a_run = spec.is_from_a_run
    for name, span in spec.space.items() if spec.tune.space else ():
        # A run goes on with the ranges that it has stored, and it stores `log` with each.
        if isinstance(span, list) or (is_from_a_run and "log" in span.model_fields_set):
            continue
        if problem := _unsearchable(span) or (name not in typed and _ambiguous(span)):
            yield Mistake(("tune", "space", name), problem)


def _unsearchable(span: Range) -> str | None:
    if (reach := max(-span.min, span.max)) > _LARGEST:
        return f"is too wide to search. Keep min and max between {-_LARGEST} and {_LARGEST}."
    if span.step and (span.points or 0) > _MAX_STEPS:
        return "has too many steps to count. Use a larger step, or none."
    if span.max - span.min < max(reach * _PRECISION, 1 / _LARGEST):
        return "is too narrow to search. Widen it, or list its values."
    return None


def _ambiguous(span: Range) -> str | None:
    if span.step is not None or span.points != 2:
        return None
    low, high, log = span.min, span.max, ", log: true" * span.log
    return (
        f"whole ends give whole numbers, so only {low} and {high} would be tried. For those two, "
        f"write [{low}, {high}]. For all between, write {{min: {low}.0, max: {high}.0{log}}}."
    )


def _grid_conflicts(spec: Spec) -> Iterator[Mistake]:
    for name, dimension in reachable(spec.space, spec.conditions).items():
        if isinstance(dimension, Range) and dimension.points is None:
            yield Mistake(("tune", "space", name), "a grid needs a list, or a range with a step.")
    if (points := spec.points or 0) > MAX_GRID_POINTS:
        count = f"{points:,}" if points < 10**15 else f"{Decimal(points):.0e}"
        yield Mistake(
            ("tune", "space"),
            f"a grid may have {MAX_GRID_POINTS:,} points, not {count}. Use auto or sobol.",
        )
