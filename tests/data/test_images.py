import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from stepwell import DataWarning, InputError
from stepwell.data import classes
from stepwell.data.images import decoding
from stepwell.data.images import files as image_files
from stepwell.data.images.inputs import image_batches
from stepwell.data.images.pixels import list_images, read_pixels
from stepwell.storage.records.transform import ImageInputs
from support import Prepared, pictures


def image_paths(folder):
    return [folder / name for name in list_images(folder).names]


def splits_by_path(folder):
    paths = image_paths(folder)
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


def test_split_folders_are_recognised_by_a_word_and_others_are_questioned():
    pictures("photos/seg_train")
    pictures("photos/seg_test", each=5, seed=1)
    assert Prepared("photos").target.labels == ["blue", "red"]
    Path("photos/seg_train").rename("photos/2023")
    assert "each holds the folders 'blue', 'red'" in Prepared("photos").message("nested-classes")


def test_an_unlabelled_test_folder_is_left_out_and_a_misspelt_class_refused():
    pictures("photos/train")
    pictures("photos/test", each=5, colours=["green"]).joinpath("green").rename("photos/test/x")
    prepared = Prepared("photos")
    assert (prepared.target.labels, len(prepared.split_of_row)) == (["blue", "red"], 60)
    assert "The test folder is left out" in prepared.message("split-ignored")
    Path("photos/test/x").rename("photos/test/Red")
    with pytest.raises(InputError, match="'red' and 'Red' differ by case"):
        Prepared("photos")


@pytest.mark.parametrize("kind", ["uint16", "int32", "float32"])
def test_deep_greys_are_stretched_over_the_range_seen_in_training(kind):
    for path in image_paths(pictures("photos")):
        values = np.asarray(Image.open(path))[..., 0].astype(kind) * 4
        Image.fromarray(values).save(path.with_suffix(".tiff"))
        path.unlink()
    x = Prepared("photos").array("train", "x")
    assert (x.shape[1], x.min(), x.max()) == (1, 0, 255)
    assert len(np.unique(x)) > 150


def test_a_class_may_be_called_train():
    folder = pictures("photos", colours=["red", "green", "blue"])
    (folder / "red").rename("photos/train")
    (folder / "green").rename("photos/test_tube")
    assert Prepared("photos").target.labels == ["blue", "test_tube", "train"]


def test_new_images_move_no_old_one_and_copies_stay_together():
    folder = pictures("photos")
    before = splits_by_path(folder)
    for path in before:
        shutil.copy(path, path.with_name(f"copy-{path.name}"))
    after = splits_by_path(folder)
    for path, split in before.items():
        assert after[path] == after[path.with_name(f"copy-{path.name}")] == split


def test_junk_is_counted_and_never_a_class():
    folder = pictures("photos")
    for hidden in (".ipynb_checkpoints", "__MACOSX"):
        shutil.copytree(folder / "red", folder / hidden)
    for name in ("red/Thumbs.db", "red/._0.png", "loose.png"):
        (folder / name).touch()
    (folder / "red/loop").symlink_to(folder)
    prepared = Prepared(folder)
    assert prepared.target.labels == ["blue", "red"]
    assert "Left out 6 items" in prepared.message("files-ignored")
    assert prepared.manifest.counts == {"files-ignored": 6}


def test_images_in_other_formats_are_no_junk():
    folder = pictures("photos")
    assert Prepared(folder).manifest.counts == {}
    for name in ("red/0.CR2", "red/IMG_1.HEIC"):  # the first has a readable twin
        (folder / name).touch()
    prepared = Prepared(folder)
    assert prepared.manifest.counts == {"unsupported-images": 1, "files-ignored": 1}
    assert "'red/IMG_1.HEIC'. Convert them" in prepared.message("unsupported-images")
    for path in (folder / "blue").iterdir():
        path.rename(path.with_suffix(".avif"))
    with pytest.raises(InputError, match="31 pictures in a format that Stepwell does not read"):
        Prepared(folder)


@pytest.mark.parametrize("pillows_limit", [Image.MAX_IMAGE_PIXELS, None])
def test_too_many_pixels_are_refused_from_the_header(pillows_limit, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_limit)
    path = pictures("photos") / "red/0.png"
    raw = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 10_000) + raw[24:29]
    path.write_bytes(raw[:12] + header + struct.pack(">I", zlib.crc32(header)) + raw[33:])
    with pytest.raises(InputError, match=r"0\.png has over 178,956,970 pixels"):
        Prepared("photos")
    with pytest.raises(InputError, match="which is the limit"):
        read_pixels(path, ImageInputs(size=8, mean=[0], std=[1]))


def test_too_many_classes_are_refused_before_an_image_is_read(monkeypatch):
    monkeypatch.setattr(classes, "MAX_CLASSES", 2)
    monkeypatch.setattr(decoding, "map_files", None)
    with pytest.raises(InputError, match="3 classes"):
        Prepared(pictures("photos", each=2, colours=["red", "green", "blue"]))


def test_worker_processes_give_the_same_shards(monkeypatch):
    on_threads = Prepared(pictures("photos"))
    monkeypatch.setattr(decoding, "MIN_FILES_FOR_PROCESSES", 1)
    on_threads.assert_equals(Prepared("photos", image_size=16))


def test_images_outside_the_header_sample_still_decide_the_channels(monkeypatch):
    monkeypatch.setattr(image_files, "_HEADER_SAMPLES", 1)
    folder = pictures("photos")
    Image.open(folder / "blue/0.png").convert("L").resize((5, 5)).save(folder / "blue/0.png")
    prepared = Prepared(folder)
    paths = image_paths(folder)
    expected = [read_pixels(paths[row], prepared.inputs) for row in prepared.array("train", "row")]
    assert expected[0].shape == (3, 16, 16)
    np.testing.assert_array_equal(prepared.array("train", "x"), expected)


def test_further_frames_and_copies_across_splits_are_counted():
    first, second = (Image.new("RGB", (9, 9), colour) for colour in ("red", "pink"))
    first.save(pictures("photos/train") / "red/film.gif", save_all=True, append_images=[second])
    pictures("photos/val", each=5, seed=1)
    pictures("photos/test", each=5, colours=["red"])
    counts = {"frames-ignored": 1, "duplicates": 5, "repeated-images": 5}
    assert Prepared("photos").manifest.counts == counts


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


def test_grey_images_get_one_channel():
    for path in image_paths(pictures("photos")):
        Image.open(path).convert("L").save(path)
    assert Prepared("photos", image_size=8).array("train", "x").shape[1:] == (1, 8, 8)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
def test_shards_hold_a_turned_photo_as_prediction_sees_it(suffix):
    folder, exif = pictures("photos"), Image.Exif()
    flatten_row_vectors = Image.linear_gradient("L").resize((16, 16)).convert("RGB")
    exif[0x0112] = 6
    flatten_row_vectors.rotate(90).save(
        path := folder / f"blue/-.{suffix}", exif=exif, lossless=True
    )
    prepared = Prepared(folder)
    stored = prepared.array(prepared.split_of_row[0], "x")[0]
    np.testing.assert_array_equal(stored, read_pixels(path, prepared.inputs))
    np.testing.assert_allclose(stored.transpose(1, 2, 0).astype(int), flatten_row_vectors, atol=4)


def test_a_photo_is_turned_upright():
    flatten_row_vectors = Image.linear_gradient("L").resize((8, 8))
    grey, exif = ImageInputs(size=8, mean=[0], std=[1]), Image.Exif()
    exif[0x0112] = 6
    flatten_row_vectors.rotate(90).save("turned.png", exif=exif)
    np.testing.assert_array_equal(read_pixels(Path("turned.png"), grey)[0], flatten_row_vectors)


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
    inputs = ImageInputs(size=4, mean=[0] * 3, std=[1] * 3)
    assert read_pixels(Path("image.tiff"), inputs)[:, 0, 0].tolist() == colour


@pytest.mark.parametrize(
    ("other", "counts"),
    [("train_masks", {"folders-merged": 120}), ("extra", {"folders-ignored": 60})],
)
def test_a_folder_beside_the_splits_is_named(other, counts):
    for seed, name in enumerate(["train", "val", "test", other]):
        pictures(f"photos/{name}", seed=seed)
    found = Prepared("photos")
    assert found.manifest.counts == counts
    assert repr(other) in found.message(*counts)


def test_classes_that_may_be_a_level_too_high_get_a_warning():
    for colour, name in zip(("red", "blue"), ("train", "test"), strict=True):
        (pictures("flat", colours=[colour]) / colour).rename(f"flat/{name}")
    pictures("flat", colours=["green"])
    assert "'test', 'train'. If those are splits" in Prepared("flat").message("splits-as-classes")
    pictures("project/images")
    pictures("project", colours=["green"])
    assert Prepared("project").manifest.counts == {"folders-merged": 60}


def test_prediction_leaves_out_of_a_folder_what_training_did():
    paths = image_paths(pictures("photos"))
    paths[0].write_bytes(b"")
    inputs = Prepared("photos").inputs
    with pytest.warns(DataWarning, match="1 image that cannot be read: 'blue/0.png'"):
        batches = list(image_batches("photos", inputs, 7))
    assert [Path(p).resolve() for b in batches for p in b.names["path"]] == paths[1:]
    for path in paths[:4]:
        path.write_bytes(b"")
    for given in ("photos", paths[:1]):
        with pytest.raises(InputError, match="cannot be read as an image"):
            list(image_batches(given, inputs, 7))


def test_a_name_that_is_not_utf_8_is_predicted_under_an_escaped_one():
    inputs = Prepared(pictures("photos")).inputs
    Path("new").mkdir()
    Path("photos/red/0.png").rename(path := Path("new/caf\udce9.png"))
    for given in ("new", path, shutil.make_archive("new", "tar", "new")):
        [batch] = image_batches(given, inputs, 7)
        assert batch.names["path"][0].endswith("/caf\\xe9.png")
