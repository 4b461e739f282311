"""Samplers on spaces at the edge of what a spec may hold."""

import pytest

from stepwell.spec import load_spec
from stepwell.spec.space import holds
from stepwell.tuning.samplers.optuna import OptunaSampler
from support import trial_record


def search(algorithm, space, count):
    """Each point comes from a new sampler, which has to know the earlier ones again."""
    tune = {"metric": "loss", "algorithm": algorithm, "space": space}
    spec, trials = load_spec({"train": {"command": "true"}, "tune": tune}), []
    for number in range(count):
        params = OptunaSampler(spec, spec.objective()).suggest(trials)
        assert all(holds(spec.space[name], value) for name, value in params.items())
        trials.append(trial_record(number, number % 3, params))
    return [trial.record.params for trial in trials]


@pytest.mark.parametrize("algorithm", ["random", "grid", "tpe", "cmaes", "sobol"])
def test_equal_choices_of_different_types_are_each_tried(algorithm):
    choices = [1, 1.0, True, "1"]
    tried = [params["x"] for params in search(algorithm, {"x": choices}, 4)]
    assert sorted(map(repr, tried)) == sorted(map(repr, choices))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("algorithm", ["tpe", "cmaes", "sobol"])
def test_no_range_that_a_spec_takes_overflows(algorithm):
    space = {
        "wide": {"min": -1e100, "max": 1e100},
        "log": {"min": 5e-324, "max": 1e100, "log": True},
        "whole": {"min": 0, "max": 2**64},
        "narrow": {"min": 1e99, "max": 1.000000000002e99, "log": True},
        "steps": {"min": 0, "max": 1, "step": 2e-16},
    }
    assert len({str(params) for params in search(algorithm, space, 9)}) == 9
