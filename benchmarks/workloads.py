"""Class folders that nothing was tuned to, of any size, made from Fashion-MNIST.

An image has one garment in each of its three colour channels, which gives 1,000 classes.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from upland.images.datasets import fashion_mnist

PHOTO_PIXELS = (4000, 3000)


@dataclass(frozen=True)
class Workload:
    images: int
    classes: int
    photos: bool = False
    """Whether they are 12-megapixel JPEG files of about 3 MB, or thumbnails."""

    def write(self, folder: Path, first_class: int = 0) -> Path:
        garments, random = fashion_mnist()[0], np.random.default_rng(first_class)
        kinds = np.unique(garments.labels, return_inverse=True)[1]
        of_kind = [np.flatnonzero(kinds == kind) for kind in range(10)]
        grain = random.integers(0, 256, (*PHOTO_PIXELS[::-1], 3), np.uint8) if self.photos else None
        for number in range(self.images):
            name = first_class + number % self.classes
            rows = [random.choice(of_kind[int(digit)]) for digit in f"{name * 371 % 1000:03}"]
            image = Image.fromarray(np.dstack(list(garments.images[rows])))
            (place := folder / f"class-{name}").mkdir(parents=True, exist_ok=True)
            if grain is None:
                image.save(place / f"{number}.png")
            else:
                large = image.resize(PHOTO_PIXELS, Image.Resampling.NEAREST)
                Image.blend(large, Image.fromarray(grain), 0.08).save(
                    place / f"{number}.jpg", quality=90
                )
        return folder


WORKLOADS = {
    "few": Workload(10, 2),
    "tenth": Workload(1000, 2),
    "many": Workload(10_000, 2),
    "wide-tenth": Workload(1000, 100),
    "wide": Workload(10_000, 1000),
    "few-photos": Workload(10, 2, photos=True),
    "photos": Workload(300, 2, photos=True),
}
"""10,000 such photos would take 30 GB."""
