import numpy as np
import pytest


@pytest.fixture
def npz(tmp_path):
    """npz("abc") writes features of those classes, far apart. Keywords replace or drop arrays."""

    def write(names, **changes):
        random, arrays = np.random.default_rng(0), {"class_names": np.array(list(names))}
        for part, each in (("train", 6), ("test", 2)):
            labels = np.repeat(np.arange(len(names)), each)
            noise = random.normal(0, 0.02, (len(labels), len(names)))
            arrays |= {f"{part}_features": np.eye(len(names))[labels] + noise}
            arrays |= {f"{part}_labels": labels}
        kept = {name: array for name, array in (arrays | changes).items() if array is not None}
        np.savez(tmp_path / "features.npz", **kept)
        return tmp_path / "features.npz"

    return write
