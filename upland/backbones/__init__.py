"""Backbones: from pixels to feature vectors. Only `spec` and `presets` import without torch."""
