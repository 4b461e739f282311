"""Katib's own algorithms, as tune.algorithm: katib/NAME."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepwell
from rig import suggestions
from rig.katib import from_template
from rig.node import BUSY
from rig.servers import until
from rig.tasks import LOSS, Tasks, write_project
from rig.webhooks import objections
from stepwell import InputError
from stepwell.engines.kubeflow.katib.manifests import Manifests
from stepwell.engines.kubeflow.katib.space import as_text, from_text, require_fit
from stepwell.spec import grid_values, load_spec
from stepwell.storage.records.step import PreprocessResult, StepRecord
from stepwell.storage.runs import create_run
from support import as_flags, cli

LOG = {"min": 1e-5, "max": 0.1, "log": True}
BAYES = {"tune.algorithm": "katib/bayesianoptimization", "tune.space": {"x": LOG}}


def spec_with(algorithm, space, **tune):
    tune = {"metric": "loss", "algorithm": f"katib/{algorithm}", "space": space, "trials": 1} | tune
    return load_spec({"train": {"command": "x"}, "tune": tune})


def drawn(spec, count):
    """Through Katib's admission, its algorithm, and its unescaped substitution."""
    experiment = Manifests(spec, "run", "job", spec.objective()).experiment(1)
    assert (objections(experiment), suggestions.fault(experiment["spec"])) == ([], None)
    algorithm = suggestions.Algorithm(experiment["spec"])
    points = [algorithm.ask(1, results)[0] for results in range(count)]
    assert from_template(experiment["spec"]["trialTemplate"], "trial", points[0])
    texts = [{each["name"]: each["value"] for each in point} for point in points]
    return [{n: from_text(d, text[as_text(n)]) for n, d in spec.space.items()} for text in texts]


@pytest.mark.parametrize("algorithm", suggestions.SETTINGS)
def test_a_dimension_is_searched_as_it_was_written_or_is_refused_by_name(algorithm):
    finite = [[True, None, 1e-5, [64, 64], "a, b", "é"], {"min": -1, "max": 1}]
    finite += [{"min": 0.1, "max": 0.7, "step": 0.2}, {"min": 3, "max": 12, "step": 4}]
    endless = [LOG, LOG | {"min": 1e-14}, {"min": 16, "max": 4096, "log": True}]
    refusals = []
    for dimension in (*finite, *endless, {"min": 0.1, "max": 0.9}):
        others = {name: {"min": 1, "max": 3} for name in "ab"} if algorithm == "cmaes" else {}
        spec = spec_with(algorithm, {"odd {x}": dimension} | others)
        try:
            require_fit(spec)
        except InputError as error:
            refusals.append(str(error))
            continue
        values, span = [point["odd {x}"] for point in drawn(spec, 400)], spec.space["odd {x}"]
        if dimension in finite:
            rounded = (round(each, 9) if type(each) is float else each for each in values)
            assert set(map(repr, rounded)) == set(map(repr, grid_values(span)))
        elif algorithm != "grid":
            assert all(span.min <= v <= span.max and type(v) is type(span.min) for v in values)
            middle = math.sqrt(span.min * span.max) if span.log else (span.min + span.max) / 2
            assert 160 < sum(value < middle for value in values) < 240
    assert len(refusals) <= 4
    assert all(each.startswith(f"tune.space.odd {{x}}: katib/{algorithm} ") for each in refusals)


@given(st.lists(st.text(max_size=4), min_size=1, max_size=3, unique=True))
def test_any_names_and_texts_survive_or_are_refused(texts):
    spec = spec_with("random", dict.fromkeys(texts, texts))
    try:
        require_fit(spec)
    except InputError:
        assert not all(map(str.isalnum, texts))
    else:
        assert all(set(point) == set(texts) >= set(point.values()) for point in drawn(spec, 3))


@pytest.mark.parametrize(
    ("algorithm", "space", "advice", "mended"),
    [
        ("bayesianoptimization", {"min": 0.1, "max": 0.9}, "Add log: true", LOG),
        ("bayesianoptimization", {"min": 0.0, "max": 0.9}, "Give a list", [0, 0.9]),
        ("sobol", LOG, "Remove log: true", LOG | {"log": False}),
        ("grid", LOG, "Give a list", [0.1, 0.01]),
        ("tpe", {"min": 3, "max": 12, "step": 4}, "multiple", {"min": 4, "max": 12, "step": 4}),
        ("random", ['say "hi"'], "choices without", ["say hi"]),
        ("random", ["1", 1], "distinct choices", ["one", 1]),
    ],
)
def test_a_refusals_advice_works(algorithm, space, advice, mended):
    with pytest.raises(InputError, match=f"tune.space.x: katib/{algorithm} .*{advice}"):
        require_fit(spec_with(algorithm, {"x": space}))
    require_fit(spec_with(algorithm, {"x": mended}))


@pytest.mark.parametrize(
    ("algorithm", "reason"),
    [("hyperband", "in stages"), ("pbt", "in stages"), ("cmaes", "two"), ("grid", "at most 2")],
)
@pytest.mark.parametrize("verb", ["run", "check", "upload", "compile"])
def test_a_search_that_cannot_work_is_refused_before_anything_is_sent(algorithm, reason, verb):
    write_project({})
    settings = {"tune.algorithm": f"katib/{algorithm}", "tune.space.x": [1, 2], "tune.trials": 3}
    on = {"on": "kubeflow"} if verb in ("run", "check") else {}
    with pytest.raises(InputError, match=f"katib/{algorithm} .*{reason}"):
        getattr(stepwell, verb)("project", set=LOSS | settings, **on)


@pytest.mark.parametrize("engine", ["local", "slurm"])
def test_an_engine_without_katib_refuses_before_any_work(engine):
    write_project({})
    for verb in (["run"], ["run", "--dry-run"], ["check"]):
        result = cli(*verb, "project", f"--on={engine}", *as_flags(LOSS | BAYES))
        assert (result.returncode, "Use --on kubeflow" in result.stderr) == (2, True)
    assert stepwell.runs(store="project/.stepwell") == []


def test_a_run_with_katibs_algorithm_goes_on_only_where_there_is_katib(capsys):
    assert Tasks.of(BAYES)("preprocess") == 2  # under kfp.local, without a namespace
    assert "needs a cluster with Katib" in capsys.readouterr().err
    run = create_run(spec_with("random", {"x": LOG}), "kubeflow")
    with pytest.raises(InputError, match="needs a cluster with Katib"):
        stepwell.resume(run.id, on="local", store=run.spec.store)


def test_stepwells_own_algorithms_take_no_settings():
    with pytest.raises(InputError, match=r"tune\.settings: is only for Katib's own"):
        load_spec({"data": {"source": "."}, "tune": {"settings": {"n_startup_trials": 3}}})


def test_its_points_are_trained_as_proposed_and_it_hears_each_stages_results(cluster):
    space = {"x": LOG, "depth": {"min": 1, "max": 9}, "sizes": [[8, 8], None]}
    search = {"tune.space": space, "tune.ramp": [1, 2], "tune.trials": 6}
    tasks = Tasks.of(cluster.settings | BAYES | search | {"tune.settings": {"random_state": 7}})
    assert tasks.without_baseline()("tune-1", "tune-2") == 0
    cluster.node.fate = lambda *_: BUSY
    with tasks.killed_in("tune-3"):
        until(lambda: len(cluster.node.pods) == 6)
    cluster.node.fate = lambda *_: None
    assert tasks("tune-3", "finish") == 0

    assert cluster.katib.requests == [(1, 0), (2, 1), (3, 3)]
    trials = tasks.run.trials.search()
    assert len({trial.value for trial in trials}) == 6
    assert all(type(trial.record.params["depth"]) is int for trial in trials)
    ours = [[t.value, *map(t.record.params.get, sorted(space))] for t in trials]
    rows = (row.split(",") for row in cluster.katib.table()[1:])
    theirs = [[cells[2], *cells[5:]] for cells in rows]
    assert sorted(theirs) == sorted([as_text(cell) for cell in row] for row in ours)
    [experiment] = cluster.namespace.all("experiments")
    assert experiment["spec"]["algorithm"] == {
        "algorithmName": "bayesianoptimization",
        "algorithmSettings": [{"name": "random_state", "value": "7"}],
    }
    assert cluster.namespace.all("suggestions") == cluster.namespace.all("deployments") == []


def test_after_a_resume_it_starts_afresh_and_an_interrupted_trial_keeps_its_point(cluster):
    search = {"tune.algorithm": "katib/tpe", "tune.ramp": [], "tune.trials": 2}
    first = Tasks.of(cluster.settings | search).without_baseline()
    cluster.node.fate = lambda *_: BUSY
    with first.killed_in("tune-1"):
        until(lambda: len(cluster.node.pods) == 2 == len(first.run.trials.search()), pause=0.2)
    assert (first("finish"), cluster.node.falls_idle()) == (0, True)
    cluster.node.fate = lambda *_: None
    second = Tasks.of(cluster.settings | search, "second", resume=first.run.id, trials=3)
    assert second("preprocess", "tune-1") == 0
    a, b, again = (trial.value for trial in second.run.trials.search())
    assert again == a != b
    assert len(cluster.namespace.all("trials")) == 1


def test_a_report_weighs_the_parameters_of_such_a_search():
    run = create_run(spec_with("random", {"x": LOG, "y": [1, 2]}, trials=20, ramp=[]), "kubeflow")
    result = PreprocessResult(objective=run.spec.objective())
    run.save_step(StepRecord(step="preprocess", state="succeeded", result=result))
    for number in range(20):
        x = 0.004 * (number + 1) if number else 7.0  # the first is outside the space
        trial = run.trials.add(number, 1, {"x": x, "y": 1 + number % 2}).begin_attempt()
        trial.update(state="succeeded", value=x, ended=trial.attempt.started)
    assert "importance" in stepwell.report(store=run.spec.store).read_text().lower()


def test_katib_gives_its_own_reason_for_an_algorithm_or_a_setting_that_it_lacks(cluster):
    unknown = Tasks.of(cluster.settings | {"tune.algorithm": "katib/magic"}, "other")
    assert unknown.all() == 1
    assert "denied the request" in unknown.page("finish")
    tasks = Tasks.of(cluster.settings | BAYES | {"tune.settings": {"warp": True}})
    assert tasks.without_baseline()("tune-1") == 1
    assert "unknown setting warp" in tasks.run.step("tune-1").error
    assert cluster.node.pods == {}


def test_an_algorithm_that_proposes_nothing_is_not_waited_for_for_ever(cluster):
    cluster.katib.is_down = True
    tasks = Tasks.of(cluster.settings | BAYES | {"tune.queue_timeout": "1s"}).without_baseline()
    assert tasks("tune-1") == 1
    assert "Katib has proposed no trial" in tasks.run.step("tune-1").error
