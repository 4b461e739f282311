import pytest

from support import from_benchmarks, real_data


@pytest.fixture
def benchmark(monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr(from_benchmarks("search_problems"), "_RANDOM_POINTS", 500)
    return from_benchmarks("search")


def test_only_whole_trainings_that_the_budget_pays_for_count(benchmark):
    class Table(benchmark.Problem):
        epochs, scale = 4, (0, 10)

        def curve(self, params):
            return [params["loss"]] * 4

        def sample(self):
            raise NotImplementedError

    class Scripted:
        losses = iter([9, 0, 0, 7, 5, 1])

        def ask(self):
            return {"loss": next(self.losses, 1)}

        def should_stop(self, training):
            return training.reported == [0, 0]

        def tell(self, training):
            pass

    assert benchmark.simulate(Scripted(), Table(), 5, noise=0, seed=0) == [0.9, 0.9, 0.7, 0.5, 0.1]


@pytest.mark.parametrize(
    ("suite", "method"), [("lcbench", "auto, predicted"), ("xgboost", "auto"), ("xgboost", "TPE")]
)
def test_a_short_search_of_a_surrogate_beats_its_median(benchmark, suite, method):
    problem = benchmark.SUITES[suite].problem(real_data("yahpo").parent, task=2)
    regrets = benchmark.simulate(benchmark.METHODS[method](problem, 0), problem, 12, 0, 0)
    assert regrets == sorted(regrets, reverse=True)
    assert regrets[-1] < min(regrets[0], 1)
