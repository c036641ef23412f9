"""How much a request may bring. The limits of single images and archives are the scanner's."""

from upland.images.limits import GIB, MIB

MAX_BODY_BYTES = {  # by the start of the path
    **dict.fromkeys(("/predict", "/explain"), 2 * GIB),
    **dict.fromkeys(("/batches", "/suggest", "/sort", "/evaluate", "/piles"), 64 * GIB),
    **dict.fromkeys(("/relabel", "/forget"), 16 * MIB),
}
MAX_OTHER_BODY_BYTES = MIB
MAX_FILES = 200_000
MAX_ARCHIVES = 100  # Each is an open file for as long as the request lasts.
MAX_TEXT_BYTES = 4096  # a form field, or a part's headers
MAX_PREDICTIONS = 10_000
MAX_BACKLOG = 16  # batches that have arrived and are being handed on; and as many piles
MAX_PILES = 8  # in review
MAX_REQUESTS = 1000  # with a body
SILENT_SECONDS = 30

MEMORY_BYTES = 16 * MIB  # of one upload; a larger one goes to disk
ALL_MEMORY_BYTES = 64 * MIB  # of all uploads; the others go to disk
ALL_PREDICTION_BYTES = 2 * GIB  # in memory and on disk, since predictions may need no token
