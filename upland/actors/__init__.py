"""Upland on Ray: extractors, coordinators and candidate tasks. They hold no learning logic."""
