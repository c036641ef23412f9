"""Changing a model: the step, and all that leads to it and commits it.

torch is imported only where a learner or a backbone has work to do.
"""
