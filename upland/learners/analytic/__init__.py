"""The default learner: ridge regression from running sums."""

from upland.learners.analytic.analytic import Analytic

__all__ = ["Analytic"]
