"""Learners: from feature matrices to class scores, one step at a time."""

from upland.learners.analytic import Analytic
from upland.learners.learner import Learner
from upland.learners.papers import Hiland, HilandIas, Ias

LEARNERS: dict[str, type[Learner]] = {
    "analytic": Analytic,
    "hiland": Hiland,
    "ias": Ias,
    "hiland-ias": HilandIas,
}

__all__ = ["LEARNERS", "Analytic", "Hiland", "HilandIas", "Ias", "Learner"]
