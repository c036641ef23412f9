"""The one kind of error that users are meant to see."""


class UplandError(Exception):
    """A mistake that the user can mend. The message is one line: the value, then the remedy."""


class Unreachable(UplandError):
    """A server cannot do its part just now. The same call may work later."""
