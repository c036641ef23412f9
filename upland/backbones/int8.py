"""A transformer's linear layers in int8, compiled by OpenVINO.

A few channels of a transformer's activations are far larger than the rest, and would leave the
others no bits. So part of each channel's range is first moved into the weights (SmoothQuant, Xiao
et al. 2023), and a layer whose output is still off stays in floats.
"""

import sys
import warnings
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.export import Dim

from upland.backbones import hardware
from upland.backbones.network import Network
from upland.heap import release_freed_memory

STRENGTHS = (0.5, 0.8)
"""How much of a channel's range moves into the weights. Each layer takes the better."""

MAX_LAYER_ERROR = 0.05
"""Relative error of a layer's output above which it stays in floats."""

CHECK_ROWS = 256


@torch.library.register_fake("aten::fake_quantize_per_tensor_affine_cachemask")  # type: ignore[untyped-decorator]
def _rounded_shape(x: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    """torch lacks this rule, without which it cannot export the rounding for any batch size."""
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)


class RoundedLinear(nn.Module):
    """A linear layer that rounds as int8 does, in the pattern that OpenVINO makes one kernel of.

    `ranges` is [3, inputs]: each input channel's lowest value, highest value and divisor.
    """

    def __init__(self, layer: nn.Linear, ranges: Tensor, largest: int = 127) -> None:
        super().__init__()
        lowest, highest, divisor = ranges
        low, high = (
            min(float((lowest / divisor).min()), 0),
            max(float((highest / divisor).max()), 1e-6),
        )
        self.step = (high - low) / 255
        self.zero = round(-low / self.step)
        weight = layer.weight * divisor
        self.factor = nn.Buffer(1 / divisor)
        self.weight_step = nn.Buffer(weight.abs().amax(1, keepdim=True).clamp_min(1e-12) / largest)
        self.weight = nn.Buffer((weight / self.weight_step).round().to(torch.int8))
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        x = torch.fake_quantize_per_tensor_affine(x * self.factor, self.step, self.zero, 0, 255)
        return nn.functional.linear(x, self.weight.float() * self.weight_step, self.bias)


def _ranges(layer: nn.Linear, rows: Tensor, strength: float) -> Tensor:
    lowest, highest = rows.amin(0), rows.amax(0)
    reach = torch.maximum(highest, -lowest)
    # Only outliers are tamed: a channel that is quiet in the sample may be loud for later classes.
    reach = reach.clamp_min(reach.quantile(0.9) + 1e-6)
    weight_reach = layer.weight.abs().amax(0).clamp_min(1e-4)
    return torch.stack([lowest, highest, reach**strength / weight_reach ** (1 - strength)])


@torch.no_grad()
def calibrate(network: Network, images: Tensor) -> dict[str, Tensor]:
    """The ranges of the layers that int8 suits, by layer name, from some preprocessed images."""
    names = {layer: name for name, layer in network.named_modules() if type(layer) is nn.Linear}
    found = {}

    def measure(layer: nn.Linear, inputs: tuple[Tensor], output: Tensor) -> None:
        if inputs[0].ndim < 3:  # Not over tokens, so too little work to matter.
            return
        rows, exact = inputs[0].flatten(0, -2), output.flatten(0, -2)
        # Errors are measured on images that the ranges have not seen, or clipping would not show.
        cut = len(rows) * 3 // 4
        check = torch.linspace(cut, len(rows) - 1, CHECK_ROWS).long()
        spread = (exact[check] - exact[check].mean(0)).norm(dim=1)
        errors = {}
        for strength in STRENGTHS:
            rounded = RoundedLinear(layer, _ranges(layer, rows[:cut], strength))(rows[check])
            errors[strength] = float(((rounded - exact[check]).norm(dim=1) / spread).mean())
        best = min(errors, key=errors.__getitem__)
        if errors[best] < MAX_LAYER_ERROR:
            found[names[layer]] = _ranges(layer, rows, best).cpu()

    hooks = [layer.register_forward_hook(measure) for layer in names]
    try:
        network(images)
    finally:
        for hook in hooks:
            hook.remove()
    return found


@torch.no_grad()
def compile_int8(network: Network, ranges: Mapping[str, Tensor]) -> Callable[[Tensor], Tensor]:
    """Compile `network`, which is used up, for this CPU. Takes a few seconds."""
    # OpenVINO reports its own import over the network unless this module cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    for name, layer_ranges in ranges.items():
        layer = network.get_submodule(name)
        assert isinstance(layer, nn.Linear)
        network.set_submodule(
            name, RoundedLinear(layer, layer_ranges, hardware.largest_int8_weight())
        )
    release_freed_memory()
    shape = 3 * network.views, network.size, network.size
    example = torch.zeros(2, *shape)
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(network, (example,), dynamic_shapes=[{0: Dim.DYNAMIC}])
        graph = openvino.convert_model(program, input=[-1, *shape])
    release_freed_memory()
    settings = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "bf16" if hardware.float_precision() == "bfloat16" else "f32",
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.Core().compile_model(graph, "CPU", settings).create_infer_request()
    return lambda images: torch.from_numpy(request.infer(images.contiguous().numpy())[0])
