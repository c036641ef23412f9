import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from upland.sittings import by_size, sittings


def photographed(sizes, seed, classes=5, apart=1, noise=0.3):
    """Features, classes and true sittings, where each class has sittings of these sizes."""
    random = np.random.default_rng(seed)
    truth = np.repeat(np.arange(classes * len(sizes)), sizes * classes)
    columns = truth // len(sizes)
    centres, scenes = (random.normal(size=(n.max() + 1, 300)) for n in (columns, truth))
    features = (
        apart * centres[columns] + scenes[truth] + noise * random.normal(size=(len(truth), 300))
    )
    order = random.permutation(len(truth))
    return (torch.tensor(each[order]) for each in (features, columns, truth))


@given(st.lists(st.integers(1, 4), min_size=3, max_size=6), st.integers(0, 99))
def test_sittings_are_found_and_none_is_made_up(sizes, seed):
    features, columns, truth = photographed(sizes, seed)
    found = sittings(features, columns)
    assert torch.equal(found[:, None] == found, truth[:, None] == truth)
    grouped = [sorted(line) for members in by_size(found) for line in members.tolist()]
    assert sorted(grouped) == sorted((truth == s).nonzero()[:, 0].tolist() for s in truth.unique())


def test_loose_sittings_are_found_though_they_shorten_the_usual_distance():
    features, columns, truth = photographed([5, 5, 5], 0, apart=1.5, noise=1)
    found = sittings(features, columns)
    assert torch.equal(found[:, None] == found, truth[:, None] == truth)


def test_a_long_chain_is_cut():
    features, columns, _ = photographed([200, 1, 1, 1] + [1] * 200, 0, classes=2)
    assert 2 <= sittings(features, columns).bincount().max() <= 64


def test_a_class_from_one_sitting_can_still_be_held_out():
    features, columns, _ = photographed([1] * 8, 0)
    features[columns == 0] = features[columns == 0][0] + 0.01 * features[columns == 0]
    assert len(sittings(features, columns)[columns == 0].unique()) == 2
