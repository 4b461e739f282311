"""Filtering and brushing the report's trials, in a real browser."""

import pytest

import stepwell
from support import command_spec, last_run

SPACE = {
    "lr": {"min": 1e-5, "max": 1.0, "log": True},
    "momentum": {"min": 0.0, "max": 1.0, "when": {"optimizer": "sgd"}},
    "optimizer": ["adam", "sgd", "<b>"],
}
TRIALS = [
    ({"lr": 1e-5, "optimizer": "adam"}, {"state": "succeeded", "value": 4}),
    ({"lr": 1e-4, "optimizer": "sgd", "momentum": 0.9}, {"state": "succeeded", "value": 1}),
    ({"lr": 1e-3, "optimizer": "sgd", "momentum": 0.1}, {"state": "pruned", "value": 3}),
    ({"lr": 1e-2, "optimizer": "<b>"}, {"state": "succeeded", "value": 2}),
    ({"lr": 1.0, "optimizer": "adam"}, {"state": "failed", "cause": "diverged", "error": "NaN"}),
]
ALL = ["0", "1", "2", "3", "4", "baseline"]


@pytest.fixture
def page(opened):
    baseline = {"lr": 0.1, "optimizer": "adam"}
    spec = command_spec("echo loss=5", {"tune.space": SPACE, "train.params": baseline})
    stepwell.run(spec, until="train", quiet=True)
    for number, (params, ending) in enumerate(TRIALS):
        last_run().trials.add(number, 1, params).begin_attempt().update(**ending)
    return opened(stepwell.report())


def selected(page):
    """The table, the plot and the count have to agree."""
    rows, lines = (
        sorted(page.eval_on_selector_all(each, "all => all.map(one => one.dataset.trial)"))
        for each in ("#trials tbody tr:visible", "#coordinates polyline:not(.out)")
    )
    assert (rows, str(len(rows))) == (lines, page.locator("output").inner_text())
    return rows


def axis(page, name):
    return page.locator(".axis", has=page.get_by_role("slider", name=f"lowest {name}"))


def drag(page, name, start, end):
    """From the height of one tick to that of another, and a little beyond both."""
    axis(page, name).scroll_into_view_if_needed()
    track = axis(page, name).locator(".track").bounding_box()
    ticks = (axis(page, name).get_by_text(each, exact=True).last for each in (start, end))
    top, bottom = (box["y"] + box["height"] / 2 for box in (t.bounding_box() for t in ticks))
    page.mouse.move(track["x"] + 4, top - 6)
    page.mouse.down()
    page.mouse.move(track["x"] + 4, bottom + 6, steps=2)
    page.mouse.up()


def test_the_filter_takes_conditions_text_and_states(page):
    for typed, expected in {
        "lr < 1e-3": ["0", "1"],
        "lr<=0.001 optimizer = SGD": ["1", "2"],
        "optimizer!=adam loss>1": ["2", "3"],
        "momentum < 0.5": ["2"],
        "state=diverged": ["4"],
        "nan": ["4"],
        "no such thing (": [],
        "loss <": ALL,
    }.items():
        page.get_by_role("searchbox").fill(typed)
        assert selected(page) == expected, typed
    page.get_by_role("checkbox", name="succeeded").press("Space")
    assert selected(page) == ["2", "4"]
    page.get_by_role("button", name="Clear").press("Enter")
    assert selected(page) == ALL


def test_brushes_combine_on_log_and_categorical_axes_and_outlast_sorting(page):
    drag(page, "lr", "0.01", "0.0001")
    assert selected(page) == ["1", "2", "3"]
    assert axis(page, "lr").locator(".range").text_content() == "0.0001 to 0.01"
    drag(page, "optimizer", "sgd", "sgd")
    page.locator("#trials").get_by_role("button", name="lr").press("Enter")
    assert selected(page) == ["1", "2"]
    axis(page, "lr").locator(".band").click()
    axis(page, "optimizer").locator(".track").click(position={"x": 4, "y": 50})
    assert selected(page) == ALL
    drag(page, "momentum", "none", "none")
    assert selected(page) == ["0", "3", "4", "baseline"]
    drag(page, "loss", "none", "none")
    assert selected(page) == ["4"]


def test_each_key_moves_a_handle_past_one_value(page):
    highest, lowest = (axis(page, "loss").get_by_role("slider").nth(end) for end in (0, 1))
    lowest.press("ArrowUp")
    assert selected(page) == ["0", "1", "2", "3", "baseline"]
    for _ in range(3):
        highest.press("ArrowDown")
    assert (selected(page), highest.get_attribute("aria-valuetext")) == (["1", "3"], "1 to 2")
    highest.press("Escape")
    assert selected(page) == ALL
    page.locator("tr[data-trial='3']").hover()
    line = page.locator("polyline[data-trial='3']").get_attribute("points")
    assert page.locator("path.pointer").get_attribute("d") == f"M{line}"


def test_the_page_follows_the_systems_colours(page):
    def brightness(style):
        colour = page.evaluate(f"getComputedStyle(document.querySelector('header')).{style}")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert brightness("color") < 100 < brightness("backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert brightness("color") > 100 > brightness("backgroundColor")
