"""Upland: an image classifier that keeps learning."""

from upland.classifier import Classifier
from upland.errors import UplandError
from upland.model.manifest import Receipt
from upland.model.prediction import Prediction

__all__ = ["Classifier", "Prediction", "Receipt", "UplandError"]
