"""A version as one ONNX network: pixels in, probabilities out."""

import json
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from upland.files import replacing
from upland.inference.predictor import Snapshot
from upland.unknown import is_unknown


class Whole(nn.Module):
    def __init__(self, snapshot: Snapshot, unknown_rate: float) -> None:
        super().__init__()
        self.backbone, self.scorer = snapshot.backbone.module(), snapshot.scorer.anonymous()
        self.unknown_rate = unknown_rate

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        probabilities, novelty = self.scorer(self.backbone(images))
        return probabilities, is_unknown(novelty, self.unknown_rate)


def export(snapshot: Snapshot, path: Path, unknown_rate: float) -> None:
    """Input `images` is uint8 [n, height, width, 3]. Metadata has `classes` and `levels`."""
    example = torch.zeros(2, 67, 71, 3, dtype=torch.uint8)
    free = dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            Whole(snapshot, unknown_rate).eval(),
            (example,),
            input_names=["images"],
            output_names=["probabilities", "unknown"],
            dynamic_shapes=(free,),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    program.model.metadata_props.update(
        classes=json.dumps(snapshot.classes),
        version=str(snapshot.version),
        levels=json.dumps([level.model_dump() for level in snapshot.backbone.spec.levels]),
    )
    with replacing(path) as draft:
        program.save(draft, external_data=False)
