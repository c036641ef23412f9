"""Following a folder: finding what has changed in it, and handing that to the model's writer."""

import bisect
import collections
import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, sleep

from upland.errors import TransientError, UsageError
from upland.images import Item, Listing, Unreadable, decode
from upland.images.names import escape, unescape
from upland.records import Record, Skipped
from upland.storage.format import Receipt
from upland.storage.repository import Repository
from upland.storage.version import Version
from upland.training.commands import Command, Filed, Sync
from upland.training.plan import as_filed, file_key, is_path, sightings_of
from upland.training.survey import Survey, absence
from upland.training.syncing import difference, is_inside, moved_along
from upland.wording import counted

log = logging.getLogger(__name__)

QUIET_SECONDS = 2.0
"""While a folder is watched, a file counts once it has stayed as it is for so long."""
BUSY_SHARE = 0.2
"""The most of its time that watching spends on listing the folder."""

Files = Sequence[tuple[bytes, Item]]
Confirm = bool | Callable[[str], bool]
"""Whether most of the model may be removed, or whom to ask."""


class Synced(Record):
    version: int
    added: int
    moved: int
    """Images that changed their class."""
    removed: int
    revised: bool = False
    skipped: tuple[Skipped, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def has_news(self) -> bool:
        return bool(self.added or self.moved or self.removed or self.skipped)


@dataclass(frozen=True)
class Following:
    repository: Repository
    learn: Callable[[Listing], Receipt]
    apply: Callable[[Command, Sequence[Item]], Receipt]
    folder: Path
    moved_from: Path | None
    confirm: Confirm
    labels_from: str | None

    def once(self, *, dry_run: bool) -> Synced:
        return self._sync(Survey.of(self.folder, self.labels_from), (), dry_run=dry_run)

    def watch(self) -> Iterator[Synced]:
        """The first result, and then those with news. After the first, it outlasts trouble."""
        last, pause = Survey.of(self.folder, self.labels_from).stamps, QUIET_SECONDS
        tried, has_begun, trouble = None, False, ""
        while True:
            sleep(pause)
            try:
                began, now = monotonic(), Survey.of(self.folder, self.labels_from)
                pause = max(QUIET_SECONDS, (monotonic() - began) / BUSY_SHARE)
                busy, last = {source for source, _ in last.items() ^ now.stamps.items()}, now.stamps
                if tried != (last, busy) and last.keys() - busy:
                    tried = last, busy
                    if (found := self._sync(now, busy)).has_news or not has_begun:
                        yield found
                    has_begun, trouble = True, ""
            except (UsageError, TransientError) as error:
                if not has_begun:
                    raise
                if isinstance(error, TransientError):
                    tried = None
                if str(error) != trouble:
                    log.warning("Still watching, though %s", trouble := str(error))

    def _sync(self, survey: Survey, busy: Collection[str], *, dry_run: bool = False) -> Synced:
        history, (files, skipped) = self.repository.read(), survey.read(busy)
        version = as_filed(history.current)
        undecided = {*busy, *(image.path for image in skipped)}
        command = self._command(version, survey.folder, files, undecided)
        items, found = dict(reversed(files)), difference(version, command)
        lacking = found.lacking
        wanted = [item for digest, item in items.items() if digest in lacking][::-1]
        receipt = Receipt(batch="", version=history.number)
        if dry_run:
            problems = {digest: p for digest in lacking if (p := _undecodable(items[digest]))}
            found, skipped = difference(version, command, problems), [*skipped, *problems.values()]
            counts = {"learned": found.added, "moved": found.moved, "forgotten": found.removed}
            receipt = receipt.model_copy(update={**counts, "warnings": found.warnings})
        elif version.backbone is None:
            receipt = self.learn(Listing([item for _, item in files] or survey.listing.items))
        elif command != Sync(folder=survey.folder):
            if 2 * found.removed > version.images:
                self._ask(found.removed, version.images)
            receipt = self.apply(command, wanted)
        moves = (
            f"{survey.folder} is taken for {root}, which it replaces" for root in command.former
        )
        return Synced(
            version=receipt.version,
            added=receipt.learned,
            moved=receipt.moved,
            removed=receipt.forgotten,
            revised=receipt.revised,
            skipped=(*skipped, *receipt.skipped),
            warnings=(*survey.listing.warnings, *moves, *receipt.warnings),
        )

    def _command(self, version: Version, folder: str, files: Files, undecided: set[str]) -> Sync:
        recorded: dict[bytes, set[str]] = collections.defaultdict(set)
        for digest, sources in (s for each in version.classes.values() for s in sightings_of(each)):
            recorded[digest].update(filter(is_path, sources))
        former = _former_places(recorded, folder, files)
        named = escape(str(self.moved_from)) if self.moved_from else None
        if named and any(is_inside(s, named) for each in recorded.values() for s in each):
            former = sorted({*former, named})
        before = {
            digest: {s for old in each if is_inside(s := moved_along(old, folder, former), folder)}
            for digest, each in recorded.items()
        }
        now: dict[bytes, dict[str, str | None]] = collections.defaultdict(dict)
        dismissed, listed, is_gone = [], {item.source for _, item in files}, absence()
        for digest, item in files:
            is_new, path = item.source not in before.get(digest, ()), item.source[len(folder) :]
            keys = [file_key(digest, root + path) for root in (folder, *former) if is_new]
            if version.dismissed.isdisjoint(keys):
                now[digest][item.source] = item.label
            elif keys[0] not in version.dismissed:
                dismissed.append(keys[0].hex())
        for digest, paths in before.items():
            unseen = (s for s in paths - listed if s in undecided or not is_gone(s))
            now[digest] |= dict.fromkeys(unseen)
        images = {
            digest.hex(): tuple(Filed(source=s, label=label) for s, label in each.items())
            for digest, each in now.items()
            if each.keys() != before.get(digest, set())
        }
        return Sync(folder=folder, former=tuple(former), images=images, dismissed=tuple(dismissed))

    def _ask(self, removed: int, images: int) -> None:
        loss = f"this would remove {removed} of the model's {counted(images, 'image')}"
        if not (self.confirm(loss) if callable(self.confirm) else self.confirm):
            raise UsageError(
                f"{loss}, so nothing was changed; if that is right, give --yes (confirm=True)"
            )


def _former_places(recorded: Mapping[bytes, set[str]], folder: str, files: Files) -> list[str]:
    """Folders that are gone, or are this one by another name, and most of whose images it has."""
    found = collections.defaultdict(set)
    for digest, item in files:
        for source in recorded.get(digest, ()):
            if not is_inside(source, folder):
                found[source.rsplit("/", item.source.count("/", len(folder)))[0]].add(source)
    every = sorted({source for each in recorded.values() for source in each}) if found else []
    former, is_gone = [], absence()
    for root, sources in found.items():
        # The character after the slash ends the run of paths below the root.
        supplied = bisect.bisect(every, f"{root}0") - bisect.bisect(every, f"{root}/")
        if root and 2 * len(sources) > supplied and (is_gone(root) or _are_one(root, folder)):
            former.append(root)
    return sorted(former)


def _are_one(*folders: str) -> bool:
    return len({os.path.realpath(unescape(folder)) for folder in folders}) == 1


def _undecodable(item: Item) -> Skipped | None:
    try:
        decode(item.read(), 1)
    except Unreadable as problem:
        return Skipped(path=item.source, reason=str(problem))
    return None
