import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from stepwell import InputError
from stepwell.data.images import list_images, read_pixels
from support import Prepared, pictures


def splits_by_path(folder):
    paths = list_images(folder).images
    return {paths[row]: split for row, split in Prepared(folder).split_of_row.items()}


def test_class_folders_become_pixels_and_training_statistics():
    prepared = Prepared(pictures("photos"))
    x, y = prepared.array("train", "x"), prepared.array("train", "y")
    assert prepared.target.labels == ["blue", "red"]
    assert (x.dtype, x.shape[1:]) == (np.uint8, (3, 16, 16))
    assert (x.mean(axis=(2, 3)).argmax(axis=1) == np.where(y == 0, 2, 0)).all()
    np.testing.assert_allclose(prepared.inputs.mean, x.mean(axis=(0, 2, 3)) / 255)
    np.testing.assert_allclose(prepared.inputs.std, x.std(axis=(0, 2, 3)) / 255)


def test_train_and_val_folders_are_splits_and_test_comes_from_train():
    pictures("photos/train")
    pictures("photos/Val", each=5, seed=1)
    found = splits_by_path(Path("photos").resolve())
    pairs = {(path.parent.parent.name, split) for path, split in found.items()}
    assert pairs == {("train", "train"), ("train", "test"), ("Val", "validation")}


def test_a_class_may_be_called_train():
    pictures("photos").joinpath("red").rename("photos/train")
    assert Prepared("photos").target.labels == ["blue", "train"]


def test_new_pictures_move_no_old_one_and_copies_stay_together():
    folder = pictures("photos")
    before = splits_by_path(folder)
    for path in before:
        shutil.copy(path, path.with_name(f"copy-{path.name}"))
    after = splits_by_path(folder)
    for path, split in before.items():
        assert after[path] == after[path.with_name(f"copy-{path.name}")] == split


def test_litter_is_counted_and_never_a_class():
    folder = pictures("photos")
    for hidden in (".ipynb_checkpoints", "__MACOSX"):
        shutil.copytree(folder / "red", folder / hidden)
    for name in ("red/Thumbs.db", "red/._0.png", "loose.png"):
        (folder / name).touch()
    (folder / "red/loop").symlink_to(folder)
    prepared = Prepared(folder)
    assert prepared.target.labels == ["blue", "red"]
    assert "Left out 6 items" in prepared.message("files-ignored")


def test_damaged_files_are_named_and_skipped_up_to_a_limit():
    folder = pictures("photos")
    (folder / "red/0.png").write_bytes((folder / "red/0.png").read_bytes()[:200])
    (folder / "red/1.png").write_bytes(b"")
    prepared = Prepared(folder)
    assert "'red/0.png', 'red/1.png'" in prepared.message("unreadable-images")
    assert len(prepared.split_of_row) == 58
    for number in range(2, 6):
        (folder / f"red/{number}.png").write_text("not a picture")
    with pytest.raises(InputError, match="6 of the 60 images"):
        Prepared(folder)


@pytest.mark.parametrize(("inside", "reason"), [(".", "only one class"), ("red", "class folders")])
def test_a_folder_without_two_classes_is_refused(inside, reason):
    with pytest.raises(InputError, match=reason):
        Prepared(pictures("photos", colours=["red"]) / inside)


def test_grey_pictures_get_one_channel():
    for path in list_images(pictures("photos")).images:
        Image.open(path).convert("L").save(path)
    assert Prepared("photos", image_size=8).array("train", "x").shape[1:] == (1, 8, 8)


def test_a_photo_is_turned_upright():
    upright = Image.linear_gradient("L").resize((8, 8))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90).save("turned.png", exif=exif)
    np.testing.assert_array_equal(read_pixels(Path("turned.png"), 8, 1)[0], upright)


@pytest.mark.parametrize(
    ("image", "colour"),
    [
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), [255, 255, 255]),
        (Image.new("I;16", (4, 4), 32896), [128, 128, 128]),
        (Image.new("RGB", (4, 4), "red").convert("P"), [255, 0, 0]),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), [0, 255, 255]),
    ],
    ids=["transparent", "16 bits", "palette", "CMYK"],
)
def test_every_mode_keeps_its_colour(image, colour):
    image.save("image.tiff")
    assert read_pixels(Path("image.tiff"), 4, 3)[:, 0, 0].tolist() == colour
