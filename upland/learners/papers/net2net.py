"""Ways to grow a network without changing what it computes (Chen et al. 2016)."""

import torch

from upland.learners.papers.network import Layer, Network

GUIDELINES = ((2, 0), (4, 0), (1, 1), (1, 2), (2, 1), (4, 1))
"""IAS, appendix C: the factor on the last hidden layer's width, and the layers added after it."""

NOISE = 0.1
"""How far copies of a unit differ, in standard deviations of the outgoing weights."""


def widen(network: Network, factor: int, generator: torch.Generator) -> Network:
    """Net2WiderNet: `factor` copies of each unit of the last hidden layer share its output.

    Equal copies would stay equal for ever, so their shares differ by noise that sums to zero.
    """
    *before, hidden, output = network
    noise = torch.randn(len(output.bias), factor, len(hidden.bias), generator=generator)
    noise = (noise - noise.mean(1, keepdim=True)) * NOISE * output.weight.std(correction=0)
    shares = output.weight[:, None] / factor + noise
    copies = Layer(hidden.weight.repeat(factor, 1), hidden.bias.repeat(factor))
    return (*before, copies, Layer(shares.flatten(1), output.bias))


def deepen(network: Network) -> Network:
    """Net2DeeperNet: an identity after the last hidden layer, whose ReLU has nothing to cut."""
    width = len(network[-2].bias)
    return (*network[:-1], Layer(torch.eye(width), torch.zeros(width)), network[-1])


def candidates(network: Network, generator: torch.Generator) -> list[Network]:
    """The six architectures that IAS tries."""
    grown = []
    for factor, layers in GUIDELINES:
        candidate = widen(network, factor, generator)
        for _ in range(layers):
            candidate = deepen(candidate)
        grown.append(candidate)
    return grown


def add_outputs(
    network: Network, count: int, deviation: float | None, generator: torch.Generator
) -> Network:
    """IAS, section 2.3: outputs for new classes, with weights of this `deviation` and no bias.

    With None they have the mean and the spread of the existing outputs, as appendix B proposes.
    """
    weight, bias = network[-1]
    weights, biases = torch.randn(count, weight.shape[1], generator=generator), torch.zeros(count)
    if deviation is None:
        weights = weight.mean(0) + weights * (weight - weight.mean(0)).std(correction=0)
        biases += bias.mean()
    else:
        weights *= deviation
    return (*network[:-1], Layer(torch.cat([weight, weights]), torch.cat([bias, biases])))
