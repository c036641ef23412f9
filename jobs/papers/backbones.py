"""HILAND's backbones."""

from upland.backbones.spec import BackboneChoice

PAPER_BACKBONES = {
    "vgg16": BackboneChoice(backbone="vgg16.tv_in1k", pooling="map"),
    "resnet34": BackboneChoice(backbone="resnet34.tv_in1k"),
    "resnet50": BackboneChoice(backbone="resnet50.tv_in1k"),
    "densenet161": BackboneChoice(backbone="densenet161.tv_in1k"),
    "inception_v3": BackboneChoice(backbone="inception_v3.tv_in1k"),
}


def paper_backbone(name: str, size: int | None = None) -> BackboneChoice:
    """One of HILAND's backbones by its short name, or else any timm model."""
    choice = PAPER_BACKBONES.get(name, BackboneChoice(backbone=name))
    return choice.model_copy(update={"size": size, "interpolation": "bilinear"})
