"""Any changes, failed ones too, leave the model that its examples would give afresh."""

import contextlib
import uuid

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.generated import batch, digest, refs, scores
from upland import Classifier, StoreError, UsageError
from upland.learners import outer_sum
from upland.learners.analytic import sums
from upland.storage import history, is_redis
from upland.storage.version import Version
from upland.training.batches import Batch
from upland.training.commands import Forget, Prune, Relabel, Rename, Restore, Tag, Undo
from upland.training.step import can_defer, step
from upland.training.writer import Writer

LABELS = st.sampled_from("abcd")
EXAMPLES = st.lists(st.tuples(st.integers(0, 70), LABELS), min_size=1, max_size=30)
FAILS = st.sampled_from([False, False, False, True])
KEPT = 6


class Changes(RuleBasedStateMachine):
    """Beside the model stand plain sets of examples, one for each version."""

    def __init__(self, location, chosen):
        super().__init__()
        self.location, self.model = location, Classifier(location, **chosen)
        self.versions, self.parents, self.number = {0: frozenset()}, {}, 0
        self.tagged, self.forgotten, self.forgotten_by = None, set(), {}

    @property
    def examples(self):
        return self.versions[self.number]

    @property
    def labels(self):
        return st.sampled_from(sorted({label for _, label in self.examples}))

    @property
    def images(self):
        return st.sets(st.sampled_from(sorted({image for image, _ in self.examples})), min_size=1)

    def change(self, act, fails, *results):
        """`results` are the examples of the versions that `act` should make."""
        with pytest.MonkeyPatch.context() as patch:
            if fails:
                patch.setattr(self.model.repository.store, "commit", full_disk)
            with pytest.raises(StoreError) if fails else contextlib.nullcontext():
                act(Writer(self.model.repository))
        for examples in () if fails else results:
            self.parents[self.number + 1], self.number = self.number, self.number + 1
            self.versions[self.number] = frozenset(examples)
            self.forgotten = self.forgotten - {image for image, _ in examples}
            self.forgotten_by[self.number] = frozenset(self.forgotten)
        for old in set(sorted(self.versions)[:-KEPT]) - {self.tagged}:
            del self.versions[old]

    def command(self, command, fails, *results, images=()):
        sent = batch([(n, "a") for n in images]) if images else Batch(uuid.uuid4().hex)
        self.change(lambda writer: writer.apply(command, sent), fails, *results)

    @initialize(images=st.sampled_from([0, 12, 40, 56]))
    def begin(self, images):
        """Sizes on either side of those at which the learner starts to keep its large sums."""
        if images:
            self.learn([[(image, "abcd"[image % 4]) for image in range(images)]], False)

    @rule(batches=st.lists(EXAMPLES, min_size=1, max_size=3), fails=FAILS)
    def learn(self, batches, fails):
        batches, results = (
            batches[: 3 if can_defer(self.model.repository.read().current) else 1],
            [self.examples],
        )
        for examples in batches:
            results += [results[-1] | set(examples)] * (not results[-1] >= set(examples))
        self.change(lambda writer: writer.learn([*map(batch, batches)]), fails, *results[1:])

    @precondition(lambda self: self.examples)
    @rule(data=st.data(), whole=st.booleans(), fails=FAILS)
    def forget(self, data, whole, fails):
        if whole:
            command = Forget(label=data.draw(self.labels))
            gone = {example for example in self.examples if example[1] == command.label}
        else:
            command = Forget(images=refs(images := data.draw(self.images)))
            gone = {example for example in self.examples if example[0] in images}
        self.forgotten |= set() if fails else {image for image, _ in gone}
        self.command(command, fails, self.examples - gone)

    @precondition(lambda self: self.examples)
    @rule(data=st.data(), label=LABELS, fails=FAILS)
    def relabel(self, data, label, fails):
        images = data.draw(self.images)
        after = {(image, label if image in images else old) for image, old in self.examples}
        if after != self.examples:
            self.command(Relabel(images=refs(images), label=label), fails, after, images=images)

    @precondition(lambda self: self.examples)
    @rule(data=st.data(), new=LABELS, fails=FAILS)
    def rename(self, data, new, fails):
        old = data.draw(self.labels)
        after = {(image, new if label == old else label) for image, label in self.examples}
        self.command(Rename(old=old, new=new), fails, after)

    @rule(fails=FAILS)
    def undo(self, fails):
        if (parent := self.parents.get(self.number)) not in self.versions:
            with pytest.raises(UsageError, match="nothing to undo"):
                self.model.undo()
            return
        self.forgotten |= set() if fails else self.forgotten_by.get(parent, set())
        self.command(Undo(expect=self.number), fails, self.versions[parent])
        if not fails:
            self.parents[self.number] = self.parents.get(parent)

    @precondition(lambda self: len(self.versions) > 1)
    @rule(data=st.data(), fails=FAILS)
    def restore(self, data, fails):
        number = data.draw(st.sampled_from(sorted(self.versions)[:-1]))
        self.forgotten |= set() if fails else self.forgotten_by.get(number, set())
        self.command(Restore(version=number), fails, self.versions[number])

    @rule()
    def tag(self):
        self.tagged = self.number
        self.command(Tag(name="kept", action="move"), False)

    @precondition(lambda self: len(self.versions) > 3)
    @rule()
    def prune(self):
        self.versions = {
            number: frozenset(example for example in examples if example[0] not in self.forgotten)
            for number, examples in self.versions.items()
            if number in (self.tagged, self.number)
        }
        self.parents, self.forgotten, self.forgotten_by = {}, set(), {}
        self.command(Prune(), False)

    @rule()
    def reopen(self):
        self.model = Classifier.open(self.location)

    @invariant()
    def holds_the_examples(self):
        found = {(example.id, example.label) for example in self.model.list()}
        assert found == {(digest(image).hex(), label) for image, label in self.examples}
        assert [kept.version for kept in self.model.history()] == sorted(self.versions)

    @invariant()
    def holds_the_pictures_of_its_exemplars(self):
        now = self.model.repository.read()
        exemplars = now.images(now.records(), exemplars=True)
        assert len(dict(self.model.repository.pictures(now, exemplars))) == len(exemplars)
        assert sum(c.kept for c in now.current.classes.values()) <= (
            now.current.settings.memory or 999
        )

    @invariant()
    def answers_as_a_model_made_afresh(self):
        if not self.examples:
            return
        ours = scores(version := self.model.repository.read().current)
        stored = scores(Classifier.open(self.location).repository.read().current)
        assert ours == stored
        if version.refittable:
            fresh = step(Version(version.settings), batch(sorted(self.examples))).version
            assert ours == {k: pytest.approx(v, abs=0.01) for k, v in scores(fresh).items()}


def full_disk(commit):
    raise StoreError("the disk is full")


@pytest.mark.parametrize(
    "chosen",
    [
        {"options": {"width": 48, "penalty": 0.05}},
        {"options": {"width": 48, "penalty": 0.05}, "memory": 10},
        {"learner": "hiland", "options": {"iterations": 3, "epochs": 0}, "memory": 30},
    ],
    ids=["default", "bounded", "replaying"],
)
def test_no_sequence_of_changes_corrupts_a_model(location, chosen, tmp_path, monkeypatch):
    monkeypatch.setattr(sums, "WAITING_ROWS", 4)
    monkeypatch.setattr(outer_sum, "PENDING_ROWS", 8)
    monkeypatch.setattr(history, "KEPT_VERSIONS", KEPT)
    chosen = chosen | ({"image_store": tmp_path} if is_redis(location) else {})
    run_state_machine_as_test(
        lambda: Changes(location + uuid.uuid4().hex, chosen),
        settings=settings(max_examples=8 if "memory" in chosen else 40, stateful_step_count=25),
    )
