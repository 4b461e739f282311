"""A table of image paths with labels."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stepwell
from stepwell import InputError
from stepwell.data.checks import check_data
from stepwell.data.images.inputs import image_batches
from stepwell.engines.kubeflow.staging import for_cluster
from stepwell.spec import load_spec
from support import Prepared, pictures, save


@pytest.fixture
def table():
    """Of the pictures in data/photos, in the order in which a folder's are taken."""
    folder = pictures("data/photos")
    paths = sorted(path.relative_to(folder) for path in folder.rglob("*.png"))
    return pd.DataFrame({"file": map(str, paths), "label": [path.parts[0] for path in paths]})


def prepared(table, target="label", **settings):
    return Prepared(save(table, "data/labels.csv"), target, **{"images": "file"} | settings)


def loaded(table, name="data/labels.csv", **data):
    keys = {"source": save(table, name), "target": "label"} | data
    return load_spec({"data": keys}, check_data=check_data)


@pytest.mark.parametrize(
    "written",
    [
        "photos/{}.png",
        "./photos/{}.png",
        "{}.png",
        "{}",
        "photos\\{}.png",
        "../data/photos/{}.png",
        "C:\\Users\\ann\\photos\\{}.png",
        "/content/drive/photos/{}.png",
    ],
)
def test_paths_as_people_write_them_give_the_shards_of_the_folder(table, written, clean_photos):
    table["file"] = [written.format(name.removesuffix(".png")) for name in table.file]
    if "\\" in written:
        table["file"] = table.file.str.replace("/", "\\")
    spec = loaded(table)
    assert (spec.data.images, spec.model) == ("file", "cnn")
    prepared(table).assert_equals(clean_photos)


def test_a_table_with_other_inputs_stays_a_table_and_names_the_setting(table):
    table["width"] = np.arange(60) % 7
    assert loaded(table).model == "tabular"
    assert "set data.images to 'file'" in prepared(table, images=None).message("pictures-unused")
    with_pictures = prepared(table)
    assert "not the columns 'width'" in with_pictures.message("columns-unused")
    assert with_pictures.manifest.counts["columns-unused"] == 1


def test_check_sees_what_a_run_would(table):
    spec, data, _ = stepwell.check(save(table, "data/labels.csv"), target="label")
    assert (spec["message"], data["result"]) == ("labels: cnn, 20 trials.", "ok")
    shutil.rmtree("data/photos")
    _, data, _ = stepwell.check("data/labels.csv", target="label")
    assert (data["result"], "data.image_folder" in data["message"]) == ("failed", True)


def test_a_folder_is_chosen_by_the_tables_name_or_must_be_named(table):
    shutil.move("data/photos", "data/train")
    pictures("data/test", seed=1)
    by_name = Prepared(save(table, "data/train.csv"), "label", images="file")
    by_name.assert_equals(Prepared("data/train"))
    with pytest.raises(InputError, match=r"several folders: 'test', 'train'.*data.image_folder"):
        loaded(table)
    prepared(table, image_folder="test").assert_equals(Prepared("data/test"))


def test_missing_files_and_labels_are_counted_up_to_a_limit(table):
    table.loc[0, "file"], table.loc[1, "file"], table.loc[2, "label"] = "blue/gone.png", None, None
    found = prepared(table)
    assert "(2 missing): 'blue/gone.png'" in found.message("unreadable-images")
    assert found.manifest.counts == {"unreadable-images": 2, "rows-without-target": 1}
    assert sorted(found.split_of_row) == list(range(3, 60))
    shutil.rmtree("data/photos/red")
    with pytest.raises(InputError, match=r"32 of the 59 images .* \(32 missing\)"):
        prepared(table)


def test_a_changed_image_rebuilds_the_shards(table):
    assert [prepared(table).reused, prepared(table).reused] == [False, True]
    shutil.copy("data/photos/red/1.png", "data/photos/red/0.png")
    again = prepared(table)
    assert (again.reused, again.manifest.counts["repeated-images"]) == (False, 1)


def test_values_weights_and_times_are_as_for_tables(table):
    day = np.arange(60)
    table = table.assign(age=day * 1.5, size=100.5 - day, day=day, trust=day % 2 + 1)
    found = prepared(table, ["age", "size"], weight="trust", split={"time": "day"})
    rows = found.array("test", "row")
    assert rows.tolist() == list(range(51, 60))
    np.testing.assert_allclose(found.array("test", "y"), table.loc[rows, ["age", "size"]])
    np.testing.assert_allclose(found.array("test", "weight"), table.trust[rows])
    assert found.target.mean[0] == pytest.approx(table.age[:42].mean())


def test_groups_and_marked_splits_are_kept(table):
    table["patient"] = np.arange(60) % 20
    splits = prepared(table, split={"group": "patient"}).split_of_row
    assert all(splits[row] == splits[row % 20] for row in splits)
    table["part"] = ["train", "train", "validation", "test"] * 15
    assert prepared(table, split={"column": "part"}).split_of_row == table.part.to_dict()


def test_many_numbered_labels_are_classes_and_ages_are_not(table):
    table = table.assign(label=np.arange(60) % 25 + 1, age=np.arange(60) % 25 + 18)
    assert prepared(table).target.labels == list(range(1, 26))
    assert prepared(table, "age").target.task == "regression"


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ({"images": "fiel"}, "data.images: labels.csv has no column 'fiel'. Did you mean 'file'"),
        ({"images": "label"}, "cannot name 'label', which is the target"),
        ({"images": "file", "target": None}, "data.target: name the column"),
        ({"inputs": "file"}, "data.inputs: names an array"),
    ],
)
def test_a_mistake_names_its_setting(table, data, reason):
    with pytest.raises(InputError, match=reason):
        loaded(table, **data)


def test_an_archive_may_hold_the_table_with_its_images(table, clean_photos):
    save(table, "data/train.csv")
    save(table.head(), "data/sample_submission.csv")
    archive = Path(shutil.make_archive("kaggle", "zip", ".", "data")).resolve()
    spec = load_spec({"data": {"source": archive, "target": "label"}}, check_data=check_data)
    assert (spec.data.format, spec.model) == ("images", "cnn")
    Prepared(archive, "label", format="images").assert_equals(clean_photos)


def test_a_lost_file_does_not_turn_the_choice_to_its_namesakes(table):
    shutil.move("data/photos", "data/train")
    pictures("data/test", seed=1)
    Path("data/train", table.file[0]).unlink()
    found = Prepared(save(table, "data/train.csv"), "label", images="file")
    found.assert_equals(Prepared("data/train"))
    with pytest.raises(InputError, match="several folders"):
        loaded(table)


@pytest.mark.parametrize(("name", "start"), [("test.csv", ""), ("new.csv", "test/")])
def test_one_splits_images_never_stand_in_for_anothers(table, name, start):
    shutil.move("data/photos", "data/train")
    assert loaded(table, "data/val.csv").data.images == "file"
    with pytest.raises(InputError, match="only in a folder of another split: 'train'"):
        loaded(table.assign(file=start + table.file), f"data/{name}")


def test_a_folder_named_like_the_table_is_not_preferred(table):
    pictures("data/labels", seed=1)
    with pytest.raises(InputError, match="several folders: 'labels', 'photos'"):
        loaded(table)


def test_a_suffix_may_be_in_capitals(table, clean_photos):
    shouting = table.assign(file=table.file.str.replace(".png", ".PNG"))
    prepared(shouting).assert_equals(clean_photos)


@pytest.mark.parametrize("header", [[], ["name"]])
def test_a_list_of_paths_without_suffixes_is_predicted_whole(header, table):
    inputs = prepared(table).inputs
    names = [f"data/photos/{name.removesuffix('.png')}" for name in table.file[:5]]
    Path("list.txt").write_text("\n".join([*header, *names]))
    [expected] = image_batches([f"{name}.png" for name in names], inputs, 9)
    for source in ("list.txt", names):
        [found] = image_batches(source, inputs, 9)
        np.testing.assert_array_equal(found.x, expected.x)


def test_a_zipped_table_goes_to_a_cluster_with_its_pictures(table, bucket):
    table.to_csv("data/labels.zip", index=False)
    data = {"source": "data/labels.zip", "target": "label", "images": "file"}
    cluster = {"namespace": "team", "image": "stepwell"}
    staged = for_cluster(load_spec({"data": data, "store": bucket, "kubeflow": cluster})).data
    Prepared(**staged.model_dump(exclude_defaults=True)).assert_equals(prepared(table))
