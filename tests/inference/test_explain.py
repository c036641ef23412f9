import json

import numpy as np
import pytest
from PIL import Image

from tests.evaluation.test_report import Page
from tests.making import picture
from upland import Classifier, UsageError

CORNERS = [(0, 0), (0, 1), (1, 0), (1, 1)]


def scene(colour, corner=(0, 0), seed=0):
    """A wide grey picture with a subject in one corner, given by its row and column."""
    image = picture("grey", seed).resize((120, 90))
    image.paste(picture(colour, seed).resize((48, 36)), (72 * corner[1], 54 * corner[0]))
    return image


@pytest.fixture
def model(tmp_path, tiny, photos):
    (model := Classifier(tmp_path / "m", **tiny)).learn(photos("shop", red=5, blue=5, green=5))
    return model


@pytest.fixture
def of_scenes(model):
    """The tiny network's weights are random, so it has to see subjects in their surroundings."""
    for colour in model.classes:
        model.learn([scene(colour, corner, seed=1) for corner in CORNERS], colour)
    return model


@pytest.mark.parametrize("corner", CORNERS)
def test_the_map_finds_a_subject_pasted_into_a_corner(of_scenes, corner):
    found = of_scenes.explain(scene("red", corner))
    heat = np.array(found.heat_map)
    hottest = np.unravel_index(heat.argmax(), heat.shape)
    assert (found.label, heat.min(), heat.max()) == ("red", 0, 1)
    assert np.abs(np.array(hottest) / (len(heat) - 1) - corner).max() < 0.25


def test_the_map_lies_on_the_upright_photo(of_scenes, tmp_path):
    (exif := Image.Exif())[0x0112] = 3  # Upside down.
    scene("red", (1, 1)).rotate(180).save(tmp_path / "turned.png", exif=exif)
    heat = of_scenes.explain(tmp_path / "turned.png").heat_map
    assert heat[-1][-1] > 0.7 > heat[0][0]


def test_the_neighbours_are_the_nearest_of_the_best_classes(upland, model, tmp_path):
    image = tmp_path / "shop/blue/3.png"
    found = json.loads(upland("explain", image, "-m", tmp_path / "m", "--top", 2, "--json")[1])
    first, *_ = near = found["neighbours"]
    assert (first["source"], first["similarity"]) == (str(image), pytest.approx(1, abs=1e-3))
    assert first["id"] == model.list("blue")[3].id
    assert [n["label"] for n in near] == [c["label"] for c in found["top"] for _ in range(4)]
    similarities = [n["similarity"] for n in near[:4]]
    assert similarities == sorted(similarities, reverse=True)
    assert str(image) in upland("explain", image, "-m", tmp_path / "m")[1]


@pytest.mark.parametrize(("kept", "pictures"), [(True, 8), (False, 7)])
def test_the_report_holds_its_pictures_and_names_stay_text(tiny, photos, tmp_path, kept, pictures):
    folder = photos("shop", red=3, blue=3)
    (model := Classifier(tmp_path / "m", images=kept, **tiny)).learn(folder)
    model.rename("red", "<script>red")
    picture("green", 0).save(folder / "red/0.png")  # Only a kept copy can show what was learned.
    model.explain(scene("red"), report=tmp_path / "why.html")
    page = Page(tmp_path / "why.html")
    assert [image["src"][:11] for image in page.all("img")] == ["data:image/"] * pictures
    assert "<script>red" in page.texts and not page.all("script")


def test_only_one_readable_image_is_explained(model, tmp_path):
    with pytest.raises(UsageError, match="5 images to explain"):
        model.explain(tmp_path / "shop/red")
    with pytest.raises(UsageError, match="cannot read"):
        model.explain(b"\xff\xd8\xff")
