"""How long the report of 1,000 trials takes to open, beside Optuna's plots of the same trials."""

import random
import shutil
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import optuna
from figures import Bench, Figure, UnavailableError
from optuna import visualization
from playwright.sync_api import Browser, sync_playwright

import stepwell
from stepwell.records.run import Run
from stepwell.records.trial import Point, Usage
from stepwell.storage import open_store

NAMES = "abcde"
LOG = b"a line of the usual length, with loss=0.123456\n" * 50
# The second frame starts only once the first is painted.
PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


class Drawn(NamedTuple):
    params: dict[str, float]
    curve: dict[int, float]
    value: float


def measure(bench: Bench) -> Iterator[Figure]:
    if not (chromium := shutil.which("chromium")):
        raise UnavailableError("chromium is not installed")
    trials = list(drawn(1000, random.Random(bench.seed)))
    pages = our_page(bench, trials), optunas_page(bench, trials)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        turns = [[seconds_to_open(browser, page) for page in pages] for _ in range(5)]
    ours, peer = map(min, zip(*turns, strict=True))
    sizes = " against ".join(f"{page.stat().st_size / 1e6:.1f}" for page in pages)
    evidence = f"{ours:.2f} against {peer:.2f} s; {sizes} MB"
    yield Figure("time to open 1,000 trials / Optuna's plots", ours / peer, evidence, at_most=1)


def drawn(count: int, draw: random.Random) -> Iterator[Drawn]:
    for _ in range(count):
        params = {name: draw.random() for name in NAMES}
        value = (params["c"] - 0.3) ** 2 + params["a"] / 50
        yield Drawn(params, {step: value + 1 / step for step in range(1, 21)}, value)


def our_page(bench: Bench, trials: list[Drawn]) -> Path:
    spec = bench.scratch / "project" / "stepwell.yaml"
    spec.parent.mkdir()
    spec.write_text("train: {command: echo loss=1}\ntune: {metric: loss}\n")
    space = {name: {"min": 0.0, "max": 1.0} for name in NAMES}
    bench.run(spec, {"tune.space": space}, "--until=train")
    store = str(bench.scratch / "store")
    run = Run.find(open_store(store), "last")
    for number, each in enumerate(trials):
        curve = [Point(step=step, metrics={"loss": loss}) for step, loss in each.curve.items()]
        usage = Usage(cpu=1, memory=1 << 30, gpu=0.5, gpu_memory=1 << 30, gpu_samples=3)
        trial = run.add_trial(number, 4, each.params).begin_attempt(curve=curve, usage=usage)
        ended = trial.attempt.started + timedelta(seconds=1)
        trial.update(state="succeeded", value=each.value, ended=ended)
        run.store.write(trial.log_key, LOG)
    return stepwell.report(store=store, output=bench.scratch / "ours.html")


def optunas_page(bench: Bench, trials: list[Drawn]) -> Path:
    """The four plots that our page has too, with plotly inside so that it needs no network."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study()
    space = dict.fromkeys(NAMES, optuna.distributions.FloatDistribution(0, 1))
    study.add_trials(
        optuna.create_trial(
            params=each.params,
            distributions=space,
            intermediate_values={} if number % 17 else each.curve,  # ours draws as few
            value=each.value,
        )
        for number, each in enumerate(trials)
    )
    plots = (
        visualization.plot_optimization_history,
        visualization.plot_intermediate_values,
        visualization.plot_slice,
        visualization.plot_param_importances,
    )
    parts = (
        plot(study).to_html(full_html=False, include_plotlyjs=plot is plots[0]) for plot in plots
    )
    page = bench.scratch / "optuna.html"
    page.write_text(f"<!doctype html><meta charset=utf-8>{''.join(parts)}", encoding="utf-8")
    return page


def seconds_to_open(browser: Browser, file: Path) -> float:
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        started = time.perf_counter()
        page.goto(file.as_uri())
        page.evaluate(PAINTED)
        return time.perf_counter() - started
