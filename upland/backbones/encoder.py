"""Running one network in the cheapest arithmetic that leaves its features as they are."""

import logging
import threading
from collections.abc import Callable, Sequence

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from upland.backbones import hardware
from upland.backbones.hardware import Precision
from upland.backbones.int8 import compile_int8
from upland.backbones.network import Network, Pixels, stack
from upland.backbones.spec import NetworkSpec
from upland.errors import UsageError
from upland.heap import release_freed_memory
from upland.progress import check_stopped

log = logging.getLogger(__name__)

GUARD_IMAGES = 4
GUARD_COSINE = 0.98
"""Mean cosine to the float32 features below which a cheaper precision is given up."""
GUARD_CENTRED_COSINE = 0.95
"""The same for what sets the images apart, which is all that weighted layers keep."""

BATCH_PIXELS = {"cpu": 4 * 224**2, "cuda": 256 * 224**2}
"""Input pixels in one forward pass: what fits a CPU's caches, and what fills a GPU."""

ADAPTED, RANGES = "adapted/", "ranges/"


class Encoder:
    """Runs a network as `spec` says. Safe to share between threads, which take turns.

    `tuning` is the safetensors file that `tuned` made with the spec.
    """

    def __init__(self, spec: NetworkSpec, tuning: bytes = b"") -> None:
        self.spec, self.tuning = spec, tuning
        tensors = safetensors.torch.load(tuning) if tuning else {}
        self.adapted, self._ranges = (
            {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
            for prefix in (ADAPTED, RANGES)
        )
        self._device = hardware.device()
        self._batch_size = max(1, BATCH_PIXELS[self._device.type] // spec.size**2 // spec.views)
        self._forwards: dict[Precision, Callable[[Tensor], Tensor]] = {}
        self._turn = threading.Lock()

    def __str__(self) -> str:
        return str(self.spec)

    def network(self) -> Network:
        """A float32 copy of its own, on the CPU."""
        return Network(self.spec, self.adapted)

    @torch.no_grad()
    def extract(self, images: Sequence[Pixels], precision: Precision) -> Tensor:
        """Float32 features [images, width], on the CPU."""
        with self._turn:
            probe = images[:: max(1, len(images) // GUARD_IMAGES)][:GUARD_IMAGES]
            forward = self._guarded(precision, probe)
            features = self._in_batches(forward, images)
            if precision != "float32" and not features.isfinite().all():  # float16 can overflow.
                features = self._in_batches(self._guarded("float32", ()), images)
            return features

    def outputs(self, images: Sequence[Pixels], precision: Precision) -> NDArray[np.float16]:
        """The same, as they are stored."""
        if not (rounded := self.extract(images, precision).half()).isfinite().all():
            raise UsageError(f"{self.spec} gives features beyond float16; use another backbone")
        return rounded.numpy()

    def _in_batches(self, forward: Callable[[Tensor], Tensor], images: Sequence[Pixels]) -> Tensor:
        parts: list[Tensor] = []
        done = 0
        while done < len(images):
            check_stopped()
            batch = images[done : done + self._batch_size]
            try:
                parts.append(forward(stack(batch, self.spec, self._device)))
                done += len(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self._batch_size = len(batch) // 2
                log.warning("Out of memory; going on with batches of %d.", self._batch_size)
        return torch.cat(parts).float().cpu()

    def _guarded(self, precision: Precision, probe: Sequence[Pixels]) -> Callable[[Tensor], Tensor]:
        """The forward pass in `precision`, or in the next dearer one if that changes features."""
        if precision in self._forwards:
            return self._forwards[precision]
        network = self.network()
        if precision == "float32":
            release_freed_memory()
            return self._forwards.setdefault(precision, self._build(network, precision))
        exact = self._in_batches(self._build(network, "float32"), probe)
        try:
            forward = self._build(network, precision)
            cheap = self._in_batches(forward, probe)
            trouble = _difference(cheap, exact, GUARD_COSINE)
            if precision == "compiled" and self.spec.pooling == "layers" and not trouble:
                centre = exact.mean(0)
                trouble = _difference(cheap - centre, exact - centre, GUARD_CENTRED_COSINE)
        except Exception as error:  # Some networks use an operation that a precision lacks.
            trouble = f"fails with {type(error).__name__}"
        if trouble:
            dearer = hardware.float_precision() if precision == "compiled" else "float32"
            log.warning("%s in %s: %s. Using %s.", self.spec, precision, trouble, dearer)
            forward = self._guarded(dearer, probe)
        del network
        release_freed_memory()
        return self._forwards.setdefault(precision, forward)

    def _build(self, network: Network, precision: Precision) -> Callable[[Tensor], Tensor]:
        """Converts `network` in place."""
        if precision == "compiled":
            return compile_int8(network, self._ranges)
        dtype = getattr(torch, precision)
        network.to(self._device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return lambda images: network(images.to(dtype, memory_format=torch.channels_last))


def _difference(cheap: Tensor, exact: Tensor, least_cosine: float) -> str:
    cosine = float(torch.cosine_similarity(cheap, exact).mean())
    return "" if cosine >= least_cosine else f"features have a cosine of {cosine:.3f}"
