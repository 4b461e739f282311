"""Gates on a space in which not every trial has every parameter."""

import numpy as np
from sweeps import findings, training

from stepwell.tuning.gates.regions import failing_regions

ADAM = {"opt": "adam"}
SPACE = {"opt": ["adam", "sgd"], "x": {"min": 2.0, "max": 4.0, "when": {"opt": "sgd"}}}
SGD = [{"opt": "sgd", "x": x} for x in np.linspace(2, 4, 15).tolist()]
CURVE = [0.9, 0.6, 0.5, 0.45, 0.42]


def test_an_edge_is_judged_among_the_trials_that_have_the_parameter():
    def found(adams_loss):
        sweep = [training(9.0, ADAM), training(adams_loss, ADAM)]
        sweep += [training(point["x"], point) for point in SGD]
        return findings(sweep, {"tune.space": SPACE, "tune.trials": 16})

    assert "x = 2, at the lower end" in found(3.0)["best-at-edge"].message
    assert not found(1.0)


def test_a_parameter_that_comes_and_goes_has_not_thereby_varied():
    space = SPACE | {"opt": ["adam", "lion", "sgd"]}
    sweep = [training(CURVE, point) for point in (ADAM, ADAM, {"opt": "lion"}, SGD[0])]
    message = findings(sweep, {"tune.space": space, "tune.trials": 3})["params-ignored"].message
    assert "with different 'opt' gave" in message


def test_a_region_holds_no_trial_that_lacks_its_parameter():
    points = [ADAM] * 15 + SGD * 2
    [region] = failing_regions(points, [point.get("x", 0) >= 3 for point in points])
    assert (str(region), region.holds(ADAM)) == ("x ≥ 3", False)
    [region] = failing_regions(points, ["x" in point for point in points])
    assert str(region) == "opt = 'sgd'"
