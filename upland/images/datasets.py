"""Public data sets, from the user's folder or downloaded once."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from upland.errors import UsageError
from upland.images import layout
from upland.images.archives import Archive
from upland.images.cifar import read_official
from upland.images.downloads import download
from upland.images.folders import file_item
from upland.images.idx import read_idx
from upland.images.item import Item, reason
from upland.images.memory import from_memory
from upland.images.names import class_name
from upland.images.scanner import absolute, scan_split

FASHION_CLASSES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)
FASHION_SYSTEM_FOLDER = Path("/usr/share/datasets/fashion-mnist")  # Debian's package

MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
MNIST_MD5 = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}
FASHION_URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
FASHION_MD5 = {
    "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
}
CIFAR_URL = "https://www.cs.toronto.edu/~kriz/"
CIFAR_MD5 = {"cifar-100-binary.tar.gz": "03b5dce01913d631647c71ecec9e9cb8"}


@dataclass
class Split:
    """Training or test images, N x H x W or N x H x W x C, with a label each."""

    images: NDArray[np.uint8]
    labels: list[str]

    def items(self) -> list[Item]:
        return from_memory(list(self.images), self.labels)


def mnist(folder: Path | None = None) -> tuple[Split, Split]:
    """The training and test digits, labelled "0" to "9", in the official order."""
    folder = folder or download(MNIST_URL, MNIST_MD5, "mnist")
    digits = tuple("0123456789")
    return _idx_split(folder, "train", digits), _idx_split(folder, "t10k", digits)


def fashion_mnist(folder: Path | None = None) -> tuple[Split, Split]:
    """The training and test images, labelled from `FASHION_CLASSES`, in the official order."""
    if folder is None and FASHION_SYSTEM_FOLDER.is_dir():
        folder = FASHION_SYSTEM_FOLDER
    folder = folder or download(FASHION_URL, FASHION_MD5, "fashion-mnist")
    return _idx_split(folder, "train", FASHION_CLASSES), _idx_split(folder, "t10k", FASHION_CLASSES)


def cifar100(folder: Path | None = None) -> tuple[list[Item], list[Item]]:
    """The training and test images under their fine labels, taken from each class in turn."""
    folder = absolute(folder or download(CIFAR_URL, CIFAR_MD5, "cifar100"))
    if not folder.exists():
        raise UsageError(f"{folder} does not exist; give CIFAR-100's folder with --data")
    if official := read_official(folder):
        train, test = (Split(*part).items() for part in official)
    elif (zips := sorted(folder.glob("[!.]*.zip"))) and not (folder / "train").is_dir():
        trees = [Archive(path).tree() for path in zips]
        train, test = (
            [item for tree in trees for item in layout.by_folder(tree.inside(part)).items]
            for part in ("train", "test")
        )
        if not (train and test):
            raise UsageError(f"the zips in {folder} lack train/ or test/; check --data")
    else:
        train, test = (listing.items for listing in scan_split(folder))
    return layout.interleave(train), layout.interleave(test)


def cub200(folder: Path | None) -> tuple[list[Item], list[Item]]:
    """The official split of an unpacked CUB_200_2011, taken from each class in turn."""
    if folder is None:
        raise UsageError("CUB-200 is not downloaded for you; give CUB_200_2011 with --data")
    folder = absolute(folder)
    if (folder / "CUB_200_2011").is_dir():
        folder /= "CUB_200_2011"
    paths, classes, names, in_training = (
        _cub_table(folder / f"{name}.txt")
        for name in ("images", "image_class_labels", "classes", "train_test_split")
    )
    parts: dict[str, list[Item]] = {"1": [], "0": []}
    try:
        for image, path in paths.items():
            label = class_name(names[classes[image]])
            parts[in_training[image]].append(file_item(str(folder / "images" / path), label))
    except KeyError as error:
        raise UsageError(f"the lists in {folder} disagree on {error}; unpack it again") from None
    return layout.interleave(parts["1"]), layout.interleave(parts["0"])


def _idx_split(folder: Path, part: str, names: tuple[str, ...]) -> Split:
    images = read_idx(_idx_file(folder, f"{part}-images", 3), 3)
    labels = read_idx(_idx_file(folder, f"{part}-labels", 1), 1)
    if len(images) != len(labels) or labels.max() >= len(names):
        raise UsageError(f"the {part} labels in {folder} do not fit its images; check --data")
    return Split(images, [names[label] for label in labels.tolist()])


def _idx_file(folder: Path, stem: str, axes: int) -> Path:
    # Some unpackers restore a name with a dot; torchvision keeps the files in raw/.
    for place in (absolute(folder), absolute(folder) / "raw"):
        for name in (f"{stem}-idx{axes}-ubyte", f"{stem}.idx{axes}-ubyte"):
            for path in (place / name, place / f"{name}.gz"):
                if path.is_file():
                    return path
    raise UsageError(
        f"{folder} has no {stem}-idx{axes}-ubyte.gz; give the folder of IDX files with --data"
    )


def _cub_table(path: Path) -> dict[str, str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
        return dict(line.strip().split(maxsplit=1) for line in lines if line.strip())
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{path} cannot be read ({reason(error)}); give the unpacked CUB_200_2011 with --data"
        ) from error
