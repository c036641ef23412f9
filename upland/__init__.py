"""Upland: an image classifier that keeps learning."""

from upland.classifier import Classifier
from upland.errors import StoreError, TransientError, UplandError, UsageError
from upland.inference.prediction import Prediction
from upland.storage.format import Receipt

__all__ = [
    "Classifier",
    "Prediction",
    "Receipt",
    "StoreError",
    "TransientError",
    "UplandError",
    "UsageError",
]
