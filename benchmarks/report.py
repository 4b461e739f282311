"""How long the report of 1,000 trials takes to open, beside Optuna's plots of the same trials."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import optuna
from figures import Bench, Figure, UnavailableError
from made_up_trials import SPACE, FakeTrial, fake_trials, record
from optuna import visualization
from playwright.sync_api import Browser, sync_playwright

import stepwell
from stepwell.storage import open_store
from stepwell.storage.runs import find_run

CURVE_EVERY = 17  # our page draws an even sample of about 60 curves
# The second frame starts only once the first is painted.
PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def measure(bench: Bench) -> Iterator[Figure]:
    if not (chromium := shutil.which("chromium")):
        raise UnavailableError("chromium is not installed")
    trials = list(fake_trials(1000, bench.seed))
    pages = our_page(bench, trials), optunas_page(bench, trials)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        rounds = [[seconds_to_open(browser, page) for page in pages] for _ in range(5)]
    ours, peer = map(min, zip(*rounds, strict=True))
    sizes = " against ".join(f"{page.stat().st_size / 1e6:.1f}" for page in pages)
    evidence = f"{ours:.2f} against {peer:.2f} s; {sizes} MB"
    yield Figure("time to open 1,000 trials / Optuna's plots", ours / peer, evidence, at_most=1)


def our_page(bench: Bench, trials: list[FakeTrial]) -> Path:
    spec = bench.scratch / "project" / "stepwell.yaml"
    spec.parent.mkdir()
    spec.write_text("train: {command: echo loss=1}\ntune: {metric: loss}\n")
    bench.run(spec, {"tune.space": SPACE}, "--until=train")
    store = str(bench.scratch / "store")
    record(find_run(open_store(store), "last"), trials)
    return stepwell.report(store=store, output=bench.scratch / "ours.html")


def optunas_page(bench: Bench, trials: list[FakeTrial]) -> Path:
    """The four plots that our page has too, with plotly inside so that it needs no network."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study()
    space = dict.fromkeys(SPACE, optuna.distributions.FloatDistribution(0, 1))
    study.add_trials(
        optuna.create_trial(
            params=each.params,
            distributions=space,
            intermediate_values={} if number % CURVE_EVERY else each.curve,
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
