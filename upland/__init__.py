"""Upland: an image classifier that keeps learning."""
