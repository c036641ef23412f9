"""Helping people to label: what to label next, what needs no label, and which are wrong."""
