"""`Descent`, whose gradient is written out, beside autograd with `torch.optim`, on one thread."""

import timeit
from collections.abc import Callable

import torch
from torch.nn.functional import cross_entropy, one_hot

from upland.learners.papers.descent import Descent, Optimiser
from upland.learners.papers.network import Layer, forward, initial, seeded

CASES: dict[str, tuple[list[int], int, Optimiser]] = {
    "hiland": ([1536, 10], 200, "sgd"),
    "hiland-ias": ([384, 16, 10], 200, "sgd"),
    "ias": ([784, 64, 10], 128, "rmsprop"),
    "ias, as in the paper": ([784, 16, 16, 10], 32, "rmsprop"),
}


def microseconds(step: Callable[[], object]) -> float:
    return min(timeit.repeat(step, number=500, repeat=5)) / 500 * 1e6


def compare(sizes: list[int], rows: int, kind: Optimiser) -> tuple[float, float]:
    features, labels = torch.randn(rows, sizes[0]), torch.arange(rows) % sizes[-1]
    network, targets = initial(sizes, seeded(0)), one_hot(labels).float()
    ours = Descent(network, kind, 1e-4, momentum=0.9)
    theirs = tuple(Layer(*(t.clone().requires_grad_() for t in layer)) for layer in network)
    weights = [tensor for layer in theirs for tensor in layer]
    optimiser = (
        torch.optim.SGD(weights, 1e-4, momentum=0.9, fused=True)
        if kind == "sgd"
        else torch.optim.RMSprop(weights, 1e-4, alpha=0.9, foreach=True)
    )

    def by_autograd() -> None:
        optimiser.zero_grad()
        cross_entropy(forward(theirs, features), labels).backward()
        optimiser.step()

    return microseconds(lambda: ours.step(features, targets)), microseconds(by_autograd)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, case in CASES.items():
        written, library = compare(*case)
        print(f"{name:22}{written:7.0f} µs against {library:5.0f}: {library / written:.1f}x")
