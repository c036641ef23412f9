"""Classes from the way images are laid out in folders."""

from collections import defaultdict
from collections.abc import Iterable

from upland.errors import UplandError, UsageError
from upland.images.item import Item, Listing
from upland.images.marks import label_of
from upland.images.names import escape, some
from upland.images.tree import Parts, Tree

_TRAIN = ("train", "training")
_TEST = ("test", "testing", "val", "valid", "validation")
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
    for name in branches:
        if len(branches) == 1 or is_split_name(name):
            warnings += _doubt_one_class(tree.inside(name))
    labels = {name: _label(tree, (name,)) for name in branches}
    if unsorted := [name for name, label in labels.items() if label is None]:
        warnings.append(_UNSORTED.format(tree.path, some(unsorted)))
    items = [Item(source, labels[at[0]], read) for at, source, read in tree.images if len(at) > 1]
    return Listing([item for item in items if item.label], warnings)


def is_split_name(name: str) -> bool:
    return name.lower() in _TRAIN + _TEST


def split_names(tree: Tree) -> tuple[str | None, str | None]:
    """The tree's folders of training and of test images, as they are spelled."""
    spelled = {name.lower(): name for name in tree.branches() if (name,) not in tree.marks}
    train, test = (
        next((spelled[name] for name in names if name in spelled), None)
        for names in (_TRAIN, _TEST)
    )
    return train, test


def refuse_split(tree: Tree) -> None:
    """A folder called train among others is a class like any: CIFAR-100 has one."""
    inner = tree.unwrapped()
    train, test = split_names(tree)
    if train and test:
        raise _is_split(tree, train, test)
    if inner is tree:
        return
    train, test = split_names(inner)
    if train and test:
        raise _is_split(inner, train, test)
    if is_split_name(inner.name) and not inner.loose():
        raise UsageError(
            f"{tree.path} holds only {inner.name}/, which is not a class; give {inner.path}"
        )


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


def _is_split(tree: Tree, train: str, test: str) -> UplandError:
    return UsageError(
        f"{tree.path} holds {train}/ and {test}/, which are not classes; "
        f"give {tree.path}/{train} to learn, or {tree.path}/{test} to evaluate"
    )
