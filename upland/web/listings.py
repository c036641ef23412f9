"""Uploads as the scanner's trees, so that its rules of layout hold here as they do in `learn`.

The files of a request, with the folders in their names, are read like the members of one archive.
"""

import re
from functools import partial

from upland.errors import UplandError, UsageError
from upland.images import Item, Listing, class_name, layout
from upland.images.archives import SEPARATOR, Archive
from upland.images.formats import named_as_image, starts_as_image
from upland.images.marks import MARK
from upland.images.names import escape, some
from upland.images.scanner import warnings_of
from upland.images.tree import Entry, Tree, is_ignored, is_system_name
from upland.web.bodies import NAMELESS_ARCHIVE
from upland.web.upload import File, Upload

_ARCHIVE_SUFFIX = re.compile(r"(\.tar)?\.\w+$", re.IGNORECASE)


def unlabelled(upload: Upload) -> Listing:
    """The files in the order sent, then the images of the archives.

    An archive that cannot be read is left out, with a warning.
    """
    listing = Listing()
    for tree in _trees(upload, refuse_damage=False):
        listing.items += [Item(source, None, read) for _, source, read in tree.images]
        listing.warnings += warnings_of(tree)
    return _not_empty(listing)


def labelled(upload: Upload, label: str | None, folder: str | None) -> tuple[Listing, list[str]]:
    """Also gives the files that are no images.

    With `folder`, only what lies in it counts, as with `learn shop.zip/train`.
    """
    name, listing, others = None if label is None else class_name(label), Listing(), []
    for whole in (trees := _trees(upload, refuse_damage=True)):
        tree = whole.descend(filter(None, folder.split("/"))) if folder and whole.images else whole
        tree.images.sort(key=lambda entry: entry.parts)
        if name is None and tree.images:
            found = _by_folder(tree if folder else tree.unwrapped())
        else:
            found = Listing([Item(source, name, read) for _, source, read in tree.images])
        listing.items += found.items
        listing.warnings += warnings_of(tree) + found.warnings
        within = whole.path + SEPARATOR if whole is not trees[0] else ""
        others += [within + escape("/".join(parts)) for parts in tree.other_files]
    return _not_empty(Listing(layout.interleave(listing.items), listing.warnings)), others


def _trees(upload: Upload, *, refuse_damage: bool) -> list[Tree]:
    loose, archives = Tree("upload", ""), []
    for file in upload.files:
        source, name = escape("/".join(file.parts)), file.parts[-1]
        is_alone = len(file.parts) == 1
        if name == MARK:
            loose.marks[file.parts[:-1]] = partial(upload.read, file)
        if is_system_name(name) if is_alone else any(map(is_ignored, file.parts)):
            continue
        if file.archive:
            try:
                archives.append(_archive(file))
            except UsageError as error:
                if refuse_damage:
                    raise
                loose.warnings.append(str(error))
        elif named_as_image(name) or starts_as_image(upload.head(file)):
            loose.images.append(Entry(file.parts, source, partial(upload.read, file)))
        elif is_alone and name.lower().endswith((".csv", ".tsv")):
            # Its rows could name any file on the server.
            loose.warnings.append(f"{source} is a CSV list, which is not read; send its images")
        else:
            loose.other_files.append(file.parts)
    if alone := [parts[0] for parts in loose.other_files if len(parts) == 1]:
        loose.warnings.append(f"{some(alone)}: not an image, or a zip or tar file")
    return [loose, *archives]


def _archive(file: File) -> Tree:
    """An archive's tree, under the name that it was sent with."""
    assert file.archive
    (name,) = file.parts

    def shown(text: str) -> str:
        return text.replace(escape(str(file.archive)), escape(name))

    try:
        tree = Archive(file.archive).tree()
    except UplandError as error:
        raise UsageError(shown(str(error))) from None
    tree.path = escape(name)
    tree.name = "" if name == NAMELESS_ARCHIVE else _ARCHIVE_SUFFIX.sub("", name)
    tree.images = [entry._replace(source=shown(entry.source)) for entry in tree.images]
    tree.warnings = [shown(warning) for warning in tree.warnings]
    if not tree.images:
        tree.warnings.append(f"{tree.path} holds no images")
    return tree


def _by_folder(tree: Tree) -> Listing:
    if not tree.name and not tree.branches():
        raise UsageError(
            f"{tree.images[0].source} has no class; give a label, or send it in a class folder"
        )
    try:
        layout.refuse_split(tree)
    except UplandError as error:
        raise UsageError(f"{error} (send only that folder, or name it in `folder`)") from None
    return layout.by_folder(tree)


def _not_empty(listing: Listing) -> Listing:
    if not listing.items:
        remedy = "send images, or a zip or tar file"
        raise UsageError(f"no images found: {some(listing.warnings) or remedy}")
    return listing
