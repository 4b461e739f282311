import io
import shutil
import stat
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from stepwell import InputError
from stepwell.data import archives
from stepwell.data.archives import unpacked
from stepwell.data.checks import check_data
from stepwell.spec import load_spec
from support import Prepared, pictures


def zipped(files, name="data.zip"):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in files.items():
            archive.writestr(member, content)
    return Path(name).resolve()


def tarred(files, name="data.tar"):
    """A file's content is its bytes, or the fields of its header."""
    with tarfile.open(name, "w:" + name.partition(".tar")[2].lstrip(".")) as archive:
        for member, content in files.items():
            header = tarfile.TarInfo(member)
            fields = content if isinstance(content, dict) else {"size": len(content)}
            for field, value in fields.items():
                setattr(header, field, value)
            archive.addfile(header, None if content is fields else io.BytesIO(content))
    return Path(name).resolve()


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}


def contents(archive, encoding=None):
    with unpacked(archive, encoding) as folder:
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("name", ["../x", "a/../../x", "a\\..\\..\\x", "{}/x", "C:\\x"])
def test_no_name_leads_out_of_the_folder(pack, name):
    with pytest.raises(InputError, match="lies outside its folder"):
        contents(pack({name.format(Path.cwd()): b"1"}))
    assert not Path("x").exists()


@pytest.mark.parametrize("kind", ["SYMTYPE", "LNKTYPE", "CHRTYPE", "FIFOTYPE"])
def test_links_and_devices_are_refused(kind):
    link = {"type": getattr(tarfile, kind), "linkname": str(Path.cwd())}
    with pytest.raises(InputError, match="'a', which is a link or a device"):
        contents(tarred({"a": link, "a/x": b"1"}))
    assert not Path("x").exists()


def test_a_link_in_a_zip_is_refused_and_a_second_name_in_a_tar_is_a_copy():
    link = zipfile.ZipInfo("a")
    link.external_attr = stat.S_IFLNK << 16
    with pytest.raises(InputError, match="is a link"):
        contents(zipped({link: b".."}))
    twice = tarred({"a": b"1", "b": {"type": tarfile.LNKTYPE, "linkname": "a"}}, "data.tar.gz")
    assert contents(twice) == {"a": b"1", "b": b"1"}


@pytest.mark.parametrize("other", ["a\\b", "./a/b", "a/b/c"])
def test_no_file_replaces_another(other):
    with pytest.raises(InputError, match="twice"):
        contents(zipped({"a/b": b"1", other: b"2"}))


@pytest.mark.parametrize(
    ("name", "written", "given"),
    [("café", "utf-8", None), ("café", "cp437", None), ("表", "cp932", "cp932")],
)
def test_names_are_decoded(name, written, given):
    raw = name.encode(written)
    path = zipped({"Q" * len(raw) + "\\1": b"1"})
    path.write_bytes(path.read_bytes().replace(b"Q" * len(raw), raw))
    assert contents(path, given) == {f"{name}/1": b"1"}


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_an_archive_that_is_cut_short_anywhere_is_refused(name):
    files = {str(number): np.random.default_rng(number).bytes(512) for number in range(9)}
    path = (zipped if name == "a.zip" else tarred)(files, name)
    assert contents(path) == files
    whole = path.read_bytes()
    for end in (0, 100, 1024, 1100, 2048, 3000, 9 * 1024 if name == "a.tar" else -5):
        path.write_bytes(whole[:end])
        with pytest.raises(InputError, match="cut short"):
            contents(path)


@pytest.mark.parametrize(("pack", "name"), [(zipped, "a.zip"), (tarred, "a.tar.gz")])
@pytest.mark.parametrize(
    ("limit", "value", "reason"),
    [
        ("MAX_MEMBERS", 0, "holds over 0 files"),
        ("MAX_BYTES", 10**5, "TB, which is the limit"),
        ("RATIO_EXEMPT_BYTES", 10**5, "200 times its size"),
    ],
)
def test_expansion_is_refused_before_a_byte_is_read(pack, name, limit, value, reason, monkeypatch):
    path = pack({"a": bytes(10**6)}, name)
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(InputError, match=reason):
        next(archives.members(path))


@pytest.fixture(scope="module")
def photos(tmp_path_factory, prepare_once):
    """The files of a folder of images, and its dataset."""
    folder = pictures(tmp_path_factory.mktemp("photos"), each=15, size=(6, 4))
    return files_of(folder), prepare_once(lambda: folder)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
@pytest.mark.parametrize("path", ["{}", "./photos/{}", "My data\\photos\\{}"])
def test_an_archive_gives_the_shards_of_its_folder(name, path, photos):
    originals, expected = photos
    files = {path.format(each): content for each, content in originals.items()}
    junk = {"__MACOSX/photos/red/._0.png": b"", "README.txt": b""}
    archive = (zipped if name == "a.zip" else tarred)(files | junk, name)
    assert load_spec(archive, check_data=check_data).model == "cnn"
    found = Prepared(archive)
    found.assert_equals(expected)
    assert (found.target.labels, found.manifest.counts["files-ignored"]) == (["blue", "red"], 2)


def test_an_archive_keeps_its_splits_and_is_unpacked_only_when_new(monkeypatch):
    pictures("photos/train/train")
    pictures("photos/test/test", each=5, seed=1)
    archive = shutil.make_archive("photos", "gztar", ".", "photos")
    found = Prepared(archive)
    assert (found.target.labels, found.manifest.splits["test"].rows) == (["blue", "red"], 10)
    monkeypatch.setattr(archives, "members", None)
    assert Prepared(archive).reused


def test_an_error_names_the_archive_and_not_its_copy():
    archive = zipped(files_of(pictures("photos", colours=["red"])))
    with pytest.raises(InputError, match=f"^{archive} has images of only one class"):
        Prepared(archive)


@pytest.mark.parametrize("codec", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize(
    ("name", "member", "target"),
    [("a.zip", "cat/1.png", None), ("a.zip", "t.csv", "y"), ("a.npz", "x.npy", None)],
)
def test_a_codec_whose_expansion_has_no_bound_is_refused(codec, name, member, target):
    with zipfile.ZipFile(name, "w", codec) as archive:
        archive.writestr(member, b"x,y\n1,2\n")
    with pytest.raises(InputError, match="not compressed with Deflate"):
        Prepared(name, target)
