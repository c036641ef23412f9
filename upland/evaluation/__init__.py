"""Measuring a model: scores, the incremental protocol, plots and reports."""
