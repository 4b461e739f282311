"""The functions beside `build`, and how the loop names what goes wrong in a project's code."""

import io
from pathlib import Path

import pytest
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from loop_support import NETWORK, Project, assert_same_weights
from stepwell.spec import load_spec
from support import ROOT, pictures
from support.advice import found

IMAGES_HOOK = """
from PIL import Image

class Figure:
    def savefig(self, file, format):
        Image.new("RGB", (7, 5), "red").save(file, format)

def stepwell_pictures(network, inputs, targets, params):
    assert not network.training and len(inputs) == len(targets) == 45
    red = torch.zeros(3, 5, 7)
    red[0] = 1
    return {
        "channels first": red,
        "channels last": (red * 255).long().permute(1, 2, 0).numpy(),
        "pil": Image.new("RGB", (7, 5), "red"),
        "figure": Figure(),
        "grey": network(inputs) + torch.rand(45, 1),
    }
"""


def logged_images(attempt):
    """What TensorBoard shows: for each name, the epochs and their pictures."""
    events = EventAccumulator(str(attempt.logs / "logs/tb"), size_guidance={"tensors": 0})
    events.Reload()
    return {
        name: [
            (event.step, Image.open(io.BytesIO(event.tensor_proto.string_val[-1])))
            for event in events.Tensors(name)
        ]
        for name in events.Tags()["tensors"]
    }


def test_a_loss_of_its_own_is_what_is_learned_on_any_scale():
    hook = "stepwell_loss = lambda out, y, params: 1e6 * (out - y - params['bias']).square().mean()"
    project = Project(NETWORK + hook, epochs=8, bias=0)
    plain, biased = project.train("plain"), Project(NETWORK + hook, epochs=8, bias=3).train()
    assert min(metrics["train_loss"] for _, metrics in plain.curve) > 1e4
    assert plain.outcome.metrics["r2"] > 0.8
    assert biased.curve[-1][1]["rmse"] > project.run.manifest.transform.target.std[0]


def test_a_loss_for_classes_gets_their_indexes_and_may_diverge():
    hook = """
def build(params, data):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, data.outputs))

def stepwell_loss(outputs, targets, params):
    return nn.functional.cross_entropy(outputs, targets, label_smoothing=0.1) + params["add"]
"""
    source = pictures("pets")
    negative = Project(NETWORK + hook, source, epochs=8, add=-5, batch_size=8).train()
    assert negative.outcome.metrics["accuracy"] == 1
    assert Project(NETWORK + hook, source, add=1e300).train().outcome.cause == "diverged"


def test_an_optimizer_alone_keeps_the_loops_schedule():
    hook = """
def stepwell_optimizer(network, params, steps):
    assert steps == 15
    return torch.optim.AdamW(network.parameters(), params["lr"], weight_decay=3e-4, fused=True)
"""
    assert_same_weights(Project(NETWORK + hook).train("own"), Project().train())


@pytest.mark.parametrize(("metric", "mode"), [("r2", "min"), ("rmse", "max")])
def test_a_score_that_improves_is_no_plateau_whatever_the_schedulers_mode(metric, mode):
    hook = """
def stepwell_optimizer(network, params, steps):
    optimizer = torch.optim.AdamW(network.parameters(), params["lr"])
    return optimizer, {}
"""
    plateau = f"torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, {mode!r}, patience=0)"
    watched, constant = (
        Project(NETWORK + hook.format(scheduler), settings={"tune.metric": metric}).train(name)
        for name, scheduler in (("watched", plateau), ("constant", None))
    )
    assert_same_weights(watched, constant)


def test_functions_with_likely_names_are_no_hooks():
    others = "loss = optimizer = build_loss = build_optimizer = stepwell_help = lambda: 1 / 0"
    assert Project(NETWORK + others, epochs=1).train().statuses == [0]


def test_images_reach_tensorboard_and_change_nothing():
    attempt = Project(NETWORK + IMAGES_HOOK).train("drawing")
    assert_same_weights(attempt, Project().train())
    shown = logged_images(attempt)
    assert [(step, each.size) for step, each in shown.pop("grey")] == [
        (s, (1, 45)) for s in (1, 2, 3)
    ]
    colours = [each[0][1].convert("RGB").getcolors() for each in shown.values()]
    assert colours == [[(35, (255, 0, 0))]] * 4


def test_the_example_learns_and_draws():
    example = ROOT / "examples/hooks"
    spec = load_spec(example)
    code, source = (example / "model.py").read_text(), Path(spec.data.source)
    target = {"data.target": spec.data.target}
    attempt = Project(code, source, 5, target, **spec.train.params).train()
    assert attempt.outcome.metrics["r2"] > 0.7
    assert len(logged_images(attempt)["predicted over measured"]) == 5


def test_a_restart_hides_the_images_that_came_after_its_checkpoint():
    project = Project(NETWORK + IMAGES_HOOK)
    project.train(SIGTERM_AT=9)
    project.train()  # as if it had been killed at its very end
    assert [step for step, _ in logged_images(project.train())["pil"]] == [1, 2, 3]


SGD = "torch.optim.SGD(n.parameters())"
GROUPS = "torch.optim.SGD([dict(params=n.parameters(), x={})])"


@pytest.mark.parametrize(
    ("hook", "reason"),
    [
        ("loss = nn.MSELoss()", "should be a function"),
        ("loss = lambda out, y: 0", "should be a function of (outputs, targets, params)"),
        ("loss = lambda out, y, _: out - y", "not a tensor of shape (41, 1)"),
        ("loss = lambda out, y, _: y.mean()", "from `outputs`, with gradients"),
        ("optimizer = 'adam'", "should be a function of (network, params, steps)"),
        ("optimiser = lambda *_: 0", "Did you mean stepwell_optimizer?"),
        (f"optimizer = lambda n, *_: ({SGD}, 0.1)", "not (SGD, float)"),
        ("optimizer = lambda n, *_: torch.optim.LBFGS(n.parameters())", "needs a closure"),
        ("optimizer = lambda *_: torch.optim.SGD([torch.ones(1)])", "parameters of `network`"),
        (
            f"optimizer = lambda n, *_: ({SGD}, torch.optim.lr_scheduler.StepLR({SGD}, 1))",
            "another optimizer",
        ),
        (
            "optimizer = lambda n, *_: torch.optim.SGD([{'params': n.parameters(), 'x': {1}}])",
            "optimizer/param_groups/0/x is a set",
        ),
        ("pictures = lambda *_: None", "a dict of pictures by name, not NoneType"),
        ("pictures = lambda *_: {'a': 'a.png'}", "gave a str as 'a'"),
        ("pictures = lambda *_: {'a': torch.ones(2, 5, 5)}", "the shape (2, 5, 5)"),
    ],
)
def test_a_wrong_hook_cannot_start(hook, reason):
    cause, error, *_ = Project(f"{NETWORK}stepwell_{hook}").train().outcome
    assert cause == "cannot-start"
    assert error.startswith(f"stepwell_{hook.split()[0]} in model.py")
    assert reason in error


@pytest.mark.parametrize(
    ("wrong", "advice", "mended"),
    [
        (
            f"stepwell_optimiser = lambda n, *_: {SGD}",
            r"Did you mean (\w+)",
            rf"\1 = lambda n, *_: {SGD}",
        ),
        (
            "stepwell_loss = lambda out, y: (out - y).abs().mean()",
            r"a function of \((.*?)\)",
            r"stepwell_loss = lambda \1: (outputs - targets).abs().mean()",
        ),
        (
            "stepwell_optimizer = lambda n, *_: torch.optim.LBFGS(n.parameters())",
            "Choose another",
            f"stepwell_optimizer = lambda n, *_: {SGD}",
        ),
        (
            f"stepwell_optimizer = lambda n, *_: {GROUPS.format('{1}')}",
            "only tensors, numbers, text, lists",
            f"stepwell_optimizer = lambda n, *_: {GROUPS.format('[1]')}",
        ),
        (
            "stepwell_pictures = lambda *_: {'a': torch.ones(2, 5, 5)}",
            r"with (\d), 3 or 4 channels first",
            r"stepwell_pictures = lambda *_: {'a': torch.ones(\1, 5, 5)}",
        ),
    ],
)
def test_a_hook_that_is_mended_as_advised_trains(wrong, advice, mended):
    error = Project(NETWORK + wrong, epochs=1).train().outcome.error
    project = Project(NETWORK + found(advice, error).expand(mended), epochs=1)
    assert project.train("mended").statuses == [0]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("torch.empty(2**60, dtype=torch.uint8)", "out-of-memory"),
        ("bytearray(2**60)", "out-of-memory"),
        ("raise torch.OutOfMemoryError('no room')", "out-of-memory"),
        ("raise RuntimeError('Connection reset by peer')", "crashed"),
    ],
)
def test_a_failure_has_its_cause(fault, cause):
    attempt = Project(f"import torch\ndef build(*_): {fault}").train()
    assert (attempt.statuses, attempt.outcome.cause) == ([1], cause)
