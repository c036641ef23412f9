"""The errors that users are meant to see. Each message is one line: the value, then the remedy."""


class UplandError(Exception):
    """Any of the three kinds below."""


class UsageError(UplandError):
    """A mistake that the caller can mend."""


class StoreError(UplandError):
    """Storage is damaged, full or closed to us. Someone has to see to it."""


class TransientError(UplandError):
    """A server or a file cannot do its part just now. The same call may work later."""
