"""A version's backbone, ready to run."""

import threading
from typing import TYPE_CHECKING

from upland.storage.version import Version

if TYPE_CHECKING:
    from upland.backbones.backbone import Backbone


class Backbones:
    """Holds on to the last one, since loading takes seconds. Safe to share between threads."""

    def __init__(self) -> None:
        self._last: Backbone | None = None
        self._loading = threading.Lock()

    def of(self, version: Version) -> Backbone:
        """Networks that the last one had too are not loaded again."""
        from upland.backbones.backbone import Backbone

        assert version.backbone
        with self._loading:
            if (last := self._last) is None or last.spec != version.backbone:
                last = Backbone(version.backbone, version.parts, last.encoders if last else ())
            self._last = last
            return last

    def hold(self, backbone: Backbone) -> None:
        self._last = backbone
