"""Scores and the protocol's figures, against values worked out by hand."""

import pytest

from upland.evaluation.protocol import Run, Step, in_groups
from upland.evaluation.report_steps import drops, matrix
from upland.evaluation.scoring import interval, score
from upland.inference.prediction import Prediction


def scored(*rows):
    """Rows of label, prediction and probability. One below a half is unknown."""
    predictions = [
        Prediction(
            path=str(place), label=label, probability=p, unknown=p < 0.5, novelty=1 - p, top=()
        )
        for place, (_, label, p) in enumerate(rows)
    ]
    return score([row[0] for row in rows], predictions)


def step(arrived, **right):
    """So many of each class's four images are right."""
    rows = [(name, name if i < n else "?", 0.9) for name, n in right.items() for i in range(4)]
    return Step(classes=list(arrived), learn_seconds=1.5, evaluation=scored(*rows))


RUN = Run(steps=[step("ab", a=3, b=4), step("c", a=4, b=2, c=3), step("d", a=1, b=3, c=4, d=2)])


def test_a_score_matches_the_sums_done_by_hand():
    found = scored(
        ("a", "a", 0.9), ("a", "b", 0.45), ("a", "b", 0.9), ("b", "b", 1), ("c", "a", 0.7)
    )
    assert (found.images, found.accuracy) == (5, pytest.approx(2 / 5))
    assert found.mean_class_accuracy == pytest.approx((1 / 3 + 1 + 0) / 3)
    assert found.unknown_rate == pytest.approx(1 / 5)
    # The two answers at 0.9 share a bin, in which one is right.
    assert found.calibration_error == pytest.approx((abs(1.8 - 1) + 0.45 + 0 + 0.7) / 5)
    pairs = [(pair.label, pair.predicted, pair.images) for pair in found.confusions]
    assert pairs == [("a", "b", 2), ("c", "a", 1)]
    assert [mistake.path for mistake in found.mistakes] == ["2", "4", "1"]


def test_a_run_matches_the_sums_done_by_hand():
    assert RUN.final_accuracy == 10 / 16
    assert RUN.average_incremental_accuracy == pytest.approx((7 / 8 + 9 / 12 + 10 / 16) / 3)
    # a and b fell from their best, c rose, and d has no past.
    assert RUN.forgetting == pytest.approx((3 / 4 + 1 / 4 - 1 / 4) / 3)
    assert RUN.learn_seconds == 4.5
    assert RUN.curve() == ([2, 3, 4], [87.5, 75, 62.5])


def test_a_single_step_forgets_nothing():
    assert Run(steps=RUN.steps[:1]).forgetting == 0


def test_the_accuracy_matrix_follows_each_group_from_its_arrival():
    steps = [step.evaluation for step in RUN.steps]
    assert [[cell and cell.accuracy for cell in row.cells.values()] for row in matrix(steps)] == [
        [0.875, 0.75, 0.5],
        [None, 0.75, 1],
        [None, None, 0.5],
    ]
    assert drops(steps) == [("a", 1, 0.25), ("b", 1, 0.75)]


@pytest.mark.parametrize(
    ("size", "base", "groups"),
    [(2, None, "ab cd e"), (1, 3, "abc d e"), (9, None, "abcde"), (2, 9, "abcde")],
)
def test_classes_arrive_in_groups_after_the_base(size, base, groups):
    assert list(map("".join, in_groups("abcde", size, base))) == groups.split()


@pytest.mark.parametrize(
    ("accuracy", "images", "ends"),
    [(0.5, 100, (0.4038, 0.5962)), (1, 10, (0.7225, 1)), (0.1, 10, (0.0179, 0.4042))],
)
def test_the_interval_is_wilsons(accuracy, images, ends):
    assert interval(accuracy, images) == pytest.approx(ends, abs=1e-4)


def test_coverage_takes_the_surest_answers_and_never_splits_a_tie():
    sure = [(0.99, "a")] * 8 + [(0.9, "a"), (0.9, "b"), (0.5, "a"), (0.4, "b"), (0.3, "b")]
    guesses = [
        Prediction(path="", label=label, probability=p, unknown=False, novelty=0, top=())
        for p, label in sure
    ]
    found = {
        row.accuracy: (row.share * 13, row.min_probability)
        for row in score("a" * 13, guesses).coverage
    }
    assert found == {0.99: (8, 0.99), 0.95: (8, 0.99), 0.9: (11, 0.5), 0.8: (12, 0.4)}
    assert {(row.share, row.min_probability) for row in score("c" * 13, guesses).coverage} == {
        (0, None)
    }
