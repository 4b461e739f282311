"""The keys of stepwell.yaml. docs/spec.md explains each."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from stepwell.errors import Cause
from stepwell.spec.builtins import BUILTINS, OWN, PRETRAINED, PRETRAINED_PREFIX, Builtin
from stepwell.spec.commands import Environment, Outputs, Pattern, Script
from stepwell.spec.conditions import WrittenSpace, open_conditions, plain, written_conditions
from stepwell.spec.data import Data
from stepwell.spec.images import Image
from stepwell.spec.kubeflow import KATIB_PREFIX, Kubeflow
from stepwell.spec.objective import METRICS, Goal, Objective, Task, usual_goal
from stepwell.spec.paths import bucket_url, is_url
from stepwell.spec.plugins import GATES, SAMPLERS
from stepwell.spec.requirements import Constraint, Requirements, constraints_in
from stepwell.spec.resources import Resources
from stepwell.spec.search_limits import Confirm, Target, Tradeoff, WarmStart
from stepwell.spec.section import Section
from stepwell.spec.slurm import Slurm
from stepwell.spec.space import Conditions, Params, Range, Space, active, count_points, middle
from stepwell.spec.values import (
    Count,
    CountOrZero,
    Duration,
    Host,
    Location,
    Seed,
    Text,
    listed,
    matching,
    parsed_by,
)
from stepwell.spec.workloads import BuiltinLoop, Command, Workload
from stepwell.text import suggest

DEFAULT_TRIALS = 20
CONFIG_SUFFIXES = (".json", ".yaml", ".yml", ".toml")
_SEED = re.compile(r"(seed|random[_-]state|seed_everything)$", re.IGNORECASE)


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", text):
        raise ValueError(
            f"{text!r} should be at most 63 letters, digits, '.', '_' and '-', "
            "and start with a letter or digit."
        )
    return text


def _backbone(name: str) -> str:
    if is_url(name):
        bucket_url(name)
    elif not re.fullmatch(r"/.*|([\w.-]+/)?[\w.-]+(@[\w./-]+)?", name):
        raise ValueError("should name a folder, or a model at Hugging Face as hf:OWNER/NAME.")
    return name


def _model(name: str) -> str:
    if name.startswith(PRETRAINED_PREFIX):
        return PRETRAINED_PREFIX + _backbone(name.removeprefix(PRETRAINED_PREFIX))
    if name in BUILTINS or re.fullmatch(r"(?:\./)?(?:[\w-]+/)*[\w-]+\.py:\w+", name):
        return name.removeprefix("./")
    if ".py" in name:
        raise ValueError(
            f"should name a file in the project and its function, as model.py:build, not {name!r}."
        )
    known = [*BUILTINS, "hf:NAME", "model.py:build"]
    raise ValueError(f"there is no model {name!r}. {suggest(name, known)}")


def _code(code: str) -> str:
    if code not in (known := [*map(str, Cause), *GATES]):
        raise ValueError(f"no gate has the code {code!r}. {suggest(code, known)}")
    return code


def _algorithm(name: str) -> str:
    if name not in SAMPLERS and not re.fullmatch(rf"{KATIB_PREFIX}[a-z0-9][a-z0-9-]*", name):
        known = [*SAMPLERS, f"{KATIB_PREFIX}NAME"]
        meant = "auto" if name.startswith("bayes") else name
        raise ValueError(f"there is no algorithm {name!r}. {suggest(meant, known)}")
    return name


def _config_file(name: str) -> None:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or name.startswith("~") or "\0" in name:
        raise ValueError(f"should be a path inside the project, not {name!r:.80}.")
    if path.suffix.lower() not in CONFIG_SUFFIXES:
        raise ValueError(f"should name a JSON, YAML or TOML file by its ending, not {name!r:.80}.")


ConfigFile = Annotated[str, parsed_by(_config_file)]
Hours = Annotated[float, Field(gt=0)]
EarlyStopping = Literal["predicted", "asha", "median", "none"]
Graph = Literal["torch", "onnx"]


class Train(Section):
    model: Annotated[str, AfterValidator(_model)] | None = None
    command: Script | None = None
    image: Image | None = None
    setup: Script | None = None
    env: Environment = Field(default_factory=dict)
    config: Annotated[list[ConfigFile], BeforeValidator(listed)] | None = None
    outputs: Outputs = Field(default_factory=list)
    code: Location | None = None
    commit: Annotated[str, matching(r"[0-9a-f]{7,64}(-dirty)?", "a commit's hash")] | None = None
    epochs: Count | None = None
    patience: CountOrZero | None = None
    balance: bool = False
    params: Params = Field(default_factory=dict)
    resources: Resources = Resources()
    timeout: Duration | None = None
    checkpoint_every: Duration = "10m"
    restarts: CountOrZero = 3
    start_from: Annotated[str, matching(r"[\w.-]+/(\d+|baseline)", "RUN/TRIAL")] | None = None


class Budget(Section):
    hours: Hours | None = None
    gpu_hours: Hours | None = None


class Tune(Section):
    metric: Text | None = None
    goal: Goal | None = None
    value: Literal["last", "best"] | None = None
    series: Text | None = None
    pattern: Annotated[list[Pattern], BeforeValidator(listed)] | None = None
    metrics_file: Text | None = None
    algorithm: Annotated[str, AfterValidator(_algorithm)] = "auto"
    settings: Params = Field(default_factory=dict)
    trials: CountOrZero | None = None
    ramp: list[Count] = Field(default_factory=lambda: [1, 2, 4])
    parallel: Count | None = None
    space: Annotated[WrittenSpace, Field(min_length=1)] | None = None
    require: Requirements = Field(default_factory=dict)
    tradeoff: Tradeoff = Field(default_factory=dict)
    target: Target | None = None
    confirm: Confirm = 0
    warm_start: WarmStart | None = None
    early_stopping: EarlyStopping | None = None
    max_failed: Annotated[float, Field(ge=0, le=1)] = 0.5
    budget: Budget = Budget()
    queue_timeout: Duration = "24h"
    ignore: Annotated[list[Annotated[str, AfterValidator(_code)]], BeforeValidator(listed)] = Field(
        default_factory=list
    )

    @property
    def stages(self) -> int:
        """The ramp's stages, and one for the rest."""
        return len(self.ramp) + 1

    @property
    def katib_algorithm(self) -> str | None:
        """The NAME of katib/NAME."""
        return None if self.algorithm in SAMPLERS else self.algorithm.removeprefix(KATIB_PREFIX)

    @property
    def parallel_on_cluster(self) -> int:
        return self.parallel or max([4, *self.ramp])


class Evaluate(Section):
    command: Script | None = None
    metric: Text | None = None
    resources: Resources | None = None

    def objective(self, tuned: Objective) -> Objective:
        if self.metric is None or self.metric == tuned.metric:
            return tuned
        return Objective(self.metric, usual_goal(self.metric) or tuned.goal)


class Publish(Section):
    kubeflow: Host | None = None
    mlflow: Host | None = None


class Register(Section):
    require: Requirements = Field(default_factory=dict)
    trial: CountOrZero | Literal["baseline"] | None = None  # in the winner's place
    promote: Literal["better", "not-worse", "never"] = "better"
    export: Annotated[list[Graph], BeforeValidator(listed)] | None = None
    publish: Publish = Publish()

    def unmet(self, scores: dict[str, float | None]) -> dict[str, str]:
        """The requirements that these scores miss. An undefined score meets nothing."""
        missed = (each for each in constraints_in(self.require) if not each.holds(scores))
        return {each.metric: self.require[each.metric] for each in missed}


class Spec(Section):
    """A whole spec. Loading fills in `name` and `store`, and makes paths absolute."""

    name: Annotated[str, AfterValidator(_name)] = "model"
    store: Location = ".stepwell"
    seed: Seed = 0
    recurring: bool = False
    data: Data = Data()
    train: Train = Train()
    tune: Tune = Tune()
    evaluate: Evaluate = Evaluate()
    # Every pydantic model already has a method named `register`.
    registration: Register = Field(default=Register(), alias="register")
    kubeflow: Kubeflow = Kubeflow()
    slurm: Slurm = Slurm()

    # The paths of the keys that `validate` has gone on without. A spec that has any never runs.
    _left_out: frozenset[tuple[str | int, ...]] = frozenset()

    @property
    def is_from_a_run(self) -> bool:
        """A run stores every key with its value, which nobody who writes a spec does."""
        given = self.model_fields_set | self.tune.model_fields_set
        return given >= {"seed", "evaluate", "kubeflow", "slurm", "ramp", "budget", "ignore"}

    @property
    def workload(self) -> Workload:
        return Command(self) if self.train.command else BuiltinLoop(self)

    @property
    def model(self) -> str | None:
        """What the built-in loop trains. None for a command."""
        usual = "tabular" if self.data.holds == "table" else "cnn"
        return None if self.train.command else self.train.model or usual

    @property
    def entry(self) -> str | None:
        """FILE:FUNCTION, if the model is the project's own."""
        return self.model if self.builtin is OWN else None

    @property
    def backbone(self) -> str | None:
        """The NAME of hf:NAME."""
        model = self.model or ""
        return (
            model.removeprefix(PRETRAINED_PREFIX) if model.startswith(PRETRAINED_PREFIX) else None
        )

    @property
    def has_code(self) -> bool:
        return bool(self.entry or self.train.command)

    @property
    def has_shards(self) -> bool:
        return self.data.holds != "raw"

    @property
    def copies_data(self) -> bool:
        """Whether a cluster's node reads its own copy."""
        return self.data.access == "copy" or (not self.has_shards and is_url(self.data.source))

    def objective(self, task: Task = "regression") -> Objective:
        """`task` decides only where no metric is named, which a command's spec must."""
        metric = self.tune.metric or self._usual_metric(task)
        return Objective(metric, self.tune.goal or usual_goal(metric) or "minimize")

    def _usual_metric(self, task: Task) -> str:
        if len(self.data.targets) > 1:
            return "r2"  # it has no unit, so each target counts alike
        return "balanced_accuracy" if self.train.balance else next(iter(METRICS[task]))

    @property
    def second_objective(self) -> Objective | None:
        """That of tune.tradeoff."""
        return next((Objective(*each) for each in self.tune.tradeoff.items()), None)

    @property
    def constraints(self) -> list[Constraint]:
        """What a winner has to meet. Those of register.require count where trials report them."""
        shipping = constraints_in(self.registration.require, is_strict=False)
        return constraints_in(self.tune.require) + shipping

    @property
    def early_stopping(self) -> EarlyStopping:
        return self.tune.early_stopping or self.default_early_stopping

    @property
    def default_early_stopping(self) -> EarlyStopping:
        """A trial that trails in one metric may lie on the front of two."""
        return "none" if self.tune.tradeoff else self.workload.early_stopping

    @property
    def searches_only_seeds(self) -> bool:
        """Its trials then repeat one training, and none is better but by luck."""
        varied = [n for n, each in self.space.items() if isinstance(each, Range) or len(each) > 1]
        return bool(varied) and all(map(_SEED.search, varied))

    @property
    def builtin(self) -> Builtin:
        return PRETRAINED if self.backbone else BUILTINS.get(self.model or "", OWN)

    @property
    def space(self) -> Space:
        """Plain ranges and lists. What `when` says is in `conditions`."""
        written = {name: plain(each) for name, each in (self.tune.space or {}).items()}
        return written or self.workload.default_space

    @property
    def conditions(self) -> Conditions:
        """One that train.params meets is left out. So a parent outside the space meets none."""
        written = written_conditions(self.tune.space or {}, self.train.params)
        return open_conditions(written, self.tune.space or {}, self.train.params)

    def active(self, params: Params) -> Params:
        """Without the parameters whose `when` does not hold."""
        return active(params, self.conditions)

    @property
    def every_param(self) -> Params:
        """Active or not. One that is only searched takes the middle of its space."""
        return {name: middle(each) for name, each in self.space.items()} | self.train.params

    def inactive(self, params: Params) -> Params:
        """The conditional parameters that these lack, each with a value that it could have."""
        every = self.every_param
        return {name: every[name] for name in self.conditions if name not in params}

    def params_of(self, point: Params) -> Params:
        """The fixed parameters and those of a trial, without the inactive."""
        return self.active(self.train.params | point)

    @property
    def points(self) -> int | None:
        """How many different trials the space holds, or None if there is no end to them."""
        return count_points(self.space, self.conditions)

    @property
    def default_trials(self) -> int:
        """The whole grid, and otherwise no more than the space has points."""
        points = (self.points or DEFAULT_TRIALS) if self.space else 0
        return points if self.tune.algorithm == "grid" else min(points, DEFAULT_TRIALS)

    @property
    def trials(self) -> int:
        """N. A grid is searched whole unless fewer trials are asked for, and never twice."""
        if (asked := self.tune.trials) is None or not self.space:
            return self.default_trials
        return min(asked, self.points or asked) if self.tune.algorithm == "grid" else asked

    def as_given(self) -> dict[str, Any]:
        """The keys that were set, so that defaults still follow later overrides."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    def with_defaults(self) -> dict[str, Any]:
        """Every key with its value, so that a release with other defaults reads the same run."""
        train = self.train.model_copy(update={"model": self.model})
        trials = self.trials if self.tune.trials is None else self.tune.trials
        tune = self.tune.model_copy(
            update={
                "space": self.tune.space or self.space or None,
                "trials": trials,
                "early_stopping": self.early_stopping,
            }
        )
        whole = self.model_copy(update={"train": train, "tune": tune})
        return whole.model_dump(mode="json", by_alias=True)
