"""The picture of benchmarks/search.py."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_FIRST, _LAST = 4, 32  # trainings' worth
_INK, _FAINT = "#24292f", "#6e7781"
_STYLES = {
    "auto, predicted": {"label": "Stepwell with early stopping", "color": "#0b3d91", "lw": 2.8},
    "auto": {"label": "Stepwell", "color": "#1f9bf0", "lw": 2.8},
    "GPSampler": {"label": "Optuna GPSampler", "color": "#3f9b62", "lw": 1.5},
    "TPE": {"label": "Optuna TPE (default)", "color": "#e8710a", "lw": 1.8},
    "TPE, Hyperband": {"label": "TPE with Hyperband", "color": "#b0609c", "lw": 1.5, "ls": "--"},
    "random": {"label": "Random search", "color": "#8c959f", "lw": 1.5, "ls": ":"},
}
_TITLES = {
    "lcbench": "Neural networks: 17 held-out LCBench tasks",
    "xgboost": "XGBoost, with conditions",
    "noisy": "Networks, with noise",
    "real": "Real trainings",
}


def plot(results: dict[str, dict[str, list[list[float]]]], path: Path) -> None:
    """The first suite is drawn large, and the others beside it."""
    first, *others = results
    figure = Figure(figsize=(11, 5.8), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.14, h_pad=0.08)
    rows = [[first, other] for other in others] or [[first, "."]]
    panels = figure.subplot_mosaic(rows, width_ratios=[2.5, 1])
    for name, regrets in results.items():
        _draw(panels[name], regrets)
        size = 13 if name == first else 10.5
        panels[name].set_title(_TITLES[name], loc="left", size=size, weight="bold", color=_INK)
    main = panels[first]
    main.set_xlabel("Compute, in whole trainings, four at once", color=_INK)
    main.set_ylabel("Mean regret, with its standard error (lower is better)", color=_INK)
    main.legend(
        edgecolor="white",
        framealpha=1,
        ncols=2,
        borderaxespad=0,
        loc="upper right",
        labelcolor=_INK,
    )
    if {"auto", "TPE"} <= results[first].keys():
        _mark_lead(main, results[first]["auto"], results[first]["TPE"])
    figure.savefig(path, dpi=150)


def _draw(axes: Axes, regrets: dict[str, list[list[float]]]) -> None:
    """At the budgets where the four trials that ran at once have all ended."""
    budgets = np.arange(_FIRST, _LAST + 1, 4)
    for rank, (method, style) in enumerate(_STYLES.items()):
        if method in regrets:
            curves = np.array([curve[:_LAST] for curve in regrets[method]])[:, budgets - 1]
            mean, error = curves.mean(axis=0), curves.std(axis=0, ddof=1) / len(curves) ** 0.5
            axes.plot(budgets, mean, zorder=10 - rank, **style)
            axes.fill_between(budgets, mean - error, mean + error, fc=style["color"], alpha=0.08)
    axes.set(xlim=(_FIRST, _LAST + 0.3), xticks=range(8, _LAST + 1, 8))
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(_FAINT)
    axes.tick_params(length=0, labelcolor=_FAINT)
    axes.grid(axis="y", color="#e6e8eb")


def _mark_lead(axes: Axes, ours: list[list[float]], theirs: list[list[float]]) -> None:
    """An arrow from where the peer ends, back to where we had got as far."""
    means = np.mean([curve[:_LAST] for curve in ours], axis=0)
    level = np.mean([curve[_LAST - 1] for curve in theirs])
    if means[-1] <= level:
        budget = np.argmax(means <= level) + 1
        arrow = {"arrowstyle": "-|>", "color": _INK, "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", (budget, level), (_LAST, level), arrowprops=arrow, zorder=20)
        text = f"As good in {budget} trainings\nas TPE in {_LAST}"
        place = {"xytext": (-4, -32), "textcoords": "offset points", "ha": "right", "va": "top"}
        axes.annotate(text, (_LAST, level), color=_INK, weight="bold", zorder=20, **place)
