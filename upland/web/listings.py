"""Uploads as the scanner's trees, so that its rules of layout hold here as they do in `learn`.

The files of a request, with the folders in their names, are read like the members of one archive.
"""

import re
from functools import partial
from typing import Any

from upland.errors import UplandError, UsageError
from upland.images import Item, Listing, Reading, class_name, labelling, layout
from upland.images.archives import SEPARATOR
from upland.images.formats import HEAD_BYTES, named_as_image, named_as_video, starts_as_image
from upland.images.marks import MARK
from upland.images.names import escape, some
from upland.images.reading import FRAMES_PER_SECOND
from upland.images.scanner import archive_tree, warnings_of
from upland.images.tree import Entry, Tree, Video, is_ignored, is_system_name, named_as_list
from upland.images.videos import add_frames
from upland.web.bodies import NAMELESS_ARCHIVE, READING
from upland.web.upload import File, Upload

_ARCHIVE_SUFFIX = re.compile(r"(\.tar)?\.\w+$", re.IGNORECASE)


def unlabelled(upload: Upload) -> Listing:
    """The files in the order sent, then the images of the archives.

    An archive that cannot be read is left out, with a warning.
    """
    listing = Listing()
    for tree in _trees(upload, _reading(upload), refuse_damage=False):
        listing.items += [Item(source, None, read) for _, source, read in tree.images]
        listing.warnings += warnings_of(tree)
    return _not_empty(listing)


def labelled(upload: Upload, label: str | None, folder: str | None) -> tuple[Listing, list[str]]:
    """Also gives the files that are no images.

    With `folder`, only what lies in it counts, as with `learn shop.zip/train`.
    """
    name, listing, others = None if label is None else class_name(label), Listing(), []
    for whole in (trees := _trees(upload, reading := _reading(upload), refuse_damage=True)):
        tree = whole.descend(filter(None, folder.split("/"))) if folder and whole.images else whole
        tree.images.sort(key=lambda entry: entry.parts)
        if name is None and tree.images:
            found = _labelled(tree if folder else tree.unwrapped(), reading)
        else:
            found = Listing([Item(source, name, read) for _, source, read in tree.images])
        listing.items += found.items
        listing.warnings += warnings_of(tree) + found.warnings
        within = whole.path + SEPARATOR if whole is not trees[0] else ""
        others += [within + escape("/".join(at)) for at in tree.other_files if at not in tree.lists]
    return _not_empty(Listing(layout.interleave(listing.items), listing.warnings)), others


def _reading(upload: Upload) -> Reading:
    given: dict[str, Any] = {name: upload.fields[name] for name in READING if name in upload.fields}
    given["fps"] = upload.field("fps", FRAMES_PER_SECOND)
    return Reading(**given)


def _trees(upload: Upload, reading: Reading, *, refuse_damage: bool) -> list[Tree]:
    loose, archives = Tree("upload", ""), []
    for file in upload.files:
        source, name = escape("/".join(file.parts)), file.parts[-1]
        if name == MARK:
            loose.marks[file.parts[:-1]] = partial(upload.read, file)
        if is_system_name(name) if len(file.parts) == 1 else any(map(is_ignored, file.parts)):
            continue
        if file.archive:
            try:
                archives.append(_archive(file, reading))
            except UsageError as error:
                if refuse_damage:
                    raise
                loose.warnings.append(str(error))
        elif named_as_video(name):
            loose.videos[file.parts] = Video(source, partial(upload.open, file))
        elif named_as_image(name) or starts_as_image(upload.read(file, HEAD_BYTES)):
            loose.images.append(Entry(file.parts, source, partial(upload.read, file)))
        else:
            loose.other_files.append(file.parts)
            if named_as_list(name):  # Its rows can name only images that came with it.
                loose.lists[file.parts] = partial(upload.read, file)
    add_frames(loose, reading.fps)
    if loose.lists and not loose.images:
        loose.warnings.append(
            "a CSV or JSON list is read only beside its images; send them together"
        )
    if alone := [at[0] for at in loose.other_files if len(at) == 1 and at not in loose.lists]:
        loose.warnings.append(f"{some(alone)}: not an image, or a zip or tar file")
    return [loose, *archives]


def _archive(file: File, reading: Reading) -> Tree:
    """An archive's tree, under the name that it was sent with."""
    assert file.archive
    (name,) = file.parts

    def shown(text: str) -> str:
        return text.replace(escape(str(file.archive)), escape(name))

    try:
        tree = archive_tree(file.archive, reading)
    except UplandError as error:
        raise UsageError(shown(str(error))) from None
    tree.path = escape(name)
    tree.name = "" if name == NAMELESS_ARCHIVE else _ARCHIVE_SUFFIX.sub("", name)
    tree.images = [entry._replace(source=shown(entry.source)) for entry in tree.images]
    tree.warnings = [shown(warning) for warning in tree.warnings]
    if not tree.images:
        tree.warnings.append(f"{tree.path} holds no images")
    return tree


def _labelled(tree: Tree, reading: Reading) -> Listing:
    no_class = f"{tree.images[0].source} has no class; give a label, or send it in a class folder"
    if not (tree.name or tree.branches() or tree.lists):
        raise UsageError(no_class)
    try:
        return labelling.labelled(tree, reading)
    except UplandError as error:
        hint = "over HTTP, a flag is a parameter such as `labels_from`, and a path is `folder`"
        raise UsageError(f"{error} ({hint})") from None


def _not_empty(listing: Listing) -> Listing:
    if not listing.items:
        remedy = "send images, or a zip or tar file"
        raise UsageError(f"no images found: {some(listing.warnings) or remedy}")
    return listing
