"""A model: its settings, classes, versions, and the step that makes the next one.

`settings`, `manifest`, `history`, `chunks` and `commands` import without torch, so that `status`
and `publish` start at once.
"""
