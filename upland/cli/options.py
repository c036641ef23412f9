"""The options that several commands share."""

import functools
import inspect
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from upland.errors import UsageError
from upland.images.reading import FRAMES_PER_SECOND, Reading
from upland.settings import Settings

Model = Annotated[
    str, Option("--model", "-m", envvar="UPLAND_MODEL", help="A file or a Redis URL.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV.")]
Paths = Annotated[list[Path], Argument(help="Folders, zip or tar files, lists, images or videos.")]
Label = Annotated[str | None, Option(help="One class for all images. Otherwise folders name them.")]
LabelsFrom = Annotated[
    str | None, Option(help="`folders`, or a list of labels inside the folder or archive.")
]
Report = Annotated[Path | None, Option(help="Write a self-contained HTML report here.")]
VersionOption = Annotated[
    str | None, Option("--version", help="A kept version or a tag. Default: the current version.")
]
UnknownRate = Annotated[
    float, Option(help="The share of known classes' images that may be called unknown.")
]
ImageStore = Annotated[
    str | None, Option(help="For a model in Redis: a folder, or a URL such as s3://, for pictures.")
]


def _creation_flags(
    learner: Annotated[
        str | None, Option(help="analytic (default), hiland, ias or hiland-ias.")
    ] = None,
    preset: Annotated[str | None, Option(help="fast, balanced (default) or best.")] = None,
    backbone: Annotated[str | None, Option(help="Any timm model, by name or weights file.")] = None,
    size: Annotated[int | None, Option(help="The backbone's input, in pixels.")] = None,
    pooling: Annotated[
        str | None, Option(help="The backbone's output: own, tokens, centre, map or layers.")
    ] = None,
    memory: Annotated[
        str | None, Option(metavar="N", help="Keep at most so many exemplars, or `all`.")
    ] = None,
    selection: Annotated[
        str | None, Option(help="Of exemplars: random (default) or herding.")
    ] = None,
    seed: Annotated[int | None, Option(help="Fixes all randomness.")] = None,
    option: Annotated[list[str] | None, Option(help="NAME=VALUE, for the learner.")] = None,
    images: Annotated[
        bool | None, Option("--images/--no-images", help="Keep a reduced copy of each image.")
    ] = None,
    image_store: ImageStore = None,
) -> None:
    """Only its signature is used."""


def _reading_flags(
    labels_from: LabelsFrom = None,
    path_column: Annotated[str | None, Option(help="A list's column of images.")] = None,
    label_column: Annotated[str | None, Option(help="A list's column of labels.")] = None,
    zip_encoding: Annotated[
        str | None, Option(help="Of names in a zip from Windows, such as gbk or cp932.")
    ] = None,
    fps: Annotated[
        float, Option(help="The frames to look at in a second of video.")
    ] = FRAMES_PER_SECOND,
) -> None:
    """Only its signature is used."""


def _settings(option: list[str] | None, **given: Any) -> Settings:
    return Settings.of(**given, options=dict(map(_name_and_value, option or ())) or None)


def _with_flags(
    name: str, declared: Callable[..., None], make: Callable[..., object]
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Turns a command's parameter of this `name` into the `declared` flags."""
    flags = inspect.signature(declared).parameters

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_flags(**values: Any) -> None:
            made = make(**{flag: values.pop(flag) for flag in flags})
            command(**{name: made}, **values)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != name]
        parameters = [*own, *flags.values()]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_flags

    return decorate


with_settings = _with_flags("settings", _creation_flags, _settings)
with_reading = _with_flags("reading", _reading_flags, Reading)


def _name_and_value(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--option {text} has no value; write NAME=VALUE")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def check_format(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise UsageError("--csv and --json exclude each other; give one")


def check_output(path: Path | None, model: str | None = None, inputs: Sequence[Path] = ()) -> None:
    """Before the work rather than after it."""
    if path is None:
        return
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}; give a file in a folder that exists")
    if model and path.exists() and Path(model).exists() and path.samefile(model):
        raise UsageError(f"{path} is the model itself; give another file")
    if path.exists() and any(given.exists() and given.samefile(path) for given in inputs):
        raise UsageError(f"{path} is an input; give another file for the report")
