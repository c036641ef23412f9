"""Answering from a version. Nothing here imports the training code."""
