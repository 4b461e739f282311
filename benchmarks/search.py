"""How good a result each search finds for how much compute. docs/search.md has the method.

python benchmarks/search.py --data ../shared/data --plot docs/search.png
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from optuna.samplers import GPSampler, RandomSampler, TPESampler
from search_methods import Optuna, Stepwell, Training, simulate
from search_problems import LCBench, PowerPlant, Problem, XGBoost

OURS, STOPPING, TPE = "auto", "auto, predicted", "TPE"
PEERS = {
    "random": partial(Optuna, sampler=RandomSampler),
    TPE: partial(Optuna, sampler=TPESampler),
    "TPE, Hyperband": partial(Optuna, sampler=TPESampler, hyperband=True),
    "GPSampler": partial(Optuna, sampler=GPSampler),
}
METHODS = PEERS | {
    OURS: partial(Stepwell, early_stopping="none"),
    "auto, asha": partial(Stepwell, early_stopping="asha"),
    STOPPING: partial(Stepwell, early_stopping="predicted"),
}
EARLY_STOPPING = {"TPE, Hyperband", "auto, asha", STOPPING}
BUDGETS = (8, 16, 32, 100)


class Suite(NamedTuple):
    problem: type[Problem]
    tasks: int  # with the codes from 1 on
    budgets: list[int]  # of each seed. GPSampler is too slow for many long searches
    noise: float = 0


SUITES = {
    "lcbench": Suite(LCBench, 34, [100, 32, 100]),
    "xgboost": Suite(XGBoost, 60, [32]),
    "noisy": Suite(LCBench, 34, [32] * 3, noise=0.1),
    "real": Suite(PowerPlant, 1, [32] * 48),
}
Regrets = dict[str, list[list[float]]]  # by method, the curve of each search


class Bench(NamedTuple):
    data: Path
    kept: Path  # a folder of what has been worked out

    def once(self, name: str, work: Callable[[], Any]) -> Any:
        if not (path := self.kept / f"{name}.json").exists():
            path.write_text(json.dumps(work()))
        return json.loads(path.read_text())

    @cache  # noqa: B019 - there is one bench
    def problem(self, kind: type[Problem], task: int) -> Problem:
        if kind is PowerPlant:
            return PowerPlant(self.once("power-plant", partial(PowerPlant.train, self.data)))
        return kind(self.data, task)

    def search(self, name: str, method: str, task: int, repeat: int) -> list[float]:
        suite, seed = SUITES[name], 1000 * task + repeat

        def regrets() -> list[float]:
            problem = self.problem(suite.problem, task)
            search = METHODS[method](problem, seed)
            return simulate(search, problem, suite.budgets[repeat], suite.noise, seed)

        return self.once(f"{name} {method} {seed}", regrets)

    def measure(self, name: str, methods: list[str], first_task: int) -> Regrets:
        suite = SUITES[name]
        tasks = range(min(first_task, suite.tasks), suite.tasks + 1, 2)
        searches = [(task, repeat) for task in tasks for repeat in range(len(suite.budgets))]
        has_curves = self.problem(suite.problem, tasks[0]).epochs > 1
        return {
            method: [self.search(name, method, *each) for each in searches]
            for method in methods
            if has_curves or method not in EARLY_STOPPING
        }


def mean_and_error(curves: list[list[float]], budget: int) -> tuple[float, float]:
    regrets = [curve[budget - 1] for curve in curves if len(curve) >= budget]
    return np.mean(regrets), np.std(regrets, ddof=1) / np.sqrt(len(regrets))


def table(name: str, regrets: Regrets) -> Iterator[str]:
    budgets = [each for each in BUDGETS if each <= max(SUITES[name].budgets)]
    yield f"| {name} | {' | '.join(map(str, budgets))} |\n|---|{'--:|' * len(budgets)}"
    for method, curves in regrets.items():
        cells = ("{:.3f} ± {:.3f}".format(*mean_and_error(curves, each)) for each in budgets)
        yield f"| {method} | {' | '.join(cells)} |"


def targets(regrets: Regrets, ours: str) -> Iterator[tuple[str, float, float]]:
    """Each with our regret, and the most that it may be."""

    def at(method: str, budget: int) -> tuple[float, float]:
        return mean_and_error(regrets[method], budget)

    yield "at 16, no worse than TPE at 32", at(ours, 16)[0], at(TPE, 32)[0]
    yield "at 32, under a third of TPE", at(ours, 32)[0], at(TPE, 32)[0] / 3
    for budget in (each for each in BUDGETS if each <= len(regrets[ours][0])):
        best, error = min(at(peer, budget) for peer in PEERS if peer in regrets)
        if budget <= 16:
            yield f"at {budget}, ahead of every peer", at(ours, budget)[0], best
        else:
            yield f"at {budget}, within an error of the best", at(ours, budget)[0], best + error


def seconds_to_propose(problem: Problem, method: str, trials: int = 100) -> float:
    """Of one core: the median of the five proposals that follow so many results."""
    search, seconds = METHODS[method](problem, 0), []
    for number in range(trials + 5):
        began = time.process_time()
        params = search.ask()
        seconds.append(time.process_time() - began)
        curve = problem.curve(params)
        search.tell(Training(number, curve, curve, reported=curve))
    return np.median(seconds[trials:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--develop", action="store_true", help="on the even tasks, not the odd")
    parser.add_argument("--keep", type=Path, help="a folder for each search, to go on from later")
    parser.add_argument("--plot", type=Path)
    given = parser.parse_args()

    results = {}
    with TemporaryDirectory(prefix="stepwell-bench-") as scratch:
        bench = Bench(given.data.resolve(), given.keep or Path(scratch))
        bench.kept.mkdir(parents=True, exist_ok=True)
        for name in given.suites:
            regrets = bench.measure(name, given.methods, 1 + given.develop)
            results[name] = regrets
            print(*table(name, regrets), sep="\n", end="\n\n", flush=True)
            for ours in (each for each in (OURS, STOPPING) if {each, TPE} <= regrets.keys()):
                for target, regret, most in targets(regrets, ours):
                    verdict = "met" if regret <= most else "MISSED"
                    print(f"{ours:16} {target:36} {regret:6.3f} <= {most:6.3f}  {verdict}")
                print()
        for method in (each for each in given.methods if each not in EARLY_STOPPING):
            work = partial(seconds_to_propose, bench.problem(LCBench, 1), method)
            print(
                f"{method} proposes in {bench.once(f'seconds {method}', work):.3f} s at 100 trials"
            )
    if given.plot:
        from search_plot import plot

        plot(results, given.plot)


if __name__ == "__main__":
    main()
