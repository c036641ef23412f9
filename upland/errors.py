"""The errors that users are meant to see. Each message is one line: the value, then the remedy."""

import errno


class UplandError(Exception):
    """Any of the three kinds below."""


class UsageError(UplandError):
    """A mistake that the caller can mend."""


class StoreError(UplandError):
    """Storage is damaged, full or closed to us. Someone has to see to it."""


class DiskFull(StoreError):
    """There is no room for what was to be written."""


class TransientError(UplandError):
    """A server or a file cannot do its part just now. The same call may work later."""


def store_error(cause: BaseException, message: str) -> StoreError:
    is_full = getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return DiskFull(message) if is_full else StoreError(message)
