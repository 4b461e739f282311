"""The advice about images: in folders, in a table of paths, in archives, and to predict from."""

import subprocess
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from stepwell.data.images.inputs import image_batches
from stepwell.storage import open_store
from support import Prepared
from support.data_advice import Case, clean_data, follow, limit, move, predict, unpack, way, write

RNG = np.random.default_rng(1)


def photos(each=12, classes=("cat", "dog")):
    names = sorted(f"{label}/{number:02}.png" for label in classes for number in range(each))
    return {name: RNG.integers(0, 256, (4, 4, 3), np.uint8) for name in names}


PHOTOS, OTHERS = photos(), photos()
CLEAN = {"photos": PHOTOS}
CLASSES = ["cat", "dog"]
TABLE = pd.DataFrame({"file": list(PHOTOS), "label": [name[:3] for name in PHOTOS]})
WIDER = TABLE.assign(size=RNG.random(24))
LABELS = {"labels.csv": TABLE}
FLAT = {name.replace("/", "-"): pixels for name, pixels in PHOTOS.items()}
FLAT_TABLE = TABLE.assign(file=list(FLAT))
HEIC = {name.replace(".png", ".heic"): b"heic" for name in PHOTOS}
DAMAGED = {f"photos/cat/0{number}.png": b"" for number in range(3)}
THIRDS = ["data.split.validation=0.3", "data.split.test=0.3"]  # so that few images fill each split
TARGET, NO_TARGET = "data.target=label", "data.target=null"
CONVERT = "in a format that Stepwell does not read.* Convert them to JPEG or PNG"
NAME_FOLDER = "Set data.image_folder to the path from the table to their folder, unpacked, or put"
BY_TABLE = way("data.source=labels.csv", TARGET)


def below(folder, table=TABLE):
    return table.assign(file=folder + "/" + table.file)


FOLDERS = [
    Case(
        [CLEAN, TARGET],
        "no table in it.* to train on images in class folders, drop the target",
        way(NO_TARGET),
    ),
    Case(
        [CLEAN, LABELS, TARGET, "data.format=images"],
        r"is a folder. Name a table's file, or drop data.target\.",
        BY_TABLE,
        way(NO_TARGET),
    ),
    Case(
        [CLEAN, LABELS, TARGET, "data.images=file"],
        "is a folder. Name a table's file, or drop data.target and data.images",
        BY_TABLE,
        way(NO_TARGET, "data.images=null"),
    ),
    Case(
        [LABELS, CLEAN, "data.format=images"],
        "is a file. Name the folder that holds the class folders or, .* its labels in data.target",
        way("data.source=photos"),
        way(TARGET),
    ),
    Case(
        [{"photos": FLAT, "labels.csv": FLAT_TABLE}],
        "no images in class folders such as cats/1.jpg. For a table.* name its file and --target",
        way(CLEAN),
        BY_TABLE,
    ),
    Case(
        [
            CLEAN,
            {"photos/dog": None, "pets": PHOTOS, "labels.csv": below("pets")},
        ],
        "only one class.* Name the folder that holds a folder for each class or, .* and --target",
        way("data.source=pets"),
        BY_TABLE,
    ),
    Case([{"photos": photos(1)}], "too few different images.* Add more", way(CLEAN)),
    Case(
        [{"photos/train": PHOTOS, "photos/test": photos(2, ["Cat", "dog"])}],
        "The class folders 'cat' and 'Cat' differ by case. Rename one",
        way(move("photos/test/Cat", "photos/test/cat"), labels=CLASSES, rows=28),
    ),
    Case(
        [{"photos/train": PHOTOS, "photos/train_masks": OTHERS, "photos/test": photos(2)}],
        "'train', 'train_masks' together are the train split.* move it away",
        way(move("photos/train_masks", "masks"), rows=28),
    ),
    Case(
        [{"photos/a": PHOTOS, "photos/b": photos(2), "photos/c": OTHERS}],
        "each holds the folders .* name the outer ones for their splits: train, val or test",
        way(
            *(
                move(f"photos/{a}", f"photos/{b}")
                for a, b in [["a", "train"], ["b", "val"], ["c", "test"]]
            ),
            labels=CLASSES,
            rows=52,
        ),
    ),
    Case(
        [{"project/photos": PHOTOS, "project": photos(9, ["plots"])}],
        r"inside '(\w+)' are merged. If those are the classes, name the folder that holds them",
        way("data.source=project/{1}"),
    ),
    Case(
        [{"set/train": FLAT, "set": photos(9, ["test", "more"]), "set/train.csv": FLAT_TABLE}],
        "If those are splits, put a folder for each class inside them or, .* and --target",
        way({"set": None}, {"set/train": PHOTOS, "set/test": OTHERS}, labels=CLASSES, rows=48),
        way("data.source=set/train.csv", TARGET),
    ),
    Case(
        [CLEAN, DAMAGED],
        "3 of the 24 images .* cannot be read.* Put whole copies there, or leave them out",
        way(CLEAN),
        way(dict.fromkeys(DAMAGED), rows=21),
    ),
    Case([{"photos": HEIC}], f"holds 24 pictures {CONVERT}", way(CLEAN)),
    *(
        Case(
            [CLEAN, {f"photos/cat/{name}": b""}],
            f"Left out 1 picture {CONVERT}",
            way({f"photos/cat/{converted}": OTHERS["cat/00.png"]}, rows=25),
        )
        for name, converted in [("a.HEIC", "a.jpg"), ("a.nii.gz", "a.png"), ("a.dcm", "a.dcm.png")]
    ),
    Case(
        [
            CLEAN,
            {"photos/cat/00.png": np.zeros((9, 9), np.uint8)},
            limit("images.pixels.MAX_PIXELS", 50),
        ],
        "00.png has over 50 pixels, which is the limit. Shrink or remove it",
        way(CLEAN),
        way({"photos/cat/00.png": None}, rows=23),
    ),
]

TABLES = [
    Case(
        [{"labels.csv": WIDER}, CLEAN, TARGET],
        r"set data.images to '(\w+)'. If this is what you want, set data.format to (table)",
        way("data.images={1}"),
        way("data.format={2}", inputs={"size": "numeric"}),
    ),
    Case(
        [{"labels.csv": WIDER}, CLEAN, TARGET, "data.source=*.csv"],
        r"For the pictures instead, name one file and set data.images to '(\w+)'",
        way("data.source=labels.csv", "data.images={1}"),
    ),
    Case(
        [LABELS, CLEAN, TARGET, "data.source=*.csv"],
        "a table of image paths, are read from one file. Name it",
        BY_TABLE,
    ),
    Case(
        [
            {"labels.csv": pd.DataFrame({"name": [n[:-4] for n in PHOTOS], "label": TABLE.label})},
            {"all/photos": PHOTOS},
            TARGET,
        ],
        "No column is left.* '(name)'.* If a column names pictures, set data.images to it",
        way("data.images={1}"),
    ),
    Case(
        [{"labels.csv": TABLE.assign(mask=TABLE.file)}, CLEAN, TARGET, "data.format=images"],
        "data.images: name the column of labels.csv that holds .*: '(file)', 'mask'",
        way("data.images={1}"),
    ),
    Case(
        [{"set.tar": {"t.csv": WIDER.drop(columns="file")} | PHOTOS}, TARGET],
        "If none does, set data.format to (table), with the table's own file as data.source",
        way(
            unpack("set.tar"),
            "data.source=unpacked/t.csv",
            "data.format={1}",
            inputs={"size": "numeric"},
        ),
    ),
    Case(
        [{"labels.csv": TABLE.assign(file=None)}, CLEAN, TARGET, "data.images=file"],
        "The paths in labels.csv are all blank. Fill them in",
        way(LABELS),
    ),
    Case(
        [LABELS, {"a/b/photos": PHOTOS}, TARGET],
        f"are not in or below .* {NAME_FOLDER}",
        way("data.image_folder=a/b/photos"),
        way({"labels.csv": below("a/b/photos")}),
    ),
    Case(
        [LABELS, {"photos.zip": PHOTOS}, TARGET],
        f"such as 'cat/00.png', are not in or below .* {NAME_FOLDER}",
        way(unpack("photos.zip"), "data.image_folder=unpacked"),
    ),
    Case(
        [{"labels.csv.zip": LABELS, "a/b/photos": PHOTOS}, TARGET],
        f"that labels.csv.zip names.* {NAME_FOLDER}",
        way("data.image_folder=a/b/photos"),
    ),
    Case(
        [LABELS, {"masks": OTHERS}, CLEAN, TARGET],
        f"in several folders: 'masks', '(photos)'. {NAME_FOLDER}",
        way("data.image_folder={1}"),
        way({"labels.csv": below("photos")}),
    ),
    Case(
        [{"test.csv": TABLE, "train": PHOTOS}, TARGET],
        f"only in a folder of another split: '(train)'. {NAME_FOLDER}",
        way("data.image_folder={1}"),
        way({"test.csv": below("train")}),
    ),
    Case(
        [
            {"set": LABELS | CLEAN},
            "data.source=set/labels.csv",
            TARGET,
            "data.image_folder=set/photos",
        ],
        "set/set/photos is no folder. Give its path from the table",
        way("data.image_folder=photos"),
    ),
    Case(
        [LABELS, CLEAN, dict.fromkeys(DAMAGED), TARGET],
        r"\(3 missing\).* Put whole copies there, or leave them out",
        way(CLEAN),
        way({"labels.csv": TABLE[3:]}, rows=21),
    ),
    Case(
        [{"labels.csv": TABLE.assign(file=list(HEIC)), "photos": HEIC}, TARGET],
        "Convert them to JPEG or PNG and name those in the table",
        way(CLEAN, LABELS),
    ),
    Case(
        [{"labels.csv": TABLE.assign(label=np.arange(24) % 3)}, CLEAN, TARGET],
        "taken as classes. If they are amounts, set data.task to (regression)",
        way("data.task={1}", inputs="images", values=["label"]),
    ),
]


def zip_with(**fields):
    """A zip of the photos, whose directory has other values for these fields."""

    def pack(path):
        write(CLEAN)
        with zipfile.ZipFile(path, "w", fields.get("compress_type", 0)) as archive:
            for name in PHOTOS:
                archive.write(f"photos/{name}")
            for field, value in fields.items():
                setattr(archive.filelist[0], field, value)

    return {"photos.zip": pack}


def tar(*options):
    return lambda: subprocess.run(["tar", "-f", "photos.tar", *options], check=True)


def link_to_elsewhere():
    Path("photos/cat/00.png").rename("00.png")
    Path("photos/cat/00.png").symlink_to("../../00.png")


PACKED = {"photos.zip": PHOTOS}
UNPACKED = way(unpack("photos.zip"), "data.source=unpacked")
TAR, PACK = "data.source=photos.tar", tar("-c", "photos")
ARCHIVES = [
    Case(
        [PACKED, limit("archives.MAX_MEMBERS", 9)], "If you trust it, unpack it yourself", UNPACKED
    ),
    # The folder stands for what another program unpacks, since Python cannot.
    Case(
        [zip_with(flag_bits=1)],
        "is encrypted. Unpack it with its password",
        way("data.source=photos"),
    ),
    Case(
        [zip_with(extract_version=99)],
        "cannot be read.* Unpack it yourself",
        way("data.source=photos"),
    ),
    Case(
        [zip_with(compress_type=zipfile.ZIP_BZIP2)],
        "not compressed with Deflate.* Pack it again with that, or unpack it yourself",
        way(PACKED),
        UNPACKED,
    ),
    Case([{"photos.zip": b"PK\x03\x04"}], "cut short.* Copy or download it again", way(PACKED)),
    Case(
        [CLEAN, TAR, tar("-cP", "photos/../photos")],
        "lies outside its folder. Pack it again, with paths below one folder",
        way(PACK),
    ),
    Case([CLEAN, TAR, PACK, tar("-r", "photos/cat/00.png")], "twice. Pack it again", way(PACK)),
    Case(
        [CLEAN, TAR, link_to_elsewhere, PACK],
        "is a link or a device. Pack it again with the files themselves, as tar --dereference does",
        way(tar("-c", "--dereference", "photos")),
    ),
    Case(
        [PACKED, TARGET],
        "holds no table. If its folders are the classes, drop the target",
        way(NO_TARGET),
    ),
    Case(
        [{"set.zip": FLAT | {"labels.csv": FLAT_TABLE}}],
        "set.zip has .* no images in class folders.* name its file and --target",
        way(TARGET),
    ),
    Case(
        [{"set.zip": CLEAN | {"a.csv": TABLE, "b.csv": TABLE}}, TARGET],
        "holds several tables: '(a.csv)', 'b.csv'. Unpack it, and name one as data.source",
        way(unpack("set.zip"), "data.source=unpacked/{1}"),
    ),
    Case(
        [{"set.zip": CLEAN | LABELS | {"masks": OTHERS}}, TARGET],
        f"in several folders: 'masks', '(photos)'. {NAME_FOLDER}",
        way("data.image_folder={1}"),
    ),
]

STACK = np.stack(list(PHOTOS.values()))
PUT_TABLE = "Put the table in their folder, or the folder before each path"
PREDICTIONS = [
    Case(
        [CLEAN, predict([1, 2])],
        "This model takes images or their paths, not a int",
        way(predict([Image.fromarray(each) for each in STACK])),
        way(predict([f"photos/{name}" for name in PHOTOS])),
    ),
    Case(
        [CLEAN, {"new.csv": TABLE[["label"]]}, predict("new.csv")],
        "This model takes images, or a table with one column of their paths",
        way(predict("photos")),
        way({"new.csv": TABLE}),
        way({"new.csv": TABLE.assign(size="1,234").to_csv(sep=";")}),
    ),
    Case(
        [CLEAN, LABELS, {"masks": OTHERS}, predict("labels.csv")],
        f"in several folders: 'masks', 'photos'. {PUT_TABLE}",
        way(move("labels.csv", "photos"), predict("photos/labels.csv")),
        way({"labels.csv": below("photos")}),
    ),
    Case(
        [{"a/b/c": PHOTOS}, predict(TABLE)],
        "that the DataFrame names.* Put their folder before each path",
        way(predict(below("a/b/c"))),
    ),
    Case(
        [CLEAN, {"new": HEIC}, predict("new")], f"holds 24 pictures {CONVERT}", way({"new": PHOTOS})
    ),
    Case(
        [CLEAN, {"new": PHOTOS, "new/z.heic": b""}, predict("new")],
        f"Left out 1 picture {CONVERT}",
        way({"new/z.jpg": STACK[0]}, rows=25),
    ),
    Case(
        [CLEAN, predict(Image.new("L", (9, 9))), limit("images.inputs.MAX_PIXELS", 50)],
        "The image has over .* Shrink or remove it",
        way(predict(Image.new("L", (5, 5))), rows=1),
    ),
    Case(
        [CLEAN, predict(STACK / 255)], "Pixels should be uint8, as in training", way(predict(STACK))
    ),
]

clean = clean_data(CLEAN, *THIRDS)


@pytest.mark.parametrize("case", [*FOLDERS, *TABLES, *ARCHIVES, *PREDICTIONS], ids=str)
def test_the_advice_works(case, clean):
    follow(case, clean, THIRDS)


def test_another_folder_of_an_archive_is_another_dataset():
    write({"set.zip": CLEAN | LABELS | {"masks": OTHERS}})
    split = {"validation": 0.3, "test": 0.3}
    for folder in ("masks", "photos"):
        assert not Prepared(
            "set.zip", "label", images="file", image_folder=folder, split=split
        ).reused


def test_a_prediction_is_not_told_to_change_a_spec(clean):
    write({**CLEAN, "new.csv": "".join(f"photos/{name},1\n" for name in PHOTOS)})
    with warnings.catch_warnings(action="error"):
        assert sum(len(batch.x) for batch in image_batches("new.csv", clean.inputs, 9)) == 24


def test_the_advice_about_a_bucket_works(bucket, clean):
    """What a local source settles by itself must be said for one in a bucket."""
    write({"all": CLEAN | LABELS | {"set.tar": CLEAN | {"labels.csv": WIDER}}})
    open_store(bucket).upload("all", Path("all"))
    table, archive = (f"data.source={bucket}/all/{name}" for name in ("labels.csv", "set.tar"))
    whole = Case(
        [{"set.tar": {"labels.csv": WIDER}}, archive, TARGET],
        "data.format: set it to (images) for the archive's pictures. For its table.* unpack it",
        way("data.format={1}"),
        way(unpack("set.tar"), "data.source=unpacked/labels.csv", inputs={"size": "numeric"}),
    )
    paths = Case([LABELS, table, TARGET], r"data.images: set it to '(\w+)'", way("data.images={1}"))
    follow(whole, clean, THIRDS)
    follow(paths, clean, THIRDS)
