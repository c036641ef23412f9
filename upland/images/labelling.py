"""A tree's labels: from a list that lies with the images, or else from its folders."""

import contextlib
import functools
import re
from pathlib import Path

from upland.errors import UplandError, UsageError
from upland.images import layout
from upland.images.columns import names_file, plain
from upland.images.folders import file_item, walk
from upland.images.item import Item, Listing, Unreadable
from upland.images.lookup import FileLookup, TreeLookup
from upland.images.names import escape, some, unescape
from upland.images.reading import FOLDERS, Reading
from upland.images.tables import Table
from upland.images.tree import OUTSIDE, Entry, Parts, Tree
from upland.images.videos import with_frames

LIST_DEPTH = 2
"""Among class folders, lists that lie deeper are not looked at."""
# What Upland itself writes beside images: predictions, suggestions and fixes.
_OWN_HEADINGS = ({"probability", "unknown"}, {"guess", "group"}, {"probability", "id"})


def labelled(tree: Tree, reading: Reading) -> Listing:
    """Refuses a tree that can be read in two ways."""
    if reading.labels_from == FOLDERS:
        return layout.by_folder(tree)
    if reading.labels_from:
        return _by_list(tree, at := _chosen(tree, reading.labels_from), _table(tree, at), reading)
    branches, (_, test) = tree.branches(), layout.split_names(tree)
    has_classes = len(branches) > 1 and not test
    lists = _lists_about(tree, reading, has_classes and not layout.are_parts(branches))
    by_folders = f"--labels-from {FOLDERS} if the folders' names are the classes"
    if len(names := ["/".join(at) for at in lists if at[0] != OUTSIDE]) > 1 and not has_classes:
        likely = min(names, key=lambda name: not re.search("train|label", name, re.IGNORECASE))
        raise UsageError(
            f"{tree.path} has several lists of labels: {some(names)}; "
            f"give one, as in --labels-from {escape(likely)}, or {by_folders}"
        )
    for at, table in sorted(lists.items(), key=lambda pair: pair[0][0] == OUTSIDE):
        try:
            found = _by_list(tree, at, table, reading)
        except UplandError as error:
            raise UsageError(f"{error}, or {by_folders}") from None
        if test and {i.source for i in found.items} & {e.source for e in tree.inside(test).images}:
            layout.refuse_ambiguity(tree)
        # Bare numbers in a class's folder may be those of anything.
        may_be_class = not (branches or layout.is_container(tree.name) or _names_files(table))
        if not (has_classes or may_be_class or at[0] == OUTSIDE):
            return found
        labels = {item.source: item.label for item in layout.by_folder(tree).items}
        if any(labels.get(item.source, item.label) != item.label for item in found.items):
            raise UsageError(
                f"{tree.path} has other labels in {table.shown} than its folders give; "
                f"give --labels-from {escape('/'.join(at))} for the list's, or {by_folders}"
            )
    layout.refuse_ambiguity(tree)
    return layout.by_folder(tree)


def from_list(path: Path, reading: Reading, *, with_labels: bool) -> Listing:
    """The images that a list names, sorted by path. Missing ones stay in it."""
    table, files = Table.at(path), FileLookup(path.parent)
    rows, warnings = table.rows(files.find, with_labels=with_labels, reading=reading)
    if rows and not files.found_any:  # It may give names alone, of images in a folder beside it.
        lookup = TreeLookup(walk(path.parent, by_class=False))

        def find(cell: str) -> str:
            return unescape(lookup.find(cell, (path.name,)) or "") or str(path.parent / cell)

        rows, _ = table.rows(find, with_labels=with_labels, reading=reading)
        if not any(escape(row.path) in lookup.frames for row in rows):
            raise UsageError(
                f"{table.shown}: none of its files exists, the first being "
                f"{escape(rows[0].path)}; write paths relative to the list"
            )
    items = sorted((file_item(row.path, row.label) for row in rows), key=lambda item: item.source)
    return with_frames(Listing(items, warnings), reading.fps)


def _chosen(tree: Tree, name: str) -> Parts:
    wanted = tuple(part for part in name.split("/") if part not in ("", "."))
    if wanted not in tree.lists:
        known = some("/".join(at) for at in sorted(tree.lists)) or "none"
        raise UsageError(
            f"{tree.path} has no list {escape(name)} (it has {known}); "
            f"give one of those, or {FOLDERS}"
        )
    return wanted


def _table(tree: Tree, at: Parts) -> Table:
    return Table(f"{tree.path}/{escape('/'.join(at))}", tree.lists[at])


def _lists_about(tree: Tree, reading: Reading, has_classes: bool) -> dict[Parts, Table]:
    """Those whose first rows name the tree's images. Among classes, only clear ones count."""
    found, lookup = {}, functools.cache(lambda: TreeLookup(tree))
    for at in (at for at in sorted(tree.lists) if len(at) <= LIST_DEPTH or not has_classes):
        with contextlib.suppress(UplandError):
            cells = _naming_cells(table := _table(tree, at), reading, must_be_clear=has_classes)
            if any(_is_found(lookup(), cell, at) for cell in cells):
                found[at] = table
    return found


def _naming_cells(table: Table, reading: Reading, *, must_be_clear: bool) -> list[str]:
    """Of the first rows, the cells that may name images."""
    every = [row for rows in table.starts.values() for _, row in rows]
    if any(own <= set(map(plain, row)) for row in every for own in _OWN_HEADINGS):
        return []
    with contextlib.suppress(UplandError):
        columns = table.columns(must_be_clear, reading)
        rows = table.starts[columns.delimiter]
        return [row[columns.path] for _, row in rows if len(row) > columns.path]
    # A first column of words, such as hashes, may be of names without their extensions.
    return (
        []
        if must_be_clear
        else [
            c
            for row in every
            for c in row
            if names_file(c) or (row[1:] and c is row[0] and not c.isdecimal())
        ]
    )


def _names_files(table: Table) -> bool:
    return any(names_file(c) for rows in table.starts.values() for _, row in rows for c in row)


def _is_found(lookup: TreeLookup, cell: str, table: Parts) -> bool:
    try:
        return lookup.find(cell, table) is not None
    except UplandError:  # It fits several.
        return True


def _by_list(tree: Tree, at: Parts, table: Table, reading: Reading) -> Listing:
    lookup, items = TreeLookup(tree), []
    rows, warnings = table.rows(
        lambda cell: lookup.find(cell, at) or f"{tree.path}/{cell}",
        with_labels=True,
        reading=reading,
    )
    for row in rows:
        found = lookup.frames.get(row.path) or [Entry((), row.path, _missing)]
        items += [Item(source, row.label, read) for _, source, read in found]
    listed = {item.source for item in items}
    if unlisted := ["/".join(entry.parts) for entry in tree.images if entry.source not in listed]:
        warnings.append(
            f"{table.shown} gives no label for these, which are left out: {some(unlisted)}"
        )
    return Listing(items, warnings)


def _missing() -> bytes:
    raise Unreadable("the list names it, but there is no such image")
