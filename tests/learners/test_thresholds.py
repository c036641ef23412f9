import torch
from hypothesis import given
from hypothesis import strategies as st

from upland.learners.papers.network import seeded
from upland.learners.papers.thresholds import decide, exact, local_probabilities, powell


def errors(probabilities, labels, thresholds):
    return int((decide(probabilities, thresholds) != labels).sum())


def test_the_newest_class_to_reach_its_threshold_wins_or_else_the_most_probable():
    probabilities = torch.tensor([[0.9, 0.6, 0.1], [0.9, 0.6, 0.7], [0.2, 0.4, 0.3], [0.9, 0, 0.8]])
    assert decide(probabilities, torch.tensor([0.5, 0.5, 0.8])).tolist() == [1, 1, 1, 2]


def test_each_head_has_a_softmax_of_its_own_or_a_sigmoid():
    probabilities = local_probabilities([torch.full((1, 4), 7.0), torch.zeros(1, 1)])
    assert probabilities.tolist() == [[0.25, 0.25, 0.25, 0.25, 0.5]]


@given(st.integers(0, 2**32), st.integers(1, 5), st.sampled_from([4, 1000]))
def test_no_single_threshold_can_improve_on_the_exact_search(seed, classes, levels):
    generator = seeded(seed)
    probabilities = torch.randint(levels + 1, (30, classes), generator=generator) / levels
    labels, start = torch.randint(classes, (30,), generator=generator), torch.full((classes,), 0.5)
    found = exact(probabilities, labels, start)
    least = errors(probabilities, labels, found)
    assert ((found >= 0.5) & (found <= 1)).all()
    assert least <= errors(probabilities, labels, start)
    for column in range(classes):
        for value in {0.5, 1.0, *probabilities[:, column].clamp(min=0.5).tolist()}:
            moved = found.index_fill(0, torch.tensor(column), value)
            assert errors(probabilities, labels, moved) >= least


def test_both_searches_rein_in_a_newest_head_that_claims_too_much():
    probabilities = torch.tensor([[0.99, 0.55], [0.99, 0.6], [0.99, 0.9], [0.99, 0.95]])
    labels, start = torch.tensor([0, 0, 1, 1]), torch.full((2,), 0.5)
    assert errors(probabilities, labels, start) == 2
    for find in (exact, powell):
        assert errors(probabilities, labels, find(probabilities, labels, start)) == 0
