"""The extractor actor. It serves every model, and holds the backbone that it last used."""

import functools
import threading
from collections.abc import Sequence

from upland.actors.placement import log_to_ray
from upland.backbones.backbone import Backbone
from upland.model.cache import FeatureCache
from upland.model.chunks import BULK_IMAGES, Chunk
from upland.model.extracted import Extracted
from upland.model.extraction import extract, settle_backbone
from upland.model.history import History
from upland.model.predictor import load_backbone
from upland.model.writer import set_backbone
from upland.storage.redis_store import RedisStore
from upland.streaming.queue import Queue
from upland.streaming.wire import Header, read_chunk


@functools.lru_cache(maxsize=64)
def _open(url: str) -> tuple[Queue, History]:
    store = RedisStore(url)
    return Queue(store), History(store)


class Extractor:
    """Runs on several threads, so that one chunk is decoded while another is in the backbone."""

    def __init__(self) -> None:
        log_to_ray()
        self._cache, self._lock = FeatureCache(), threading.Lock()
        self._backbone: Backbone | None = None

    def extract_queued(self, url: str, header: Header) -> Extracted | None:
        fields = _open(url)[0].read(header.entry)
        return None if fields is None else self.extract(url, read_chunk(fields), header.total)

    def extract(self, url: str, chunk: Chunk, total: int) -> Extracted:
        """Features for the model at `url`, of one chunk out of `total` images."""
        history = _open(url)[1]
        with self._lock:
            backbone = history.reading(
                lambda manifest: load_backbone(manifest, history.store, self._backbone)
            )
            self._backbone = backbone
        return extract(chunk, backbone, backbone.precision(bulk=total >= BULK_IMAGES), self._cache)

    def settle(self, url: str, sample: Sequence[Header]) -> None:
        queue, history = _open(url)
        chunks = [read_chunk(fields) for header in sample if (fields := queue.read(header.entry))]
        if (manifest := history.read().current).backbone is None:
            total = sample[0].total or sum(map(len, chunks))
            set_backbone(history, *settle_backbone(manifest.settings, chunks, total))

    def clear_cache(self, digests: list[bytes]) -> None:
        self._cache.forget(digests)
