import base64
import io
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from upland import Classifier
from upland.backbones.backbone import Backbone
from upland.evaluation.report_versions import earlier_versions
from upland.images import scan_labelled

ODD_NAMES = ["<b>x</b>", "$a$", "고양이", '"><script>&amp;']


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.source = [], [], path.read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]

    def after(self, text):
        return self.texts[self.texts.index(text) + 1]


@pytest.fixture
def model(tmp_path, tiny, photos):
    """Version 1 knows red, version 2 blue as well, and version 3 green."""
    model = Classifier(tmp_path / "m", **tiny)
    for colour in ("red", "blue", "green"):
        model.learn(photos(colour, **{colour: 4}))
    return model


@pytest.fixture
def test(photos):
    """One of the four images called red is blue."""
    folder = photos("test", red=3, blue=3, green=2)
    (folder / "blue/0.png").rename(folder / "red/<i>.png")
    return folder


def test_earlier_versions_are_scored_on_their_classes_from_the_cache(model, test, monkeypatch):
    model.evaluate(test)
    monkeypatch.setattr(Backbone, "extract", lambda *_: pytest.fail("extracted again"))
    found = earlier_versions(model.repository, model.predictor.snapshot(), scan_labelled([test]))
    assert {number: (score.images, score.accuracy) for number, score in found.items()} == {
        1: (4, 1),
        2: (6, pytest.approx(5 / 6)),
    }


def test_versions_of_another_backbone_are_left_out(model, test, tiny):
    model.rebuild(**tiny | {"size": 48})
    assert len(model.history()) > 1
    assert not earlier_versions(model.repository, model.predictor.snapshot(), scan_labelled([test]))


def test_an_evaluation_shows_its_figures_and_the_mistaken_picture(upland, model, test, tmp_path):
    assert upland("evaluate", test, "-m", tmp_path / "m", "--report", tmp_path / "r.html")[0] == 0
    page = Page(tmp_path / "r.html")
    assert (page.after("Accuracy"), page.after("Forgetting")) == ("87.50%", "12.5 pts")
    assert {"Version 1", "Version 2", "Version 3", "red/<i>.png"} <= set(page.texts)
    (image,) = page.all("img")
    encoded = base64.b64decode(image["src"].removeprefix("data:image/jpeg;base64,"))
    assert np.array(Image.open(io.BytesIO(encoded))).mean((0, 1)).argmax() == 2
    assert not re.search(r"<script|<link|<i>|href=|url\(|@import|https?:", page.source)


def test_odd_names_stay_text_and_features_have_no_pictures(upland, npz, tmp_path):
    data = npz(ODD_NAMES, test_features=np.eye(4)[[0, 1, 1, 2, 2, 3, 3, 0]])
    flags = ["--step", 2, "--orders", 2, "--option", "width=64"]
    assert upland("bench", data, *flags, "--report", tmp_path / "r.html")[0] == 0
    page = Page(tmp_path / "r.html")
    assert page.after("Final accuracy") == "50.00%"
    assert {*ODD_NAMES, "test row 1"} <= set(page.texts)
    assert not page.all("b") + page.all("script") + page.all("img")
    assert [line["class"] for line in page.all("polyline")] == ["run", "run", "mean"]


def test_many_classes_and_steps_are_all_there_but_few_show_at_first(upland, npz, tmp_path):
    names = [f"class {number}" for number in range(60)]
    flags = ["--step", 4, "--option", "width=128", "--report", tmp_path / "r.html"]
    assert upland("bench", npz(names), *flags)[0] == 0
    page = Page(tmp_path / "r.html")
    assert set(names) <= set(page.texts) and "45 more" in page.texts
    assert len(page.all("polyline")[0]["points"].split()) == 15
    assert len(page.all("circle")) == 10
