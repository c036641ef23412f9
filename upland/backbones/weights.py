"""Finding a timm model's weights, on the model hub or on disk."""

import functools
import hashlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upland.backbones.presets import REVISIONS, Recipe
from upland.backbones.spec import BackboneChoice, NetworkSpec
from upland.errors import UsageError

if TYPE_CHECKING:
    from timm.models import PretrainedCfg

FOLDER_VARIABLE = "UPLAND_WEIGHTS"
HUB_FILENAMES = ["model.safetensors", "open_clip_model.safetensors", "pytorch_model.bin"]
"""timm reads the last with torch's loader for plain tensors, which runs nothing."""


def describe(choice: BackboneChoice) -> NetworkSpec:
    """The spec of a timm model, given by name or as a weights file, with its own preprocessing."""
    name, file = identify(choice.backbone or "")
    config = _config(name)
    return NetworkSpec(
        name=name,
        file=str(file) if file else None,
        weights=_digest(file or _find(name)),
        size=choice.size or config.input_size[-1],
        pooling=choice.pooling or "own",
        interpolation=choice.interpolation
        or ("bilinear" if config.interpolation == "bilinear" else "bicubic"),
        mean=config.mean,
        std=config.std,
    )


@functools.cache
def work(recipe: Recipe) -> float:
    """A transformer's multiplications for one image, roughly. It needs no weights."""
    import timm
    import torch

    with torch.device("meta"):
        trunk: Any = timm.create_model(identify(recipe.backbone)[0], img_size=recipe.size)
    tokens = trunk.patch_embed.num_patches + trunk.num_prefix_tokens
    attention = 2 * len(trunk.blocks) * tokens * trunk.embed_dim
    linear = sum(weight.numel() for weight in trunk.blocks.parameters())
    return float(recipe.views * tokens * (linear + attention))


def identify(backbone: str) -> tuple[str, Path | None]:
    """The timm name, and the weights file if one was given. Raises for a name that timm lacks."""
    path = Path(backbone).expanduser()
    if path.is_dir() and not _known(backbone):
        path /= "model.safetensors"
    name, file = (_architecture(path), path.absolute()) if path.is_file() else (backbone, None)
    _config(name)
    return name, file


def locate(spec: NetworkSpec) -> Path:
    """The weights file that `spec` records, and no other."""
    path = Path(spec.file) if spec.file and Path(spec.file).is_file() else _find(spec.name)
    if _digest(path) != spec.weights:
        raise UsageError(
            f"{path} is not the {spec.name} that this model was learned with; put the original in "
            f"a folder as {spec.name}.safetensors and set {FOLDER_VARIABLE} to that folder"
        )
    return path


def _architecture(file: Path) -> str:
    """A file is named after its model, or has timm's config.json beside it."""
    config_file = file.with_name("config.json")
    if _known(file.stem) or not config_file.is_file():
        return file.stem
    try:
        config = json.loads(config_file.read_bytes())
        tag = config.get("pretrained_cfg", {}).get("tag")
        return ".".join(filter(None, [config["architecture"], tag]))
    except ValueError, KeyError, AttributeError, TypeError:
        raise UsageError(f"{config_file} is not timm's; name the file after its model") from None


def _known(name: str) -> PretrainedCfg | None:
    import timm  # Slow and large, and a coordinator never looks for weights.

    try:
        return timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # A known architecture with an unknown tag.
        return None


def _config(name: str) -> PretrainedCfg:
    if (config := _known(name)) is None:
        raise UsageError(
            f"{name!r} is not a timm model; give a name such as resnet50.a1_in1k, "
            "or a weights file named after its model"
        )
    return config


def _find(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    folder = os.environ.get(FOLDER_VARIABLE)
    if folder and (local := Path(folder, f"{name}.safetensors")).is_file():
        return local
    config = _config(name)
    repository, revision = config.hf_hub_id or name, REVISIONS.get(name)
    filenames = [config.hf_hub_filename] if config.hf_hub_filename else HUB_FILENAMES
    # The hub's client would ask the network about a cached file on every start.
    for filename in filenames:
        if isinstance(
            cached := try_to_load_from_cache(repository, filename, revision=revision), str
        ):
            return Path(cached)
    for filename in filenames:
        try:
            return Path(hf_hub_download(repository, filename, revision=revision))
        except Exception as error:  # Its HTTP library's errors pass through, and share no base.
            failure = error
            if not _is_not_found(error):
                break
    raise UsageError(
        f"cannot download {name} ({type(failure).__name__}); put {name}.safetensors in a folder "
        f"and set {FOLDER_VARIABLE} to that folder"
    ) from failure


def _is_not_found(error: Exception) -> bool:
    """The client has one error for a missing file and for a missing network."""
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    return any(getattr(response, "status_code", None) == 404 for response in responses)


def _digest(path: Path) -> str:
    status = path.stat()
    return _digest_once(path, status.st_size, status.st_mtime_ns)


@functools.lru_cache
def _digest_once(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
