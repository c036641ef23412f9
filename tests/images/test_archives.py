import gc
import gzip
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.images.samples import pack, pairs, png
from upland.errors import UplandError
from upland.images import Unreadable, limits, scan, scan_labelled

KINDS = ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"]
PETS = ["cat/1.png", "dog/2.png"]


@pytest.mark.parametrize("wrapper", ["", "./", "photos/", "../../", "/"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_wrapping_folder_changes_nothing_and_nothing_is_extracted(tmp_path, kind, wrapper):
    listing = scan_labelled([pack(tmp_path / kind, [wrapper + name for name in PETS])])
    assert pairs(listing) == [("cat", "1.png"), ("dog", "2.png")]
    assert [item.read() for item in listing.items] == [png(0), png(1)]
    assert list(tmp_path.iterdir()) == [tmp_path / kind]


def test_a_source_names_the_archive_and_the_member(tmp_path):
    (item,) = scan_labelled([pack(tmp_path / "a.zip", ["cat/1.png"])]).items
    assert (item.label, item.source) == ("cat", f"{tmp_path}/a.zip::cat/1.png")


def test_a_wrong_inner_folder_lists_the_right_ones(tmp_path):
    with pytest.raises(UplandError, match="called eel; it has cat, dog"):
        scan([pack(tmp_path / "a.zip", PETS) / "eel"])


@pytest.mark.parametrize("kind", KINDS)
def test_members_are_read_in_any_order_from_many_threads(tmp_path, kind):
    items = scan([pack(tmp_path / kind, [f"{n:03}.png" for n in range(200)])]).items
    with ThreadPoolExecutor(4) as pool:
        read = list(pool.map(lambda item: item.read(), reversed(items)))
    assert read == [png(n) for n in reversed(range(200))]


def test_a_compressed_tar_is_decompressed_only_while_scanning(tmp_path):
    path = pack(tmp_path / "a.tar.gz", PETS)
    items = scan([path]).items
    path.write_bytes(b"")
    assert [item.read() for item in reversed(items)] == [png(1), png(0)]


@pytest.mark.parametrize("kind", KINDS[:3])
def test_an_archive_closes_with_its_last_item(tmp_path, kind):
    def is_open():
        gc.collect()
        return str(tmp_path / kind) in [file.path for file in psutil.Process().open_files()]

    item = scan([pack(tmp_path / kind, PETS)]).items[0]
    assert is_open()
    del item
    assert not is_open()


def test_zips_from_macos_and_powershell_keep_their_class_names(tmp_path):
    path = pack(tmp_path / "a.zip", ["cafXX/1.png", "dog\\2.png"])
    path.write_bytes(path.read_bytes().replace(b"cafXX", "café".encode()))
    assert pairs(scan_labelled([path])) == [("café", "1.png"), ("dog", "2.png")]


def test_links_in_a_tar_reach_only_its_own_files(tmp_path):
    (tmp_path / "outside.png").write_bytes(png(9))
    path = pack(tmp_path / "a.tar", ["cat/1.png"])
    with tarfile.open(path, "a") as archive:
        for name, kind, target in [
            ("dog/2.png", tarfile.LNKTYPE, "cat/1.png"),
            ("eel/3.png", tarfile.SYMTYPE, "../cat/1.png"),
            ("eel/4.png", tarfile.SYMTYPE, str(tmp_path / "outside.png")),
        ]:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, target
            archive.addfile(link)
    listing = scan_labelled([path])
    assert [item.read() for item in listing.items] == [png(0)] * 3
    assert "eel/4.png links to no file" in listing.warnings[0]


@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_archive_is_refused(tmp_path, kind):
    path = pack(tmp_path / kind, PETS)
    # A plain tar is cut between two members, where tarfile itself notices nothing.
    path.write_bytes(path.read_bytes()[: 1024 if kind == "a.tar" else -40])
    with pytest.raises(UplandError, match="cannot be read as a zip or tar"):
        scan([path])


def test_one_damaged_member_does_not_spoil_the_rest(tmp_path):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("1.png", b"before")
        archive.writestr("2.png", png())
    path.write_bytes(path.read_bytes().replace(b"before", b"after!"))
    bad, good = scan([path]).items
    with pytest.raises(Unreadable, match="damaged in the archive"):
        bad.read()
    assert good.read() == png()


@pytest.mark.parametrize("limit", ["MAX_ARCHIVE_MEMBERS", "MAX_ARCHIVE_BYTES"])
@pytest.mark.parametrize("kind", KINDS[:3])
def test_an_archive_past_a_limit_is_refused(tmp_path, monkeypatch, kind, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(UplandError, match=f"{kind} (has|holds) over"):
        scan([pack(tmp_path / kind, PETS)])


@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_member_past_the_file_limit_is_unreadable(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    large, small = scan([pack(tmp_path / kind, {"1.png": bytes(1001), "2.png": png()})]).items
    with pytest.raises(Unreadable, match="over the limit"):
        large.read()
    assert small.read() == png()


@pytest.mark.parametrize("kind", [tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE, tarfile.XGLTYPE])
def test_an_oversized_tar_header_is_refused_unread(tmp_path, kind):
    header = tarfile.TarInfo("long")
    header.type, header.size = kind, 2**30
    (tmp_path / "a.tgz").write_bytes(gzip.compress(header.tobuf(tarfile.GNU_FORMAT)))
    with pytest.raises(UplandError, match="a header of 1,073,741,824 bytes"):
        scan([tmp_path / "a.tgz"])


def test_a_compressed_tar_may_not_fill_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(UplandError, match="TMPDIR"):
        scan([pack(tmp_path / "a.tar.gz", PETS)])


def test_a_zip_whose_expansion_cannot_be_bounded_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("1.png", png())
    with pytest.raises(UplandError, match="other than Deflate"):
        scan([tmp_path / "a.zip"])


@pytest.mark.parametrize("kind", KINDS)
@given(changes=st.lists(st.tuples(st.floats(0, 0.999), st.integers(1, 255)), max_size=4))
def test_any_damage_gives_items_or_a_one_line_error(tmp_path_factory, kind, changes):
    archive = pack(tmp_path_factory.mktemp("damaged") / kind, PETS)
    content = bytearray(archive.read_bytes())
    for place, bits in changes:
        content[int(place * len(content.rstrip(b"\0")))] ^= bits
    archive.write_bytes(content)
    try:
        assert all(isinstance(item.read(), bytes) for item in scan_labelled([archive]).items)
    except UplandError as error:
        assert changes
        assert "\n" not in str(error)
