"""The same checks on every learner in the table."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from upland.learners import LEARNERS
from upland.learners.calibrated import Calibrated
from upland.learners.exemplars import Rows
from upland.learners.protocol import Context

WIDTH = 24
CENTRES = 4 * torch.randn(12, WIDTH, generator=torch.Generator().manual_seed(0))


@pytest.fixture(params=LEARNERS)
def make(request):
    kind = LEARNERS[request.param]
    narrow = {"width": 256} if "width" in kind.Options.model_fields else {}
    return lambda **arguments: kind(**narrow, **arguments)


def rows(centre, count, seed=0):
    generator = torch.Generator().manual_seed(1000 * seed + centre)
    return CENTRES[centre] + torch.randn(count, WIDTH, generator=generator)


def fit(learner, counts, seed=0):
    features = torch.cat([rows(centre, count, seed) for centre, count in counts.items()])
    return learner.partial_fit(features, np.repeat(list(counts), list(counts.values())))


def accuracy(learner, centre):
    return np.mean(learner.predict(rows(centre, 40, seed=99)) == centre)


def taught(make, classes=3):
    memory = Rows([rows(centre, 12) for centre in range(classes)])
    learner = Calibrated(make(), {})
    learner.learn(dict(enumerate(memory.classes)), Context(Rows(), 0))
    return learner, memory


def best_columns(learner, centre):
    return set(learner.scorer(Rows())(rows(centre, 10, seed=99))[0].argmax(1).tolist())


def test_steps_of_any_size_are_learned_and_none_is_forgotten(make):
    learner = make()
    for step in ({0: 20}, {1: 20, 2: 20, 3: 20}, {4: 20}):
        fit(learner, step)
    assert learner.classes_.tolist() == [0, 1, 2, 3, 4]
    assert min(accuracy(learner, centre) for centre in range(5)) >= 0.9


def test_more_images_teach_a_known_class_a_new_look(make):
    learner = fit(make(), {0: 20, 1: 20, 2: 20})
    learner.partial_fit(rows(7, 20), [1] * 20)
    assert learner.classes_.tolist() == [0, 1, 2]
    assert np.mean(learner.predict(rows(7, 40, seed=99)) == 1) >= 0.9
    assert min(accuracy(learner, centre) for centre in range(3)) >= 0.9


def test_a_class_of_one_image_is_not_drowned_by_large_ones(make):
    learner = fit(fit(make(), {0: 200, 1: 1}), {2: 1})
    assert min(accuracy(learner, centre) for centre in range(3)) >= 0.8


def test_a_bounded_memory_still_learns(make):
    learner = make(memory=30, selection="herding")
    for centre in range(0, 6, 2):
        fit(learner, {centre: 25, centre + 1: 25})
    assert min(accuracy(learner, centre) for centre in range(6)) >= 0.9


def test_labels_are_any_names_and_probabilities_sum_to_one(make):
    learner = make().partial_fit(torch.cat([rows(0, 8), rows(1, 8)]), ["007"] * 8 + [7] * 8)
    probe = torch.cat([rows(0, 1, seed=5), rows(1, 1, seed=5)])
    assert learner.predict(probe).tolist() == ["007", 7]
    np.testing.assert_allclose(learner.predict_proba(probe).sum(1), 1, rtol=1e-5)


@pytest.mark.parametrize("count", [30, 300])
def test_rows_far_from_every_class_are_unknown(make, count):
    learner = fit(make(), dict.fromkeys(range(3), count))
    assert learner.classify(rows(9, 40))[1].mean() == 1
    assert learner.classify(rows(1, 200, seed=3))[1].mean() <= 0.2


def test_a_stored_learner_goes_on_as_the_original_does(make):
    original, memory = taught(make)
    state = original.state()
    before = {name: tensor.clone() for name, tensor in state.items()}
    restored = Calibrated(make(), before)
    for learner in (original, restored):
        learner.learn({1: rows(1, 5, seed=1), 3: rows(3, 12)}, Context(memory, 1))
    probe = torch.cat([rows(centre, 3, seed=99) for centre in range(4)])
    torch.testing.assert_close(
        original.scorer(Rows())(probe), restored.scorer(Rows())(probe), atol=1e-4, rtol=0
    )
    # A store skips a tensor that it has seen, so none may be altered in place.
    torch.testing.assert_close(state, before, atol=0, rtol=0)


def test_a_forgotten_class_leaves_and_later_ones_move_up(make):
    learner, memory = taught(make)
    learner.forget({2: memory.classes[2][:3]}, [0], Context(memory, 1))
    assert learner.scorer(Rows())(rows(0, 1))[0].shape == (1, 2)
    assert (best_columns(learner, 1), best_columns(learner, 2)) == ({0}, {1})


def test_merged_classes_share_one_column(make):
    learner, memory = taught(make)
    learner.merge(0, 2, Context(memory, 1))
    assert [best_columns(learner, centre) for centre in range(3)] == [{1}, {0}, {1}]


@pytest.mark.parametrize(
    ("features", "labels", "cause"),
    [
        (np.zeros((2, WIDTH)), [0], "2 rows but 1 labels"),
        (np.zeros((2, 3)), [0, 1], "3 features"),
        (np.full((1, WIDTH), np.nan), [5], "NaN"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(make, features, labels, cause):
    learner = fit(make(), {0: 3})
    with pytest.raises(ValueError, match=cause):
        learner.partial_fit(features, labels)
    assert learner.classes_.tolist() == [0]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_the_checks_of_scikit_learn(make):
    check_estimator(make())


def test_it_is_tuned_and_scored_inside_a_pipeline(make):
    features = torch.cat([rows(centre, 12) for centre in range(3)]).numpy()
    labels = np.repeat(["owl", "elk", "fox"], 12)
    pipeline = Pipeline([("scale", StandardScaler()), ("learn", make())])
    # This score reads the columns as the sorted classes.
    assert cross_val_score(pipeline, features, labels, cv=2, scoring="roc_auc_ovr").min() > 0.95
    with pytest.raises(ValueError, match="memory=-1 is too small"):
        pipeline.set_params(learn__memory=-1).fit(features, labels)


def test_fit_forgets_what_came_before_and_options_are_parameters(make):
    learner = fit(make(), {0: 5, 1: 5}).fit(rows(2, 6)[:, :5], [9, 8] * 3)
    assert (learner.classes_.tolist(), learner.n_features_in_) == ([8, 9], 5)
    assert clone(learner).get_params().items() >= dict(learner.options).items()
    with pytest.raises(ValueError, match="colour is no option"):
        make(colour=1)
