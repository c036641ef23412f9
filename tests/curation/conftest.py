import numpy as np
import pytest
import torch


@pytest.fixture(scope="module")
def shuffled(data):
    """The features and labels of CIFAR-100's training images."""
    with np.load(data / "features/cifar100-dinov2s-112.npz") as arrays:
        order = np.random.default_rng(0).permutation(50_000)
        return torch.from_numpy(arrays["train_features"][order]), arrays["train_labels"][order]
