"""A step that runs wholly in this process."""

import itertools
from collections.abc import Sequence

from upland.backbones.backbone import Backbone
from upland.backbones.spec import BackboneChoice, BackboneSpec
from upland.errors import UplandError
from upland.images import Item, Listing
from upland.model.cache import FeatureCache
from upland.model.chunks import BULK_IMAGES, SAMPLE_CHUNKS, chunked, new_batch_id
from upland.model.classes import refuse_near_twins
from upland.model.extracted import Batch, Extracted
from upland.model.extraction import extract, overlapped, settle_backbone
from upland.model.manifest import Receipt
from upland.model.predictor import Predictor
from upland.model.writer import Writer, set_backbone
from upland.progress import progress


def learn(listing: Listing, writer: Writer, predictor: Predictor) -> Receipt:
    """Learn one batch with this process's backbone, or raise and leave the model as it is."""
    history = writer.history
    manifest = history.read().current
    refuse_near_twins(
        [c.name for c in manifest.classes], sorted({i.label or "" for i in listing.items})
    )
    if manifest.backbone is None:
        set_backbone(history, *settle_on(manifest.settings, listing.items))
        history.check_settings()  # Another process may have created the model meanwhile.
    parts = extract_all(listing.items, history.reading(predictor.backbone))
    with progress("Learning"):
        (receipt,) = writer.learn([Batch(new_batch_id(), parts, listing.warnings)])
    if receipt.error:
        raise UplandError(receipt.error)
    return receipt


def settle_on(choice: BackboneChoice, items: Sequence[Item]) -> tuple[BackboneSpec, bytes]:
    """Settle a backbone on a first batch."""
    with progress("Preparing the backbone"):
        return settle_backbone(
            choice, list(itertools.islice(chunked(items), SAMPLE_CHUNKS)), len(items)
        )


def extract_all(items: Sequence[Item], backbone: Backbone) -> list[Extracted]:
    """Features of a batch, made as an extractor of the service makes them."""
    precision, cache = backbone.precision(bulk=len(items) >= BULK_IMAGES), FeatureCache()
    parts = []
    with progress("Extracting", len(items)) as advance:
        for part in overlapped(
            lambda chunk: extract(chunk, backbone, precision, cache), chunked(items)
        ):
            parts.append(part)
            advance(len(part))
    return parts
