import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.images.samples import folder, pairs, png
from upland.errors import UplandError
from upland.images import Unreadable, class_name, limits, scan, scan_labelled


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    files = ["img/007.png", "img/cafe\u0301.png", "two/1.png", "two/01.png"]
    path = folder(tmp_path_factory.mktemp("table"), files) / "labels.csv"

    def write(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return [path]

    return write


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nimg/007.png,007\nimg/café.png,NA\n",
        "\ufeffPath;LABEL\r\nimg\\007.png;007\r\n;\r\n\r\nimg\\café.png;NA\r\n",
        "Survey, spring;;\n\npath;label;\nimg/007.png;007;\nimg/café.png;NA;",
        "sep=;\npath;label\nimg/007.png;007\npath;label\nimg/café.png;NA\n",
        "id\tClass\tFile name\r1\t007\timg/007.png\r2\tNA\timg/café.png\r",
        ',path, label \n0, "img/007.png", 007\n1,./img/café.png,"NA"\n',
        "img/007.png,007\nimg/café.png,NA\n",
        "path,label\nIMG/CAFÉ.PNG,NA\nimg/7,007\n",
    ],
)
def test_a_table_as_spreadsheets_save_it_reads_like_a_clean_one(table, text):
    listing = scan_labelled(table(text))
    assert [(item.label, item.read()) for item in listing.items] == [
        ("007", png(0)),
        ("NA", png(1)),
    ]
    assert listing.warnings == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\nimg/007.png,a,b\n", "line 2: 3 cells under 2 columns"),
        ('path,label\nimg/007.png,"a\nimg/x.png,b\n', "line 2: .*check its quotes"),
        ('path,label\nimg/007.png,"a\nb"\n', "line 2: .*control character"),
        ("path,label,Label\nimg/007.png,a,b\n", "'label', 'Label' mean the same"),
        ("path,label\ntwo/001,a\n", "line 2: 'two/001' could be any of 01.png, 1.png"),
        ("path,kind,size\nimg/007.png,a,3\n", "no column is called label"),
        ("path,label\n008.png,a\n", "none of its files exists"),
        ("path,label\nimg/007.png,café\n".encode("cp1252"), "line 2 is not UTF-8"),
        ("path,label\n".encode("utf-16-le"), "save it as CSV UTF-8"),
        ("path,label\n", "names no images"),
        ("", "it is empty"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(table, text, message):
    with pytest.raises(UplandError, match=f"labels.csv.*{message}"):
        scan_labelled(table(text))


def test_a_missing_file_stays_listed_and_a_missing_label_is_reported(table):
    listing = scan_labelled(table("path,label\nimg/007.png,a\nimg/7.png,b\ntwo/1.png,\n"))
    assert pairs(listing) == [("a", "007.png"), ("b", "7.png")]
    assert listing.warnings[0].endswith("left out: line 4")
    with pytest.raises(Unreadable, match="No such file"):
        listing.items[1].read()


@pytest.mark.parametrize(
    "text", ["path\nimg/007.png\n", "path;label\nimg/007.png;\n", "img/007.png"]
)
def test_prediction_and_a_given_label_need_only_paths(table, text):
    assert pairs(scan(table(text))) == [(None, "007.png")]
    assert pairs(scan_labelled(table(text), "cat")) == [("cat", "007.png")]


def test_a_table_past_the_limit_is_refused(table, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CSV_BYTES", 10)
    with pytest.raises(UplandError, match="split it"):
        scan(table("path\nimg/007.png\n"))


@given(label=st.text('0.,;|"=<é고a', min_size=1), delimiter=st.sampled_from(",;\t"))
def test_any_label_survives_any_delimiter(table, label, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("path", "label"), ("img/007.png", label)])
    assert pairs(scan_labelled(table(file.getvalue()))) == [(label, "007.png")]


@given(st.lists(st.sampled_from([*',;"\n\r\\.', "img/007.png", "path", "x" * 300]) | st.text()))
def test_any_rows_give_valid_items_or_a_one_line_error(table, pieces):
    try:
        items = scan_labelled(table("path,label\nimg/007.png,a\n" + "".join(pieces))).items
    except UplandError as error:
        assert "\n" not in str(error)
    else:
        assert all(item.label == class_name(item.label) for item in items)
