"""Classes from the way images are laid out in folders."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from upland.errors import UplandError, UsageError
from upland.images.item import Item, Listing
from upland.images.marks import label_of
from upland.images.names import escape, some
from upland.images.tree import Parts, Tree

_TRAIN = ("train", "training")
_TEST = (
    "test",
    "testing",
    "val",
    "valid",
    "validation",
    "validate",
    "eval",
    "evaluation",
    "dev",
    "holdout",
)
_FILLER = r"(?:data|set|split|images?|imgs?|pics|photos|files|dir|folder)"
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_SPLIT_WORD = re.compile(rf"{_FILLER}*({'|'.join(_TRAIN + _TEST)})?{_FILLER}*")
_SPLIT_END = re.compile("(train|test|trainval)$", re.IGNORECASE)
_CONTAINERS = ("images", "image", "imgs", "img", "jpegimages", "data", "dataset")
_MASKS = ("masks", "mask", "labels", "annotations", "gt", "ground_truth", "segmentations")
_ANNOTATIONS = (
    ".csv",
    ".tsv",
    ".jsonl",
    ".txt",
    ".json",
    ".xml",
    ".mat",
    ".yaml",
    ".xlsx",
    ".xls",
    ".parquet",
)
_UNSORTED = "{}: left out as unsorted: {}; move the images into classes, or rename the folder"


def by_folder(tree: Tree) -> Listing:
    """Each top folder is a class; a tree without any is one class itself."""
    branches, loose = tree.branches(), tree.loose()
    tops = {parts[0] for parts in tree.folders if parts}
    tops |= {parts[0] for parts in tree.other_files if len(parts) > 1}
    warnings = [
        f"{tree.path}/{escape(name)} holds no images and is not a class"
        for name in sorted(tops.difference(branches))
    ]
    if not branches:
        return Listing(_single_class(tree, warnings), warnings)
    if loose:
        warnings.append(
            f"{tree.path} has images beside its class folders, which are left out: "
            f"{some(entry.parts[0] for entry in loose)}; move them into a class folder, "
            "or give --label if everything here is one class"
        )
    for name in filter(is_split_name, branches):
        warnings += _doubt_one_class(tree.inside(name))
    labels = {name: _label(tree, (name,)) for name in branches}
    if unsorted := [name for name, label in labels.items() if label is None]:
        warnings.append(_UNSORTED.format(tree.path, some(unsorted)))
    items = [Item(source, labels[at[0]], read) for at, source, read in tree.images if len(at) > 1]
    return Listing([item for item in items if item.label], warnings)


def is_split_name(name: str) -> bool:
    word, rest = _as_split(name)
    return bool(word) and not rest


@functools.lru_cache(maxsize=1024)
def split_of(name: str) -> str | None:
    """`train`, `test` or `val`, if a word of the name says so."""
    word, _ = _as_split(name)
    return word and ("train" if word in _TRAIN else "test" if word.startswith("test") else "val")


def is_container(name: str) -> bool:
    """Whether it says only that there are images inside, or which split they are."""
    return name.lower() in _CONTAINERS or is_split_name(name)


def are_parts(names: Sequence[str]) -> bool:
    """Whether folders differ only in a number, as do the parts of a large download."""
    return len({re.sub(r"\d+", "#", name) for name in names}) == 1 and not names[0].isdecimal()


def split_names(tree: Tree) -> tuple[str | None, str | None]:
    """The tree's folders of training and of test images, as they are spelled.

    They are two whose names differ only in that, such as seg_train and seg_test, or that
    hold the same classes.
    """
    names = [name for name in tree.branches() if (name,) not in tree.marks]
    found = {_as_split(name): name for name in names}
    for rest in sorted({rest for word, rest in found if word in _TRAIN}):
        trains, tests = (
            [found[w, rest] for w in own if (w, rest) in found] for own in (_TRAIN, _TEST)
        )
        if tests:
            return trains[0], tests[0]
    named = [name for name in names if split_of(name) or _SPLIT_END.search(name)]
    named.sort(key=lambda name: "train" not in name.lower())
    if (
        named[1:]
        and len({*tree.inside(named[0]).branches()} & {*tree.inside(named[-1]).branches()}) > 1
    ):
        return named[0], named[-1]
    return None, None


def refuse_ambiguity(tree: Tree) -> None:
    """A folder called train among others is a class like any: CIFAR-100 has one."""
    inner = tree
    while len(branches := inner.branches()) == 1 and not inner.loose():
        inner = inner.inside(branches[0])
    train, test = split_names(inner)
    other_way = "or --labels-from folders if"
    if train and test:
        raise UsageError(
            f"{inner.path} holds {train}/ and {test}/, which are not classes; give "
            f"{inner.path}/{train} to learn, {inner.path}/{test} to evaluate, {other_way} they are"
        )
    only = tree.branches()[0] if inner is not tree else tree.name
    if inner is not tree and branches and (len(branches) > 1 or is_split_name(only)):
        raise UsageError(
            f"{tree.path} holds only {escape(only)}/, which may be one class, or hold the classes "
            f"{some(branches)}; give {inner.path} for those, {other_way} it is one"
        )
    kinds = {name.lower() for name in branches}
    if kinds & {*_CONTAINERS} and kinds <= {*_CONTAINERS, *_MASKS} and kinds & {*_MASKS}:
        raise UsageError(
            f"{inner.path} holds {some(branches)}, which look like images and their masks; "
            f"give a CSV list of path,label, {other_way} those are the classes"
        )
    notes = ["/".join(at) for at in tree.other_files if at[-1].lower().endswith(_ANNOTATIONS)]
    if not branches and notes and is_container(only):
        raise UsageError(
            f"{tree.path} would be the one class {only}, but its labels may be in "
            f"{some(notes, 3)}; give a CSV list of path,label, {other_way} that is the class"
        )


def _as_split(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The word in a name that says which split it is, and its other words bar fillers."""
    words = [(word.lower(), _SPLIT_WORD.fullmatch(word.lower())) for word in _WORD.findall(name)]
    splits = [match[1] for _, match in words if match and match[1]]
    return next(iter(splits), None), tuple(word for word, match in words if not match)


def interleave(items: Iterable[Item]) -> list[Item]:
    """Take from each class in turn, so that any prefix is a fair sample."""
    classes: defaultdict[str, list[Item]] = defaultdict(list)
    for item in items:
        classes[item.label or ""].append(item)
    rounds: defaultdict[int, list[Item]] = defaultdict(list)
    for label in sorted(classes):
        for turn, item in enumerate(classes[label]):
            rounds[turn].append(item)
    return [item for turn in rounds.values() for item in turn]


def _single_class(tree: Tree, warnings: list[str]) -> list[Item]:
    if not tree.images:
        return []
    if (label := _label(tree, ())) is None:
        warnings.append(_UNSORTED.format(tree.path, "all of it"))
        return []
    if tables := sorted(at[-1] for at in tree.other_files if at[-1].lower().endswith(".csv")):
        warnings.append(
            f"{tree.path} is read as the one class {label}; "
            f"if {some(tables)} holds its labels, give that file"
        )
    return [Item(source, label, read) for _, source, read in tree.images]


def _doubt_one_class(tree: Tree) -> list[str]:
    if tree.loose() or len(tree.branches()) < 2:
        return []
    return [f"{tree.path} is read as one class; if its folders are the classes, give it instead"]


def _label(tree: Tree, folder: Parts) -> str | None:
    try:
        return label_of(folder[-1] if folder else tree.name, tree.marks.get(folder))
    except UplandError as error:
        raise UsageError(f"{tree.path}: {error}") from None
