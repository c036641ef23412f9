"""Learners: from feature matrices to class scores, one step at a time."""

from upland.learners.analytic import Analytic
from upland.learners.hiland import Hiland
from upland.learners.hiland_ias import HilandIas
from upland.learners.ias import Ias
from upland.learners.learner import Learner

LEARNERS: dict[str, type[Learner]] = {
    "analytic": Analytic,
    "hiland": Hiland,
    "ias": Ias,
    "hiland-ias": HilandIas,
}

__all__ = ["LEARNERS", "Analytic", "Hiland", "HilandIas", "Ias", "Learner"]
