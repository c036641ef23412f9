"""A learner's tensors in a store."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from upland.learners.calibrated import Calibrated
from upland.model.manifest import Manifest
from upland.storage.blobs import Blobs, Pages
from upland.storage.store import Store


class StoredLearner(Mapping[str, Tensor]):
    """A version's learner, whose tensors are fetched as it looks them up."""

    def __init__(self, manifest: Manifest, store: Store) -> None:
        self.pages, self.settings, self._store = manifest.learner, manifest.settings, store
        self._held: dict[str, Tensor] = {}
        self.learner = Calibrated(manifest.settings.new_learner(), self)

    def save(self, blobs: Blobs) -> dict[str, Pages]:
        """Store the learner as it is now. A tensor that it still holds is not even hashed."""
        state = self.learner.state()
        self.pages = {
            name: self.pages[name]
            if self._held.get(name) is tensor
            else blobs.put_array(tensor.numpy())
            for name, tensor in state.items()
        }
        self._held = state
        return self.pages

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._held:
            self._held[name] = torch.from_numpy(
                Blobs(self._store).get_arrays([self.pages[name]])[0]
            )
        return self._held[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.pages)

    def __len__(self) -> int:
        return len(self.pages)
