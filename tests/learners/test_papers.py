"""What `hiland`, `ias` and `hiland-ias` promise beyond the checks that all learners share."""

import pickle

import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot

from upland.examples import Edit, Examples, as_digests
from upland.learners.calibrated import Calibrated
from upland.learners.exemplars import Rows
from upland.learners.papers import rows
from upland.learners.papers.descent import Descent, one_thread
from upland.learners.papers.epochs import IasOptions, train_candidate
from upland.learners.papers.heads import BalancedBatches
from upland.learners.papers.hiland import Hiland
from upland.learners.papers.hiland_ias import HilandIas
from upland.learners.papers.ias import Ias
from upland.learners.papers.network import forward, hidden_sizes, initial, seeded
from upland.learners.papers.search import Trial
from upland.learners.papers.thresholds import decide, local_probabilities
from upland.learners.protocol import Context
from upland.learners.update import update

QUICK = {
    "hiland": lambda **o: Hiland(iterations=60, **o),
    "hiland-I": lambda **o: Hiland(iterations=200, variant="I", **o),
    "ias": lambda **o: Ias(max_epochs=5, **o),
    "hiland-ias": lambda **o: HilandIas(iterations=60, **o),
}
every_learner = pytest.mark.parametrize("make", QUICK.values(), ids=QUICK)


def blobs(counts, spread=0.1, seed=0):
    generator = seeded(seed)
    noise = [spread * torch.randn(count, 12, generator=generator) for count in counts]
    return [rows + one_hot(torch.tensor(column), 12) for column, rows in enumerate(noise)]


def teach(learner, classes, steps, known=0):
    for step in steps:
        new = dict(enumerate(classes[known : known + step], known))
        learner.learn(new, Context(Rows(classes[:known]), known))
        known += step
    return learner


def decisions(learner, classes):
    """The column that most rows of each class are given."""
    return [int(learner.scorer()(rows).argmax(1).mode().values) for rows in classes]


def same_state(one, other):
    names = one.keys() - {"trained"}
    return one.keys() == other.keys() and all(torch.equal(one[n], other[n]) for n in names)


def test_a_batch_has_as_many_rows_of_each_label_and_none_that_is_held_out():
    classes = torch.tensor([0] * 90 + [1] * 2 + [2] * 50 + [3] + [-1] * 20)
    batches = BalancedBatches(classes, [2, 3], 200, seeded(0))
    drawn = classes[batches.draw()]
    assert batches.labels.bincount().tolist() == [66, 66, 66]
    assert torch.equal((drawn - 1).clamp(min=0), batches.labels)
    assert drawn.min() == 0
    assert 20 < (drawn == 1).sum() < 46


def test_table_1_trains_for_the_8550_iterations_of_the_paper(monkeypatch):
    steps = []
    monkeypatch.setattr(Descent, "step", lambda *_: steps.append(1))
    table = {"variant": "I", "thresholds": "fixed", "iterations": 200, "extra_iterations": 150}
    teach(Hiland(**Hiland.PAPER | table), blobs([5] * 10), [1] * 10)
    assert len(steps) == 8550


@pytest.mark.parametrize("thresholds", ["fixed", "exact", "powell"])
def test_the_best_score_of_variant_one_is_equation_7(thresholds):
    learner = Hiland(variant="I", thresholds=thresholds, iterations=50)
    teach(learner, blobs([30] * 6, spread=0.6), [2, 1, 2, 1])
    features = torch.cat(blobs([50] * 6, spread=0.6, seed=1))
    probabilities = local_probabilities(
        [forward(head.network, features) for head in learner.heads_]
    )
    expected = decide(probabilities, learner.thresholds_)
    assert (expected != probabilities.argmax(1)).any()
    assert torch.equal(learner.scorer()(features).argmax(1), expected)


def test_rows_too_wide_to_join_give_the_same_heads(monkeypatch):
    def learn():
        learner = teach(Hiland(iterations=20, anchor=False), classes := blobs([9, 1, 14]), [2, 1])
        learner.learn({0: classes[0] + 0.1}, Context(Rows(classes), 5))
        return learner.state()

    joined = learn()
    monkeypatch.setattr(rows, "JOINED_VALUES", 0)
    assert same_state(learn(), joined)


@pytest.mark.parametrize("name", ["hiland", "hiland-ias"])
def test_earlier_heads_never_change(name):
    classes = blobs([20] * 5, spread=0.4)
    learner = teach(QUICK[name](), classes, [2, 1])
    before = {key: value.clone() for key, value in learner.state().items() if "head" in key}
    teach(learner, classes, [2], known=3)
    learner.learn({0: classes[0] + 0.1}, Context(Rows(classes), 9))
    assert [head.columns.tolist() for head in learner.heads_] == [[0, 1], [2], [3, 4], [0]]
    assert same_state({key: learner.state()[key] for key in before}, before)


@every_learner
def test_steps_and_classes_of_any_size_are_learned(make):
    learner = teach(make(), blobs([1, 500, 10, 1, 30, 1]), [1, 1, 3, 1])
    assert decisions(learner, blobs([20] * 6, seed=1)) == list(range(6))


@every_learner
def test_a_loaded_learner_goes_on_as_the_original_and_global_randomness_is_untouched(make):
    classes, before = blobs([20] * 4, spread=0.5), torch.get_rng_state()
    original, loaded = teach(make(), classes, [2, 1]), make()
    loaded.load({name: tensor.clone() for name, tensor in original.state().items()})
    assert same_state(*(teach(each, classes, [1], known=3).state() for each in (original, loaded)))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Hiland(iterations=30),
        lambda: Ias(search=False, max_epochs=1, standardise=False),
        lambda: HilandIas(iterations=30, search=False, tune=False),
    ],
)
def test_held_out_rows_are_never_trained_on(make):
    classes = blobs([13, 3, 12])
    learner = teach(make(), classes, [2, 1])
    positions, scores = learner.held_out(
        dict(enumerate(classes)), torch.arange(sum(map(len, classes)))
    )
    assert positions.tolist() == [5, 11, 21, 27]
    torch.testing.assert_close(scores, learner.scorer()(torch.cat(classes)[positions]))
    changed = torch.cat(classes).index_fill(0, positions, 3.0).split([13, 3, 12])
    assert same_state(teach(make(), list(changed), [2, 1]).state(), learner.state())


@every_learner
def test_later_classes_move_up_when_one_is_forgotten_or_merged(make):
    classes = blobs([20] * 5)
    learner = teach(make(), classes, [3, 1, 1])
    assert not learner.forget({}, [1], Context(Rows(classes), 1))
    del classes[1]
    assert decisions(learner, classes) == [0, 1, 2, 3]
    assert not learner.merge(0, 2, Context(Rows(classes), 2))
    assert decisions(learner, classes) == [1, 0, 1, 2]


@every_learner
def test_wrongly_labelled_rows_are_unlearned(make):
    right, wrong = blobs([20] * 3), blobs([40] * 3, seed=1)[2]
    classes = [right[0], right[2], torch.cat([right[1], wrong])]
    learner = teach(make(), classes, [2, 1])
    assert (learner.scorer()(wrong).argmax(1) == 2).any()
    assert not learner.forget({2: wrong}, [], Context(Rows(classes), 1))
    assert (learner.scorer()(wrong).argmax(1) == 1).all()


@every_learner
def test_a_learner_that_forgot_every_class_is_as_new(make):
    classes = blobs([8] * 3)
    learner = teach(make(), classes, [2, 1])
    assert learner.forget({}, [0, 1, 2], Context(Rows(classes), 1))
    assert learner.scorer()(classes[0]).shape == (8, 0)
    assert same_state(teach(learner, classes, [2]).state(), teach(make(), classes, [2]).state())


@pytest.mark.parametrize("name", ["hiland", "ias", "hiland-ias"])
def test_a_diverging_step_is_refused_and_changes_nothing(name):
    learner = QUICK[name](learning_rate=1e30)
    with pytest.raises(ValueError, match="diverged"):
        learner.partial_fit(torch.cat(blobs([9, 9])), [0] * 9 + [1] * 9)
    assert same_state(learner.state(), learner.blank().state())


def as_in_workers(train, candidates, data):
    """Pickled, backwards, on one thread and with read-only data."""
    data = {name: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape) for name, a in data.items()}
    train, candidates = pickle.loads(pickle.dumps((train, candidates)))
    with one_thread():
        return [train(candidate, data) for candidate in candidates[::-1]][::-1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make",
    [lambda **o: Ias(max_epochs=8, **o), lambda **o: HilandIas(iterations=100, noise=0, **o)],
)
def test_a_network_that_is_too_small_grows_to_the_same_winner_in_workers(make):
    features, labels = torch.cat(blobs([90] * 8)), np.arange(8).repeat(90)
    local = make(hidden=[2]).partial_fit(features, labels)
    remote = make(hidden=[2], run_candidates=as_in_workers).partial_fit(features, labels)
    network = local.network_ if isinstance(local, Ias) else local.heads_[0].network
    assert hidden_sizes(network)[0] > 2
    assert same_state(local.state(), remote.state())


def test_a_hopeless_candidate_drops_out_unless_told_not_to():
    rows = np.arange(20)
    data = {"features": torch.cat(blobs([10, 10])).numpy(), "classes": rows // 10}
    data |= {"training": rows, "validation": rows}
    network = initial([12, 4, 2], seeded(0))
    assert train_candidate(Trial(network, 0, IasOptions(), bar=0), data) is None
    assert train_candidate(Trial(network, 0, IasOptions(), bar=-1), data)
    assert train_candidate(Trial(network, 0, IasOptions(drop_after=None), bar=0), data)


@pytest.mark.parametrize("name", ["hiland", "ias", "hiland-ias"])
def test_no_correction_moves_a_trained_row_into_the_held_out_part(name):
    learner, trained = QUICK[name](), set()
    rows = [part.numpy() for part in blobs([20, 20, 20])]
    classes = {
        n: Examples(as_digests(r.tobytes()[:16] for r in rows[n]), [("",)] * 20, rows[n])
        for n in range(3)
    }
    edits = [
        lambda _: Edit(added=classes),
        lambda _: Edit(removed={0: np.arange(2)}),
        lambda now: Edit(removed={1: np.arange(9)}, added={2: now[1].select(np.arange(9))}),
        lambda _: Edit(merged=(0, 1)),
    ]
    now, state = {}, {}
    for edit in edits:
        now, state, _ = update(learner, now, state, edit(now))
        every = {
            column: torch.from_numpy(members.features)
            for column, members in enumerate(now.values())
        }
        apart = torch.arange(sum(map(len, every.values())))
        positions = Calibrated(learner.blank(), state).method.held_out(every, apart)[0].tolist()
        listed = [row.numpy().tobytes() for row in torch.cat(list(every.values()))]
        held = {listed[position] for position in positions}
        assert len(held) >= 5 and not held & trained
        trained |= set(listed) - held
