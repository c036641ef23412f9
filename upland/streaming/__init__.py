"""The queue: batches go in at one end, and are learned exactly once at the other."""
