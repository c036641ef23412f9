import pytest
import torch

from upland.learners.candidates import run_locally
from upland.learners.papers.network import Layer, hidden_sizes, initial, parameter_count, seeded
from upland.learners.papers.search import Outcome, SearchOptions, search

START = initial([3, 4, 2], seeded(0))


def outcome(network, mistakes):
    return Outcome(network, (torch.arange(100) < mistakes) / -100)


def winner(train, mistakes=30, **options):
    incumbent, options = outcome(START, mistakes), SearchOptions(**options)
    return hidden_sizes(search(START, incumbent, train, {}, options, seeded(0), run_locally))


def making(mistakes):
    """Candidates that make the incumbent's 30 mistakes, but for those listed."""
    return lambda trial, _: outcome(
        trial.network, mistakes.get(tuple(hidden_sizes(trial.network)), 30)
    )


def test_the_incumbent_stays_on_a_tie():
    assert winner(making({}), margin=0) == [4]


def test_a_gain_within_the_noise_wins_only_without_a_margin():
    assert winner(making({(8,): 29})) == [4]
    assert winner(making({(8,): 29}), margin=0) == [8]


def test_a_larger_candidate_must_clearly_beat_a_smaller_winner():
    assert winner(making({(8,): 10, (16, 16): 9})) == [8]
    assert winner(making({(8,): 10, (16, 16): 0})) == [16, 16]


@pytest.mark.parametrize("mishap", ["crash", "weights", "score"])
def test_a_candidate_that_crashes_or_diverges_loses(mishap):
    def train(trial, data):
        if hidden_sizes(trial.network) != [16]:
            return making({(8,): 15})(trial, data)
        if mishap == "crash":
            raise MemoryError
        if mishap == "score":
            return Outcome(trial.network, torch.full((100,), torch.nan))
        return outcome(tuple(Layer(w * torch.nan, b) for w, b in trial.network), 0)

    assert winner(train) == [8]


def test_candidates_go_largest_first_and_within_the_limit():
    sizes = []
    winner(lambda trial, _: sizes.append(parameter_count(trial.network)), max_parameters=100)
    assert sizes == [98, 66, 50, 46]


def test_no_candidate_trains_when_even_a_flawless_one_could_not_win():
    trials = []
    winner(lambda trial, _: trials.append(trial), mistakes=2)
    assert trials == []
