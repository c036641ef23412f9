"""How much a request may bring. The limits of single images and archives are the scanner's."""

from upland.images.limits import GIB, MIB

MAX_BODY_BYTES = {
    **dict.fromkeys(("/predict", "/explain"), 2 * GIB),
    **dict.fromkeys(("/batches", "/suggest", "/sort", "/evaluate"), 64 * GIB),
    **dict.fromkeys(("/relabel", "/forget"), 16 * MIB),
}
MAX_OTHER_BODY_BYTES = MIB
MAX_FILES = 200_000
MAX_ARCHIVES = 100  # Each is an open file for as long as the request lasts.
MAX_TEXT_BYTES = 4096  # a form field, or a part's headers
MAX_PREDICTIONS = 10_000
MAX_BACKLOG = 16  # batches being received or handed on; and as many piles
MEMORY_BYTES = 16 * MIB  # of one upload; the rest goes to disk
