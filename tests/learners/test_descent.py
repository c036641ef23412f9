import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, linear, one_hot

from upland.learners.papers.descent import Descent, one_thread
from upland.learners.papers.network import Layer, forward, initial, seeded

FEATURES = torch.randn(16, 6, generator=seeded(0))
LABELS = torch.arange(16) % 3


def by_autograd(network, make_optimiser, loss, steps=5):
    network = tuple(Layer(*(t.clone().requires_grad_() for t in layer)) for layer in network)
    optimiser = make_optimiser([tensor for layer in network for tensor in layer])
    for _ in range(steps):
        optimiser.zero_grad()
        loss(network).backward()
        optimiser.step()
    return network


@pytest.mark.parametrize("hidden", [[], [5], [5, 4, 4]])
@pytest.mark.parametrize("optimiser", ["sgd", "rmsprop"])
def test_descent_takes_the_steps_that_torch_takes(hidden, optimiser):
    network = initial([6, *hidden, 3], seeded(1))
    descent = Descent(network, optimiser, 0.01, momentum=0.9)
    for _ in range(5):
        descent.step(FEATURES, one_hot(LABELS).float())
    make = {
        "sgd": lambda weights: torch.optim.SGD(weights, 0.01, momentum=0.9),
        "rmsprop": lambda weights: torch.optim.RMSprop(weights, 0.01, alpha=0.9, eps=1e-12),
    }[optimiser]
    expected = by_autograd(network, make, lambda n: cross_entropy(forward(n, FEATURES), LABELS))
    torch.testing.assert_close(descent.network(), expected, atol=1e-4, rtol=0)


def test_one_output_after_a_zero_offset_is_a_sigmoid():
    network, labels = initial([6, 1], seeded(1)), LABELS % 2
    descent = Descent(network, "sgd", 0.1)
    for _ in range(5):
        descent.step(FEATURES, one_hot(labels).float(), torch.zeros(16, 2))

    def loss(network):
        return binary_cross_entropy_with_logits(forward(network, FEATURES)[:, 0], labels.float())

    expected = by_autograd(network, lambda weights: torch.optim.SGD(weights, 0.1), loss)
    torch.testing.assert_close(descent.network(), expected)


def test_dropout_follows_every_hidden_layer_but_the_first():
    network, twin = initial([6, 5, 8, 3], seeded(1)), seeded(2)
    descent = Descent(network, "sgd", 0.1, dropout=0.5, generator=seeded(2))
    for _ in range(5):
        descent.step(FEATURES, one_hot(LABELS).float())

    def loss(network):
        hidden = (
            forward(network[:2], FEATURES).relu() * 2 * (torch.rand(16, 8, generator=twin) < 0.5)
        )
        return cross_entropy(linear(hidden, *network[2]), LABELS)

    expected = by_autograd(network, lambda weights: torch.optim.SGD(weights, 0.1), loss)
    torch.testing.assert_close(descent.network(), expected)


def test_the_number_of_threads_is_restored_after_a_failure():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with pytest.raises(KeyError), one_thread():
            raise KeyError
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
