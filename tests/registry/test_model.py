"""Predicting with a registered model, from every form of input."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import stepwell
from stepwell import DataWarning, InputError
from stepwell.reporting.spreadsheets import write_csv
from support import TINY, cli, houses, pictures, save

LABELS = np.array(["=cheap()", "dear, very"], dtype=object)
QUICK = TINY | {"train.epochs": 10, "train.params": {"width": 8, "lr": 0.02}}
ROWS = houses(40, seed=5).drop(columns="price")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Models alone: their runs, shards and data are deleted, and the store is moved."""
    folder = tmp_path_factory.mktemp("made")
    table = houses().assign(price=lambda frame: LABELS[(frame.area > 115).astype(int)])
    options = {"trials": 0, "set": QUICK, "store": folder / "store", "quiet": True}
    stepwell.run(save(table, folder / "houses.csv"), target="price", **options)
    stepwell.run(pictures(folder / "photos"), **options)
    moved = tmp_path_factory.mktemp("moved")
    shutil.move(folder / "store/models", moved)
    shutil.rmtree(folder)
    return moved


@pytest.fixture
def model(store):
    return stepwell.load("houses", store=store)


def test_predictions_are_the_original_labels(model):
    assert model.classes == list(LABELS)
    assert np.mean(model.predict(ROWS) == LABELS[(ROWS.area > 115).astype(int)]) > 0.85
    np.testing.assert_allclose(model.predict_proba(ROWS).sum(axis=1), 1)


@pytest.mark.parametrize(
    "form",
    [
        lambda: save(ROWS),
        lambda: str(save(ROWS, sep=";", decimal=",")),
        lambda: save(ROWS, "rows.parquet"),
        lambda: ROWS.iloc[:, ::-1].drop(columns="house_id").assign(other=1, price=None),
        lambda: ROWS.astype({"sold": "datetime64[s]", "town": "category", "age": "Int64"}),
        lambda: ROWS.astype(object).fillna(""),
        lambda: ROWS.to_dict("records"),
        lambda: ROWS.to_dict("list"),
    ],
)
def test_every_form_of_the_same_rows_gives_the_same_result(model, form):
    np.testing.assert_allclose(model.predict_proba(form()), model.predict_proba(ROWS), atol=1e-6)


def test_a_row_alone_gives_what_it_gives_among_others(model):
    together = model.predict_proba(ROWS)
    for row in (ROWS.iloc[3], ROWS.iloc[3].to_dict()):
        np.testing.assert_allclose(model.predict_proba(row), together[3:4], atol=1e-6)
    assert len(model.predict(ROWS[:0])) == len(model.predict([])) == 0


def test_new_blanks_words_and_categories_are_scored_with_a_warning(model):
    odd = ROWS[:3].assign(
        area=[None, "large", 1e300], town=["Oslo", None, None], sold=None, age=None
    )
    with pytest.warns(DataWarning) as caught:
        assert np.isfinite(model.predict_proba(odd)).all()
    assert [str(each.message).split(": ")[-1] for each in caught] == [
        "3 in 'sold', 2 in 'town', 1 in 'area'.",  # but not 'age', which had blanks in training
        "1 in 'area'.",
        "1 in 'town'.",
    ]


def test_predict_keeps_a_frames_index_and_ids(store):
    rows = ROWS.iloc[::-2]
    table = stepwell.predict("houses@1", rows, "out.csv", store=store)
    assert table.house_id.equals(rows.house_id)
    assert list(table)[1:] == ["prediction", "probability_=cheap()", "probability_dear, very"]
    assert len(pd.read_csv("out.csv")) == len(rows)


def test_the_command_writes_to_stdout_and_keeps_a_formula_as_text(store, model):
    result = cli("predict", "houses", save(ROWS), "--store", store)
    written = pd.read_csv(io.StringIO(result.stdout))
    assert written.house_id.tolist() == ROWS.house_id.tolist()
    assert written.prediction.tolist() == [p.replace("=", "'=") for p in model.predict(ROWS)]


def test_labels_that_only_look_like_formulas_are_written_as_they_are():
    file = io.StringIO()
    write_csv([pd.DataFrame({"p": ["-1", "+ve", "<=50K", "@x", "-cmd|a", -2.5]})], file)
    assert file.getvalue().split() == ["p", "-1", "+ve", "<=50K", "'@x", "'-cmd|a", "-2.5"]


def test_a_missing_column_is_named_and_the_old_output_stays(store):
    Path("out.csv").write_text("old")
    table = save(ROWS.rename(columns={"area": "areas"}))
    result = cli("predict", "houses", table, "-o", "out.csv", "--store", store)
    assert result.returncode == 2
    assert "needs: 'area'. Is 'areas' one of them?" in result.stderr
    assert Path("out.csv").read_text() == "old"


@pytest.mark.parametrize(
    ("output", "reason"),
    [("table.csv", "would replace the input"), (".", "is a folder"), ("o.parquet", "as CSV")],
)
def test_an_unfit_output_is_refused(store, output, reason):
    with pytest.raises(InputError, match=reason):
        stepwell.predict("houses", save(ROWS), output, store=store)


def test_images_are_taken_as_folders_files_objects_and_arrays(store):
    folder = pictures("new", each=3, size=(50, 70), seed=9)
    table = stepwell.predict("photos", folder, store=store)
    assert table.prediction.tolist() == ["blue"] * 3 + ["red"] * 3
    model, opened = stepwell.load("photos", store=store), [Image.open(p) for p in table.path]
    expected = table[["probability_blue", "probability_red"]].to_numpy()
    for form in (table.path, opened, np.stack(opened)):
        np.testing.assert_allclose(model.predict_proba(form), expected, atol=1e-6)
    assert model.predict(table.path[5]).tolist() == ["red"]


def test_images_are_taken_in_archives_tables_and_files_of_arrays(store):
    folder = pictures("new/test", each=3, size=(16, 16), seed=9)
    model = stepwell.load("photos", store=store)
    paths = sorted(folder.rglob("*.png"))
    expected, stack = model.predict_proba(folder), np.stack([Image.open(path) for path in paths])
    names = [f"{path.parent.name}\\{path.stem}" for path in paths]
    table = save(pd.DataFrame({"note": "new", "image_id": names}), "new/test.csv")
    archive = shutil.make_archive("new", "zip", "new")
    np.savez("new.npz", x_train=stack[:4], y_train=range(4), x_test=stack[4:])
    frame, first = pd.DataFrame({"file": paths}), stack.transpose(0, 3, 1, 2)
    for form in (table, frame, archive, "new.npz", first, list(first)):
        np.testing.assert_allclose(model.predict_proba(form), expected, atol=1e-6)
    Path("list.txt").write_text("\n".join(map(str, paths)))
    np.testing.assert_allclose(model.predict_proba("list.txt"), expected, atol=1e-6)
    named = [stepwell.predict("photos", each, store=store) for each in (table, archive, "new.npz")]
    assert named[0].image_id.tolist() == names
    assert named[1].path[0] == f"{archive}/test/blue/0.png"
    assert named[2].loc[5, ["array", "row"]].tolist() == ["x_test", 1]
    with pytest.raises(InputError, match="should be uint8"):
        model.predict(stack / 255)
    (folder / "red/7.heic").touch()
    with pytest.warns(DataWarning, match="Left out 1 picture in a format"):
        model.predict(folder)


def test_a_model_of_a_matrix_takes_matrices_and_their_files():
    x = np.random.default_rng(0).normal(size=(200, 3))
    np.savez("matrix.npz", X=x, y=np.where(x[:, 1] > 0, b"up", b"down"))
    stepwell.run("matrix.npz", trials=0, set=QUICK, quiet=True)
    model, new = stepwell.load("matrix"), np.array([[0, 2, 0], [0, -2, 0]])
    np.save("new.npy", new)
    np.savez("new.npz", other=np.ones((2, 5)), mine=new)
    for form in (new, "new.npy", "new.npz", pd.DataFrame(new, columns=["x0", "x1", "x2"])):
        assert model.predict(form).tolist() == ["up", "down"]
    assert model.predict(new[1]).tolist() == ["down"]
    with pytest.raises(InputError, match="rows of 3 values"):
        model.predict(new.T)


def test_the_wrong_kind_of_input_is_refused(store, model):
    photos = stepwell.load("photos", store=store)
    with pytest.raises(InputError, match="cannot be read as an image"):
        photos.predict(save(ROWS))
    with pytest.raises(InputError, match="takes images"):
        photos.predict(ROWS)
    with pytest.raises(InputError, match="rows with named columns"):
        model.predict(ROWS.to_numpy())
    with pytest.raises(InputError, match="do not form a table"):
        model.predict({"area": [1, 2], "town": ["Oslo"]})
    with pytest.raises(InputError, match="a folder with no table"):
        model.predict(pictures("pets", each=1))
