import torch
from hypothesis import given
from hypothesis import strategies as st

from upland.learners.papers.net2net import add_outputs, candidates, deepen, widen
from upland.learners.papers.network import Scaling, forward, hidden_sizes, initial, seeded

sizes = st.lists(st.integers(1, 12), min_size=3, max_size=5)
seeds = st.integers(0, 2**32)


def same_function(one, other):
    features = 3 * torch.randn(30, one[0].weight.shape[1], generator=seeded(0))
    torch.testing.assert_close(forward(one, features), forward(other, features), atol=1e-4, rtol=0)


@given(sizes, st.integers(1, 4), seeds)
def test_widening_preserves_the_function(sizes, factor, seed):
    network = initial(sizes, seeded(seed))
    wider = widen(network, factor, seeded(seed + 1))
    assert hidden_sizes(wider) == [*sizes[1:-2], factor * sizes[-2]]
    same_function(network, wider)


@given(sizes, seeds)
def test_deepening_preserves_the_function(sizes, seed):
    network = initial(sizes, seeded(seed))
    assert hidden_sizes(deepen(network)) == [*sizes[1:-1], sizes[-2]]
    same_function(network, deepen(network))


def test_the_copies_of_a_unit_differ_so_that_they_can_learn_apart():
    first, second = widen(initial([5, 4, 3], seeded(0)), 2, seeded(1))[-1].weight.split(4, 1)
    assert (first != second).all()


def test_the_candidates_are_the_six_of_the_paper():
    network = initial([5, 7, 4, 3], seeded(0))
    grown = candidates(network, seeded(1))
    assert [hidden_sizes(each)[1:] for each in grown] == [
        [8],
        [16],
        [4, 4],
        [4, 4, 4],
        [8, 8],
        [16, 16],
    ]
    for candidate in grown:
        same_function(network, candidate)


def test_a_new_output_has_the_given_deviation_or_that_of_the_others():
    network = initial([5, 2000, 10], seeded(0))
    paper, scaled = (add_outputs(network, 1, given, seeded(1))[-1] for given in (0.35, None))
    assert abs(paper.weight[-1].std() - 0.35) < 0.02
    assert paper.bias[-1] == 0
    assert abs(scaled.weight[-1].std() / network[-1].weight.std() - 1) < 0.1
    assert torch.equal(scaled.weight[:-1], network[-1].weight)


@given(sizes, seeds)
def test_a_scaling_folds_into_the_first_layer_and_out_again(sizes, seed):
    network = initial(sizes, seeded(seed))
    features = 5 + 3 * torch.randn(30, sizes[0], generator=seeded(seed))
    scaling = Scaling.of(features)
    on_scaled = forward(network, scaling.apply_(features.clone()))
    torch.testing.assert_close(forward(scaling.fold(network), features), on_scaled)
    same_function(scaling.unfold(scaling.fold(network)), network)
