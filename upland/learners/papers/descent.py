"""Gradient descent on the cross-entropy of a small network.

The gradient is written out and all weights lie in one vector, because at these sizes the
bookkeeping of autograd and `torch.optim` costs more than the arithmetic. `benchmarks.descent`
measures by how much.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor

from upland.learners.papers.network import Layer, Network

Optimiser = Literal["sgd", "rmsprop"]

RHO = 0.9
EPSILON = 1e-7


@contextmanager
def one_thread() -> Iterator[None]:
    """Rounding depends on the number of threads, and a seed must give one result everywhere."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Descent:
    """Trains a copy of `network`, one batch a call, on a GPU if there is one.

    `momentum` is SGD's, `decay` is decoupled weight decay, and `dropout` follows every hidden layer
    but the first.
    """

    def __init__(
        self,
        network: Network,
        optimiser: Optimiser,
        rate: float,
        *,
        momentum: float = 0.0,
        decay: float = 0.0,
        dropout: float = 0.0,
        generator: torch.Generator | None = None,
    ) -> None:
        self.rate = rate
        self._optimiser, self._momentum, self._decay = optimiser, momentum, decay
        self._keep, self._generator = 1 - dropout, generator
        self._weights = torch.cat([tensor.flatten() for layer in network for tensor in layer])
        self._weights = self._weights.to("cuda" if torch.cuda.is_available() else "cpu")
        self._gradient = torch.zeros_like(self._weights)
        self._average = torch.zeros_like(self._weights)
        self._layers = _views(self._weights, network)
        self._gradients = _views(self._gradient, network)
        self._transposed = [layer.weight.T for layer in self._layers]
        self._floor = self._weights.new_tensor((1 - RHO) * EPSILON**2)
        self._noted, self._notes = torch.zeros_like(self._weights), 0

    def note(self) -> None:
        """Count the present weights into the next `network`."""
        self._noted += self._weights
        self._notes += 1

    def network(self) -> Network:
        """A copy of the weights: the mean of those noted since the last call, if any were."""
        vector = self._noted / self._notes if self._notes else self._weights
        self._noted, self._notes = torch.zeros_like(vector), 0
        return tuple(Layer(w.clone(), b.clone()) for w, b in _views(vector.cpu(), self._layers))

    def step(self, features: Tensor, targets: Tensor, offsets: Tensor | None = None) -> None:
        """Learn from a batch with one-hot `targets`.

        `offsets` are fixed logits, one for each target, and the outputs are added to the last of
        them. One output after an offset of zero is thus a sigmoid.
        """
        device = self._weights.device
        inputs, targets = [features.to(device)], targets.to(device)
        for layer, weight in zip(self._layers[:-1], self._transposed, strict=False):
            inputs.append(torch.addmm(layer.bias, inputs[-1], weight).relu_())
            if self._keep < 1 and len(inputs) > 2:
                kept = torch.rand(inputs[-1].shape, generator=self._generator).lt_(self._keep)
                inputs[-1].mul_(kept.to(device)).div_(self._keep)
        logits = torch.addmm(self._layers[-1].bias, inputs[-1], self._transposed[-1])
        if offsets is None:
            error = logits.softmax(1).sub_(targets)
        else:
            own, joined = slice(-logits.shape[1], None), offsets.to(device, copy=True)
            joined[:, own] += logits
            error = joined.softmax(1).sub_(targets)[:, own]
        error.div_(features.shape[0])
        for depth in reversed(range(len(inputs))):
            torch.mm(error.T, inputs[depth], out=self._gradients[depth].weight)
            torch.sum(error, 0, out=self._gradients[depth].bias)
            if depth:
                error = torch.mm(error, self._layers[depth].weight).mul_(inputs[depth].sign_())
            if self._keep < 1 and depth > 1:
                error.div_(self._keep)
        self._update()

    def _update(self) -> None:
        gradient, average = self._gradient, self._average
        if self._decay:
            self._weights.mul_(1 - self.rate * self._decay)
        if self._optimiser == "sgd":
            torch.add(gradient, average, alpha=self._momentum, out=average)
            self._weights.sub_(average, alpha=self.rate)
            return
        # Epsilon inside the average also keeps dead units clear of slow, subnormal numbers.
        torch.add(self._floor, average, alpha=RHO, out=average)
        average.addcmul_(gradient, gradient, value=1 - RHO)
        self._weights.addcmul_(gradient, average.rsqrt(), value=-self.rate)


def _views(vector: Tensor, like: Network) -> Network:
    parts = iter(vector.split([tensor.numel() for layer in like for tensor in layer]))
    return tuple(Layer(next(parts).view_as(layer.weight), next(parts)) for layer in like)
