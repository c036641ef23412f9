"""Files to labelled RGB arrays: one scanner and one decoder for every way into the product."""

from upland.images.decoder import decode, longer_side
from upland.images.item import Item, Listing, Unreadable
from upland.images.limits import (
    MAX_ARCHIVE_BYTES,
    MAX_ARCHIVE_MEMBERS,
    MAX_CSV_BYTES,
    MAX_FILE_BYTES,
    MAX_PIXELS,
)
from upland.images.memory import ImageLike, from_memory
from upland.images.names import class_name
from upland.images.reading import Reading
from upland.images.scanner import reopen, scan, scan_labelled, scan_split

__all__ = [
    "MAX_ARCHIVE_BYTES",
    "MAX_ARCHIVE_MEMBERS",
    "MAX_CSV_BYTES",
    "MAX_FILE_BYTES",
    "MAX_PIXELS",
    "ImageLike",
    "Item",
    "Listing",
    "Reading",
    "Unreadable",
    "class_name",
    "decode",
    "from_memory",
    "longer_side",
    "reopen",
    "scan",
    "scan_labelled",
    "scan_split",
]
