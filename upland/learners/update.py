"""The learning in a step: from classes, a learner's state and an edit, to the next of each.

Every way of teaching comes through `update`, and it alters nothing that it is given.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from upland.examples import NO_IMAGES, Edit, Examples, Fingerprints, Members, all_kept, as_bytes
from upland.learners.calibrated import Calibrated
from upland.learners.exemplars import ClassMemory, mingled, quota, ranked
from upland.learners.protocol import Context, State

if TYPE_CHECKING:
    from upland.learners.learner import Learner

Classes = Mapping[Any, Members]
"""By label, in the order of the learner's columns."""


class Updated(NamedTuple):
    classes: Classes
    state: State
    exact: bool
    """Whether nothing is left of what the edit took back."""


def update(
    learner: Learner,
    classes: Classes,
    state: State,
    edit: Edit,
    trained: Fingerprints = NO_IMAGES,
) -> Updated:
    """`learner` gives only the kind, the options and the bound of the memory.

    Calibration leaves out the images that the backbone was `trained` on.
    """
    model, exact = Calibrated(learner.blank(), state), True
    if edit.removed:
        classes, exact = _remove(model, classes, edit, _context(learner, classes))
        if not classes:
            model, exact = Calibrated(learner.blank(), {}), True
    if edit.merged and edit.merged[0] in classes:
        source, target = map(list(classes).index, edit.merged)
        exact &= model.merge(source, target, _context(learner, classes))
        joining = {edit.merged[1]: classes[edit.merged[0]].load()}
        classes = _joined(
            learner, {k: v for k, v in classes.items() if k != edit.merged[0]}, joining
        )
    if edit.added:
        added, before = _ranked(learner, classes, edit.added), classes
        classes = _joined(learner, classes, added)
        new = {c: _tensor(added[label]) for c, label in enumerate(classes) if label in added}
        contents = (added[label].digests.tobytes() for label in classes if label in added)
        model.learn(new, replace(_context(learner, before, *contents), moved=bool(edit.removed)))
    if not classes:
        return Updated({}, {}, exact)
    memory, bounded = ClassMemory(classes.values(), trained), _bounded(learner, classes)
    if edit.removed and not edit.added:
        model.compact(memory)
    # On the memory before it is cut down, so that all new rows count.
    model.calibrate(memory, stays_whole=all_kept(bounded))
    return Updated(bounded, model.state(), exact)


def with_examples(learner: Learner, classes: Classes, added: Mapping[Any, Examples]) -> Classes:
    """The classes that `update` would give, with no learning done."""
    return _bounded(learner, _joined(learner, classes, _ranked(learner, classes, added)))


def _remove(
    model: Calibrated, classes: Classes, edit: Edit, context: Context
) -> tuple[Classes, bool]:
    # A moving image comes with its features, even if the memory had dropped them.
    moving = {
        digest: row
        for examples in edit.added.values()
        for digest, row in zip(as_bytes(examples.digests), examples.features, strict=True)
    }
    staying, gone, emptied, all_at_hand = dict(classes), {}, [], True
    for column, (label, members) in enumerate(classes.items()):
        if (rows := edit.removed.get(label)) is None:
            continue
        if len(rows) == members.images:
            emptied.append(column)
            del staying[label]
            continue
        leaving, staying[label] = (examples := members.load()).select(rows), examples.without(rows)
        dropped = as_bytes(leaving.digests[leaving.kept :])
        all_at_hand &= not dropped
        if known := [*leaving.features, *(moving[d] for d in dropped if d in moving)]:
            gone[column] = torch.from_numpy(np.stack(known)).float()
    exact = bool(staying and (gone or emptied)) and model.forget(gone, emptied, context)
    return staying, exact and all_at_hand


def _quotas(learner: Learner, classes: Classes, added: Mapping[Any, Examples]) -> dict[Any, int]:
    available = {label: members.kept for label, members in classes.items()}
    for label, examples in added.items():
        available[label] = available.get(label, 0) + examples.kept
    return dict(zip(available, quota(list(available.values()), learner.memory), strict=True))


def _ranked(
    learner: Learner, classes: Classes, added: Mapping[Any, Examples]
) -> dict[Any, Examples]:
    keep = _quotas(learner, classes, added)
    selection = "random" if learner.memory is None else learner.selection
    return {k: ranked(examples, selection, keep[k], learner.seed) for k, examples in added.items()}


def _joined(learner: Learner, classes: Classes, added: Mapping[Any, Examples]) -> Classes:
    """Without a bound, new rows come last, so that the stored ones stay as they are."""
    keep, joined = _quotas(learner, classes, added), dict(classes)
    for label, examples in added.items():
        if label not in classes:
            joined[label] = examples
        elif learner.memory is None:
            joined[label] = classes[label].load().join(examples)
        else:
            joined[label] = mingled(classes[label].load(), examples, keep[label], learner.seed)
    return joined


def _bounded(learner: Learner, classes: Classes) -> Classes:
    bounded = dict(classes)
    for label, keep in _quotas(learner, classes, {}).items():
        if keep < classes[label].kept:
            examples = classes[label].load()
            bounded[label] = replace(examples, features=examples.features[:keep].copy())
    return bounded


def _tensor(examples: Examples) -> Tensor:
    return torch.from_numpy(examples.features).float()


def _context(learner: Learner, classes: Classes, *contents: bytes) -> Context:
    """Seeded from the model and the batch alone, so that a retry gives the same result."""
    drawn = hashlib.sha256(b"".join([(learner.seed % 2**32).to_bytes(4), *contents])).digest()
    return Context(ClassMemory(classes.values()), int.from_bytes(drawn[:4]), learner.run_candidates)
