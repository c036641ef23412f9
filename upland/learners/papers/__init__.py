"""HILAND, Incremental Architecture Search, and the two joined."""

from upland.learners.papers.hiland import Hiland
from upland.learners.papers.hiland_ias import HilandIas
from upland.learners.papers.ias import Ias

__all__ = ["Hiland", "HilandIas", "Ias"]
