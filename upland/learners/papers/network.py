"""A perceptron with ReLU between its layers, as plain tensors that are never changed in place."""

from collections.abc import Sequence
from itertools import count, pairwise, takewhile
from typing import NamedTuple

import torch
from torch import Tensor, nn

from upland.learners.protocol import State

LENGTH = 20.0


class Layer(NamedTuple):
    weight: Tensor
    """[outputs, inputs]"""

    bias: Tensor


Network = tuple[Layer, ...]


def seeded(seed: int) -> torch.Generator:
    """A generator of one's own, for a seed of any size or sign."""
    return torch.Generator().manual_seed(seed % 2**63)


def draw_seed(generator: torch.Generator) -> int:
    return int(torch.randint(2**62, (), generator=generator))


def initial(sizes: Sequence[int], generator: torch.Generator) -> Network:
    """A new network from `sizes[0]` inputs to `sizes[-1]` outputs, drawn as `nn.Linear` is."""

    def uniform(*shape: int, inputs: int) -> Tensor:
        bound = inputs**-0.5
        return torch.empty(shape).uniform_(-bound, bound, generator=generator)

    return tuple(
        Layer(uniform(outputs, inputs, inputs=inputs), uniform(outputs, inputs=inputs))
        for inputs, outputs in pairwise(sizes)
    )


def forward(network: Network, features: Tensor) -> Tensor:
    for layer in network[:-1]:
        features = nn.functional.linear(features, *layer).relu()
    return nn.functional.linear(features, *network[-1])


def hidden_sizes(network: Network) -> list[int]:
    return [len(layer.bias) for layer in network[:-1]]


def parameter_count(network: Network) -> int:
    return sum(tensor.numel() for layer in network for tensor in layer)


def is_finite(network: Network) -> bool:
    return all(tensor.isfinite().all() for layer in network for tensor in layer)


def keep_outputs(network: Network, outputs: Tensor) -> Network:
    weight, bias = network[-1]
    return (*network[:-1], Layer(weight[outputs], bias[outputs]))


class Scaling(NamedTuple):
    """Centres and scales features, so that one learning rate suits every backbone."""

    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, features: Tensor, floor: float = 1e-3) -> Scaling:
        """Gives values a mean square of one, or less where rows would be longer than `LENGTH`.

        Rows that are nearly alike are taken to deviate by `floor` times their size.
        """
        mean = features.mean(0)
        deviation = (features - mean).square().mean().sqrt().maximum(floor * mean.abs().mean())
        deviation = deviation * max(1, len(mean) ** 0.5 / LENGTH)
        return cls(mean, deviation if deviation > 0 else torch.tensor(1.0))

    @classmethod
    def none(cls, width: int) -> Scaling:
        return cls(torch.zeros(width), torch.tensor(1.0))

    def apply_(self, features: Tensor) -> Tensor:
        return features.sub_(self.mean).div_(self.deviation)

    def fold(self, network: Network) -> Network:
        """Turn a network on scaled features into the same function of unscaled ones."""
        weight = network[0].weight / self.deviation
        return (Layer(weight, network[0].bias - weight @ self.mean), *network[1:])

    def unfold(self, network: Network) -> Network:
        """The inverse of `fold`."""
        weight, bias = network[0]
        return (Layer(weight * self.deviation, bias + weight @ self.mean), *network[1:])


def to_state(network: Network, prefix: str) -> dict[str, Tensor]:
    return {
        f"{prefix}.{depth}.{name}": tensor
        for depth, layer in enumerate(network)
        for name, tensor in layer._asdict().items()
    }


def from_state(state: State, prefix: str) -> Network:
    names = set(state)
    layers = takewhile(lambda at: f"{at}.bias" in names, (f"{prefix}.{n}" for n in count()))
    return tuple(Layer(state[f"{at}.weight"], state[f"{at}.bias"]) for at in layers)


class Perceptron(nn.Module):
    """A network as a module. It shares the tensors, which is safe as nothing changes them."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.weights = nn.ParameterList(nn.Parameter(layer.weight, False) for layer in network)
        self.biases = nn.ParameterList(nn.Parameter(layer.bias, False) for layer in network)

    def forward(self, features: Tensor) -> Tensor:
        network = tuple(map(Layer, self.weights, self.biases, strict=True))
        return forward(network, features) if network else features[:, :0]
