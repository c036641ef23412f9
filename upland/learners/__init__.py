"""Learners: from feature matrices to class scores, one step at a time."""
