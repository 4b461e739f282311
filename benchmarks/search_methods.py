"""The searches that are compared, and the clock on which their trials run, four at once."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np
import optuna
from search_problems import Problem, is_active

from stepwell.spec import Params, load_spec
from stepwell.storage import open_store
from stepwell.storage.records.trial import Attempt, Point, TrialKind, TrialRecord
from stepwell.storage.trial import Trial
from stepwell.tuning.evidence import FIRST_TRIALS
from stepwell.tuning.pruning import should_prune, standings_of
from stepwell.tuning.pruning.progress import Progress
from stepwell.tuning.samplers import History, make_sampler

PARALLEL = 4


@dataclass
class Training:
    number: int
    truth: list[float]  # its whole curve
    noisy: list[float]
    reported: list[float] = field(default_factory=list)
    is_stopped: bool = False

    @property
    def is_complete(self) -> bool:
        return len(self.reported) == len(self.truth)


class Search(ABC):
    @abstractmethod
    def ask(self) -> Params | None:
        """None if it waits for results."""

    @abstractmethod
    def should_stop(self, training: Training) -> bool: ...

    @abstractmethod
    def tell(self, training: Training) -> None: ...


def simulate(search: Search, problem: Problem, budget: int, noise: float, seed: int) -> list[float]:
    """The regret after 1, 2, ... `budget` trainings' worth of epochs. Every epoch takes one tick.

    `noise` is a deviation in units of regret: once for each training, and again for each epoch.
    """
    random, trainings, running, spent = np.random.default_rng(seed), [], [], 0
    while running or spent < budget * problem.epochs:
        while len(running) < PARALLEL and spent < budget * problem.epochs:
            if (params := search.ask()) is None:
                break
            truth = problem.curve(params)
            errors = random.normal() + random.normal(size=len(truth))
            noisy = truth + noise * problem.scale[1] * errors
            trainings.append(Training(len(trainings), truth, noisy.tolist()))
            running.append(trainings[-1])
        for each in list(running):
            each.reported.append(each.noisy[len(each.reported)])
            spent += 1
            each.is_stopped = not each.is_complete and search.should_stop(each)
            if each.is_complete or each.is_stopped:
                running.remove(each)
                search.tell(each)
    return [_regret(problem, trainings, worth + 1) for worth in range(budget)]


def _regret(problem: Problem, trainings: list[Training], budget: int) -> float:
    """Of a search with as many trials as the budget pays for: the true one of its winner."""
    costs = np.cumsum([len(each.reported) for each in trainings])
    paid = trainings[: np.searchsorted(costs, budget * problem.epochs, "right")]
    complete = [each for each in paid if each.is_complete]
    winner = min(complete, key=lambda each: problem.value(each.reported), default=None)
    return problem.regret(problem.value(winner.truth)) if winner else 1.0


class Stepwell(Search):
    """As in a run, the baseline comes first and alone, and the last stage waits for the ramp."""

    def __init__(self, problem: Problem, seed: int, early_stopping: str) -> None:
        tune = {"metric": "loss", "algorithm": "auto", "early_stopping": early_stopping}
        tune |= {"space": problem.space, "value": "best" if problem.keeps_best else "last"}
        self._spec = load_spec({"seed": seed, "train": {"command": "train {args}"}, "tune": tune})
        self._run = SimpleNamespace(spec=self._spec, objective=self._spec.objective(), epochs=0)
        self._problem, self._store = problem, open_store("simulated")
        self._trials: list[Trial] = []  # the baseline is the first
        self._standings = None

    def ask(self) -> Params | None:
        trials = self._trials
        if len(trials) in (1, 1 + FIRST_TRIALS) and not all(each.finished for each in trials):
            return None
        if trials:
            sampler = make_sampler(self._spec, self._run.objective, History(trials[0]))
            params = sampler.ask(trials[1:])
            record = TrialRecord(kind=TrialKind.SEARCH, number=len(trials) - 1, params=params)
        else:
            params = self._spec.active(self._spec.workload.params({}, None))
            record = TrialRecord(kind=TrialKind.BASELINE, params=params)
        trials.append(Trial(self._store, f"trials/{len(trials)}", record, Attempt(number=1)))
        return params

    def should_stop(self, training: Training) -> bool:
        trial = self._record(training)
        if not training.number or self._spec.early_stopping == "none":
            return False
        reports, standings = len(training.reported), self._standings
        if standings is None or reports in standings.rungs:  # those hold running trials too
            standings = standings_of(self._run, 1, self._trials[0], self._trials[1:])
        self._standings, progress = standings, Progress(training.reported, reports)
        is_due = reports in (standings.bars or standings.rungs)
        return is_due and should_prune(self._run, standings, trial, progress, reports)

    def tell(self, training: Training) -> None:
        state = "pruned" if training.is_stopped else "succeeded"
        self._record(training, state=state, value=self._problem.value(training.reported))
        self._standings = None

    def _record(self, training: Training, **fields: object) -> Trial:
        trial, step = self._trials[training.number], len(training.reported)
        newest = Point(step=step, metrics={"loss": training.reported[-1]})
        fields |= {"curve": [*trial.attempt.curve[: step - 1], newest], "reports": step}
        trial = replace(trial, attempt=trial.attempt.model_copy(update=fields))
        self._trials[training.number] = trial
        return trial


class Optuna(Search):
    """With the sampler's defaults. Hyperband has three brackets, the first of them as `asha`."""

    def __init__(self, problem: Problem, seed: int, sampler: type, hyperband: bool = False) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        epochs = round(problem.epochs)
        pruner = optuna.pruners.HyperbandPruner(max(epochs // 9, 1), epochs)
        # Hyperband's brackets follow from the study's name.
        self._study = optuna.create_study(
            study_name=str(seed), sampler=sampler(seed=seed), pruner=pruner if hyperband else None
        )
        self._problem, self._hyperband, self._asked = problem, hyperband, []

    def ask(self) -> Params:
        self._asked.append(trial := self._study.ask())
        space = self._problem.space
        for name in sorted(space, key=lambda name: "when" in space[name]):
            if isinstance(each := space[name], list):
                self._choose(trial, name, each)
            elif is_active(each, trial.params):
                suggest = trial.suggest_int if isinstance(each["min"], int) else trial.suggest_float
                suggest(name, each["min"], each["max"], log=each["log"])
        return trial.params | trial.user_attrs

    def _choose(self, trial: optuna.Trial, name: str, choices: list) -> None:
        """Numbers are searched by their index, so that Optuna too knows their order."""
        if isinstance(choices[0], str):
            trial.suggest_categorical(name, choices)
        else:
            trial.set_user_attr(name, choices[trial.suggest_int(name, 0, len(choices) - 1)])

    def should_stop(self, training: Training) -> bool:
        if not self._hyperband:
            return False
        trial = self._asked[training.number]
        trial.report(self._problem.value(training.reported), len(training.reported))
        return trial.should_prune()

    def tell(self, training: Training) -> None:
        if training.is_stopped:
            self._study.tell(training.number, state=optuna.trial.TrialState.PRUNED)
        else:
            self._study.tell(training.number, self._problem.value(training.reported))
