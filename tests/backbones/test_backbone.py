import io
import itertools
import json
import shutil
import subprocess
import sys

import httpx
import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

from papers.backbones import paper_backbone
from tests.making import encoded, picture
from upland import Classifier
from upland.backbones import adaptation, hardware, preparation, presets
from upland.backbones.cache import FeatureCache
from upland.backbones.encoder import Encoder
from upland.backbones.spec import BackboneChoice
from upland.backbones.weights import describe
from upland.errors import UplandError
from upland.images import decode, scan_split

IMAGES = [np.array(picture(c, n)) for n in range(40) for c in ("red", "blue", "green", "gray")]


@pytest.fixture
def spec(tiny_backbone):
    return describe(BackboneChoice(backbone=tiny_backbone, size=32))


def test_a_network_holds_its_weights_once(spec):
    torch.save(network := Encoder(spec).network(), whole := io.BytesIO())
    assert whole.tell() < 1.5 * sum(weight.nbytes for weight in network.parameters())


def test_cheap_arithmetic_keeps_the_features_of_real_photos(data, caplog):
    pytest.importorskip("openvino")
    items = scan_split(data / "grocery.zip")[0].items[:32]
    images = [decode(item.read(), 112) for item in items]
    spec = describe(BackboneChoice(backbone=presets.DINO_SMALL, size=112, pooling="layers"))
    backbone = preparation.tuned(spec, {}, images[:24])
    exact = backbone.extract(images[24:], "float32")
    for precision in (hardware.float_precision(), hardware.precision(bulk=True)):
        assert torch.cosine_similarity(backbone.extract(images[24:], precision), exact).min() > 0.97
    ours = [record for record in caplog.records if record.name.startswith("upland")]
    assert not ours, "the guard had no reason to step back"


def test_the_guard_steps_back_when_features_change(spec, monkeypatch, caplog):
    monkeypatch.setattr(hardware, "float_precision", lambda: "float32")
    monkeypatch.setattr(
        "upland.backbones.encoder.compile_int8", lambda network, *_: lambda x: -network(x)
    )
    backbone = Encoder(spec)
    assert torch.equal(backbone.extract(IMAGES, "compiled"), backbone.extract(IMAGES, "float32"))
    assert "cosine of -1" in caplog.text


def test_weighted_layers_are_guarded_by_what_sets_alike_images_apart(spec, monkeypatch, caplog):
    def mixed_up(network, _):
        return lambda images: network(images).roll(1, 0)

    monkeypatch.setattr(hardware, "float_precision", lambda: "float32")
    monkeypatch.setattr("upland.backbones.encoder.compile_int8", mixed_up)
    alike, encoder = IMAGES[::4], Encoder(spec.model_copy(update={"pooling": "layers"}))
    exact = encoder.extract(alike, "float32")
    assert torch.cosine_similarity(exact, exact.roll(1, 0)).min() > 0.98
    assert torch.equal(encoder.extract(alike, "compiled"), exact)
    assert "Using float32" in caplog.text


def test_running_out_of_memory_halves_the_batch(spec, monkeypatch):
    expected, build = Encoder(spec).extract(IMAGES, "float32"), Encoder._build

    def cramped(self, network, precision):
        def forward(images, whole=build(self, network, precision)):  # noqa: B008
            if len(images) > 25:
                raise torch.OutOfMemoryError
            return whole(images)

        return forward

    monkeypatch.setattr(Encoder, "_build", cramped)
    torch.testing.assert_close(Encoder(spec).extract(IMAGES, "float32"), expected)


def test_few_images_are_never_compiled_for():
    assert hardware.precision(bulk=False) != "compiled"


def test_compiling_loads_no_telemetry(tiny_backbone):
    pytest.importorskip("openvino")
    script = f"""
import sys
from upland.backbones import int8, network, spec, weights
found = weights.describe(spec.BackboneChoice(backbone={tiny_backbone!r}, size=32))
int8.compile_int8(network.Network(found), {{}})
print(sys.modules["openvino.tools.ovc.telemetry_utils"].tm.__name__)
"""
    said = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert said.stdout.strip().endswith("telemetry_stub")


@pytest.mark.parametrize("views", [1, 2])
def test_the_whole_of_a_long_image_counts(spec, views):
    spec = spec.model_copy(update={"views": views})
    plain = np.zeros((10, 400, 3), np.uint8)
    marked = plain.copy()
    marked[:, :30] = 255
    first, second = Encoder(spec).extract([plain, marked], "float32")
    assert not torch.allclose(first, second, atol=1e-2)


def test_the_default_knows_a_subject_off_the_centre_and_from_one_photo_what_it_is_not(
    data, tmp_path
):
    scenes = iter(scan_split(data / "domains" / "textures.zip")[0].items)

    def opened(item, size=(224, 224)):
        return Image.open(io.BytesIO(item.read())).convert("RGB").resize(size)

    def at_one_end(number, item):
        (scene := opened(next(scenes), (672, 224))).paste(
            opened(item), (448 * (number // 4 % 2), 0)
        )
        return scene

    names = ("Banana", "Leek", "Orange", "Watermelon")
    taught, tested = (
        [item for item in part.items if item.label in names][:count]
        for part, count in zip(scan_split(data / "grocery.zip"), (16, 12), strict=True)
    )
    model = Classifier(tmp_path / "m")
    model.learn(map(opened, taught[:4]), [item.label for item in taught[:4]])
    unrelated = [Image.new("RGB", (99, 99)), *(opened(next(scenes)) for _ in range(3))]
    flags = [answer.unknown for answer in model.predict([*unrelated, *map(opened, tested[:4])])]
    assert (flags[:4], sum(flags[4:]) <= 1) == ([True] * 4, True)
    taught, tested = (
        (list(itertools.starmap(at_one_end, enumerate(items))), [item.label for item in items])
        for items in (taught[4:], tested)
    )
    model.learn(*taught)
    assert model.evaluate(*tested).accuracy > 0.9


@pytest.mark.parametrize("count", [2, 3])
def test_views_average_the_whole_the_middle_and_the_mirror_image(spec, count):
    image = np.random.default_rng(0).integers(0, 256, (40, 64, 3), np.uint8)
    views = Encoder(spec).extract([image, image[2:37, 14:49], image[:, ::-1]], "float32")
    mean = Encoder(spec.model_copy(update={"views": count})).extract([image, image], "float32")
    torch.testing.assert_close(mean, views[:count].mean(0).expand(2, -1), atol=1e-4, rtol=0)


def test_adaptation_nears_the_teacher_and_is_part_of_the_digest(spec, monkeypatch):
    monkeypatch.setattr(adaptation, "LEARNING_RATE", 0.05)
    plan = presets.Distillation(presets.Recipe(spec.file, 96), 32, 160, 3)
    (adapted,) = preparation.distilled(plan, encoded(map(Image.fromarray, IMAGES))).encoders
    plain = spec.model_copy(update={"pooling": "tokens"})
    assert (adapted.spec.size, adapted.spec.adapted) == (32, True)
    assert adapted.spec.digest != preparation.tuned(plain, {}, IMAGES).spec.digest
    target, before, after = (
        encoder.extract(IMAGES, "float32")
        for encoder in (Encoder(plain.model_copy(update={"size": 96})), Encoder(plain), adapted)
    )
    assert (
        torch.cosine_similarity(after, target).mean()
        > torch.cosine_similarity(before, target).mean()
    )


def test_adaptation_that_does_not_help_is_left_out(spec):
    noise = torch.randn(len(IMAGES), 64, generator=torch.Generator().manual_seed(0))
    assert adaptation.distil(spec, IMAGES, noise, epochs=1) == {}


def test_only_many_thumbnails_get_a_distilled_network(tiny_presets):
    photos, thumbnails, few = (
        preparation.prepare(BackboneChoice(), encoded([picture("red", 0).resize(size)]), total)
        for size, total in [((400, 300), 5000), ((32, 32), 5000), ((32, 32), 10)]
    )
    assert [each.spec.is_weighted for each in (photos, thumbnails, few)] == [True, False, True]


@pytest.mark.parametrize(("name", "width"), [("densenet161", 2208), ("resnet34", 512)])
def test_paper_backbones_load_from_a_local_folder(tmp_path, monkeypatch, name, width):
    """With random weights."""
    safetensors.torch.save_file(
        timm.create_model(name).state_dict(), tmp_path / f"{name}.tv_in1k.safetensors"
    )
    monkeypatch.setenv("UPLAND_WEIGHTS", str(tmp_path))
    backbone = preparation.tuned(describe(paper_backbone(name, 64)), {}, IMAGES[:2])
    assert backbone.extract(IMAGES[:2], "float32").shape == (2, width)


@pytest.mark.parametrize("saved_by", ["open_clip", "a network without its classifier"])
def test_weights_load_whatever_became_of_their_classifier(tmp_path, tiny_backbone, spec, saved_by):
    weights = safetensors.torch.load_file(tiny_backbone)
    head, _ = weights.pop("head.weight"), weights.pop("head.bias")
    if saved_by == "open_clip":
        weights = {f"visual.trunk.{name}": tensor for name, tensor in weights.items()}
        weights["visual.head.proj.weight"] = head
    safetensors.torch.save_file(weights, file := tmp_path / f"{spec.name}.safetensors")
    other = Encoder(describe(BackboneChoice(backbone=str(file), size=32)))
    assert torch.equal(other.extract(IMAGES, "float32"), Encoder(spec).extract(IMAGES, "float32"))


def test_a_hub_model_without_safetensors_is_found_as_timm_finds_it(tmp_path, spec, monkeypatch):
    torch.save(safetensors.torch.load_file(spec.file), tmp_path / "pytorch_model.bin")

    def download(repository, filename, revision):
        if not (tmp_path / filename).exists():
            httpx.Response(404, request=httpx.Request("HEAD", filename)).raise_for_status()
        return tmp_path / filename

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    other = Encoder(describe(BackboneChoice(backbone=spec.name, size=32)))
    assert torch.equal(other.extract(IMAGES, "float32"), Encoder(spec).extract(IMAGES, "float32"))


def test_a_folder_saved_by_timm_is_a_backbone(tmp_path, tiny_backbone, spec):
    shutil.copy(tiny_backbone, tmp_path / "model.safetensors")
    config = {"architecture": "test_vit", "pretrained_cfg": {"tag": "r160_in1k"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert describe(BackboneChoice(backbone=str(tmp_path), size=32)).digest == spec.digest


def test_wrong_backbones_get_a_clear_error(tmp_path, tiny_backbone):
    misnamed = shutil.copy(tiny_backbone, tmp_path / "resnet18.safetensors")
    for name, cause in [
        ("resnet19", "not a timm model"),
        ("resnet18.x", "not a timm model"),
        (str(misnamed), "does not load"),
    ]:
        with pytest.raises(UplandError, match=cause):
            preparation.tuned(describe(BackboneChoice(backbone=name)), {}, IMAGES)


def test_the_cache_drops_its_oldest_entries_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("UPLAND_CACHE", str(tmp_path))
    monkeypatch.setenv("UPLAND_CACHE_MB", "1")
    cache = FeatureCache()
    for start in range(0, 3000, 100):
        cache.put("v", {b"%d" % n: bytes(1000) for n in range(start, start + 100)})
    assert list(cache.get("v", [b"0", b"2999"])) == [b"2999"]
    assert cache.get("other", [b"2999"]) == {}
    assert (tmp_path / "features.sqlite").stat().st_size < 1.3 * 2**20
    (tmp_path / "features.sqlite").write_bytes(b"damaged" * 999)
    assert cache.get("v", [b"2999"]) == {}
