import pytest
import torch

from loop_support import DEVICES, Project, assert_same_weights, resumed_and_uninterrupted
from stepwell.spec.builtins import BUILTINS, PRETRAINED, AugmentedParams, Problem
from stepwell.training.networks.transforms import Augmentation
from support import pictures

ALL = {"shift": 0.2, "jitter": 0.3, "mirror": True}


def copies(count=64, device="cpu"):
    torch.manual_seed(0)
    return torch.randint(256, (1, 3, 20, 20), device=device).float().repeat(count, 1, 1, 1)


def augmentation(**settings):
    return Augmentation(AugmentedParams(**settings))


@pytest.mark.parametrize("device", DEVICES)
def test_each_image_has_its_own_draw_and_the_batch_is_left_alone(device):
    x = copies(device=device)
    changed = augmentation(**ALL)(x)
    assert len(changed.cpu().unique(dim=0)) == len(x)
    assert 0 <= changed.min() <= changed.max() <= 255
    assert torch.equal(x, copies(device=device))


def test_nothing_changes_in_prediction_or_when_it_is_off():
    assert torch.equal(augmentation(**ALL).eval()(copies()), copies())
    assert torch.equal(augmentation()(copies()), copies())


def test_about_half_are_mirrored():
    x = copies(400)
    changed = augmentation(mirror=True)(x)
    same, mirrored = ((changed == each).flatten(1).all(1) for each in (x, x.flip(3)))
    assert (same ^ mirrored).all()
    assert 160 < mirrored.sum() < 240


def test_a_shift_reaches_its_share_of_the_side():
    torch.manual_seed(0)
    places = torch.arange(101.0).expand(500, 1, 101, 101)
    for x in (places, places.mT):
        middles = augmentation(shift=0.1)(x)[:, 0, 50, 50]
        assert (middles.min(), middles.max()) == (40, 60)


@pytest.mark.parametrize("builtin", [BUILTINS["cnn"], PRETRAINED])
def test_defaults_never_mirror_and_leave_the_images_of_a_regression_alone(builtin):
    def defaults(rows, task):
        return [builtin.baseline({}, Problem(rows, task, 0))[name] for name in ALL]

    assert defaults(300, "classification") == [0.12, 0.2, False]
    assert defaults(300, "regression") == defaults(10**6, "classification") == [0, 0, False]
    assert all(0 in builtin.space[name] for name in ALL)


def test_only_for_classes_of_a_few_photos_the_cnn_forgets_where_things_are():
    problems = [(300, "classification", 64), (300, "classification", 28), (300, "regression", 64)]
    problems.append((5000, "classification", 64))
    cells = [BUILTINS["cnn"].baseline({}, Problem(*each))["cells"] for each in problems]
    assert cells == [1, 8, 8, 8]


def test_a_resumed_training_draws_the_same_changes():
    project = Project(None, pictures("photos"), batch_size=16, width=4, **ALL)
    resumed, whole = resumed_and_uninterrupted(project)
    assert resumed.curve == whole.curve[1:]
    assert_same_weights(resumed, whole)
