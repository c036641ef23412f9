"""Backbones compete for a model's images, within a time limit.

Each candidate network is scored together with the present ones: first on a small sample, where the
worse half is dropped, and then on the full one. The best are added while they help, and networks
that are no longer needed are taken out.
"""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from upland.backbones import presets
from upland.backbones.adapters import BATCH_IMAGES, steps_within
from upland.backbones.backbone import Backbone, Rows
from upland.backbones.encoder import Encoder
from upland.backbones.fit import SAMPLE_IMAGES, Sample
from upland.backbones.preparation import network_of
from upland.backbones.presets import Recipe
from upland.backbones.reextraction import OUT_OF_TIME, Reextraction, required
from upland.backbones.spec import NetworkSpec
from upland.backbones.trial import Score, Trial
from upland.backbones.weights import work
from upland.errors import UsageError
from upland.examples import Digests, as_bytes
from upland.wording import counted

SMALL_SAMPLE_IMAGES = SAMPLE_IMAGES // 4
FIRST_ROUND_SHARE = 0.4
"""Of the time that is left, if a second round is to follow."""
SLACK = 1.25
"""Work is planned as if it took so many times as long."""
SETUP_IMAGES = 30
"""Loading and tuning a network takes about as long as so many images."""
WORTH_A_NETWORK = 0.01
"""The share of the loss that a network has to save, to be worth its time in every prediction."""

ADAPTER_IMAGES = 2000
"""Half of these train adapters."""
ADAPTER_EPOCHS, MIN_ADAPTER_STEPS, MAX_ADAPTER_STEPS = 12, 30, 600

TOO_SLOW = "it needs more --minutes"


class Entry(NamedTuple):
    """A backbone with its score, and the present backbone's on the same images."""

    backbone: Backbone
    score: Score
    to_beat: Score

    @property
    def wins(self) -> bool:
        return self.score.beats(self.to_beat)


@dataclass
class Contest:
    present: Backbone
    classes: Sequence[Digests]
    again: Reextraction
    report: Callable[[str], None]
    scores: dict[str, Score] = field(default_factory=dict)
    """By candidate: its last."""
    left_out: dict[str, str] = field(default_factory=dict)
    """By candidate: why."""
    _pace: float = 0
    """Seconds for one unit of `work`."""

    def choose(self, start: Sequence[Recipe]) -> Entry:
        """`start` stands in for present networks whose layers are not weighted."""
        sample, small = (Sample.of(self.classes, n) for n in (SAMPLE_IMAGES, SMALL_SAMPLE_IMAGES))
        self.report(f"Scoring the present backbone on {counted(len(sample), 'image')}.")
        trial, to_beat = self._trial(sample)
        if to_beat.accuracy is None:
            raise UsageError("no class has enough images to hold one out; let the model learn more")
        self._record(str(self.present.spec), to_beat)
        base = self.present.encoders
        if not self.present.spec.is_weighted:
            base = required(
                self.again.tuned([*map(network_of, start)], self.present.spec.levels, sample)
            )
        self._pace = required(self.again.timed(base[:1], sample))[0] / _work(base[0])
        outputs = dict(zip(base, required(self.again.outputs(base, sample.digests)), strict=True))
        owed = self.again.count_lacking(base, self._digests) * sum(map(_work, base))
        narrows = len(small) < len(sample) / 1.5
        rivals = self._enter(base, sample, small if narrows else sample, owed)
        if narrows and len(rivals) > 2:
            ranked = list(self._round(self._trial(small)[0], base, rivals))
            rivals = ranked[: max(2, (len(ranked) + 1) // 2)]
        found = self._round(trial, base, self._affordable(rivals, sample, owed))
        outputs |= found
        judge = cache(lambda *encoders: trial.judge([outputs[each] for each in encoders]))

        def is_worth_more(larger: Sequence[Encoder], smaller: Sequence[Encoder]) -> bool:
            return judge(*larger).loss < judge(*smaller).loss * (1 - WORTH_A_NETWORK)

        team = list(base)
        for rival in found:
            more = (len(self._digests) - len(sample)) * _work(rival)
            if self._has_time(owed + more) and is_worth_more([*team, rival], team):
                team, owed = [*team, rival], owed + more
        for encoder in sorted(team, key=_work, reverse=True):
            rest = [each for each in team if each is not encoder]
            if rest and self._has_time() and not is_worth_more(team, rest):
                team = rest
        backbone = trial.weigh(team, [outputs[each] for each in team])
        if backbone.spec.networks != self.present.spec.networks:
            self._record(str(backbone.spec), judge(*team))
        return Entry(backbone, judge(*team), to_beat)

    def adapt(self, backbone: Backbone) -> Entry | None:
        """With adapters in the weightiest network, if there is time and they help."""
        weights = backbone.fit.weights.reshape(len(backbone.encoders), -1).sum(1)
        chosen = backbone.encoders[int(weights.argmax())]
        name, pool = f"adapters in {chosen.spec.name}", Sample.of(self.classes, ADAPTER_IMAGES)
        seconds = self._pace * SLACK * _work(chosen)
        spare = self._left() - seconds * (len(self._digests) + 2 * SETUP_IMAGES + len(pool) / 4)
        wanted = min(MAX_ADAPTER_STEPS, ADAPTER_EPOCHS * len(pool) // 2 // BATCH_IMAGES)
        steps = min(
            max(wanted, MIN_ADAPTER_STEPS), steps_within(spare, seconds / chosen.spec.views)
        )
        if steps < MIN_ADAPTER_STEPS:
            self.left_out[name] = TOO_SLOW
            return None
        half = Trial.of(pool, self.again.features(backbone, pool.digests)).half().numpy()
        columns = np.unique(pool.columns[half], return_inverse=True)[1]
        training = Sample(list(itertools.compress(pool.digests, half)), columns)
        self.report(f"Training {name} on {counted(len(training), 'image')}, for {steps} steps.")
        (adapted,) = required([self.again.adapted(chosen.spec, training, steps)])
        trial, to_beat = self._trial(Sample.of(self.classes), training)
        encoders = [adapted if each is chosen else each for each in backbone.encoders]
        outputs, plain = (
            required(self.again.outputs(each, trial.sample.digests))
            for each in (encoders, backbone.encoders)
        )
        self._record(name, score := trial.judge(outputs))
        if not score.beats(trial.judge(plain)):
            return None
        return Entry(trial.weigh(encoders, outputs), score, to_beat)

    def _trial(self, sample: Sample, training: Sample | None = None) -> tuple[Trial, Score]:
        """With the present backbone's score, which its weights must not have been set to suit."""
        present = self.present
        trained = [present.fit.trained, *([training.fingerprints] if training else [])]
        outputs = required(self.again.outputs(present.encoders, sample.digests))
        trial = Trial.of(
            sample, features := present.combine(outputs), np.unique(np.hstack(trained))
        )
        is_fitted = np.isin(sample.fingerprints, present.fit.seen).mean() > 0.5
        if present.spec.is_weighted and is_fitted:
            return trial, trial.judge(outputs)
        return trial, trial.score(features)

    def _enter(
        self, base: Sequence[Encoder], sample: Sample, first_round: Sample, owed: float
    ) -> list[Encoder]:
        """The candidates that there is time for and whose weights can be had."""
        had, specs, planned = {_recipe(each) for each in base}, list[NetworkSpec](), 0.0
        share = 1 if first_round is sample else FIRST_ROUND_SHARE
        for recipe in (recipe for recipe in presets.CANDIDATES if recipe not in had):
            first = work(recipe) * (SETUP_IMAGES + len(first_round))
            whole = work(recipe) * (SETUP_IMAGES + len(self._digests))
            has_share = not specs or self._has_time((planned + first) / share)
            try:
                if not (has_share and self._has_time(owed + whole)):
                    raise UsageError(TOO_SLOW)
                specs.append(network_of(recipe))
                planned += first
            except UsageError as error:
                self.left_out[str(recipe)] = str(error)
        self.report(f"Preparing {counted(len(specs), 'candidate')}.")
        tuned = self.again.tuned(specs, self.present.spec.levels, sample)
        return list(self._sound(specs, tuned).values())

    def _affordable(self, rivals: Sequence[Encoder], sample: Sample, owed: float) -> list[Encoder]:
        """Those that can be scored on the sample, with time left to take on the first."""
        chosen: list[Encoder] = []
        for rival in rivals:
            wanted = sample.digests if chosen else self._digests
            more = self.again.count_lacking([rival], wanted) * _work(rival)
            if self._has_time(owed + more):
                chosen, owed = [*chosen, rival], owed + more
            else:
                self.left_out[str(rival)] = TOO_SLOW
        return chosen

    def _round(
        self, trial: Trial, base: Sequence[Encoder], rivals: Sequence[Encoder]
    ) -> dict[Encoder, Rows]:
        """The rivals' outputs, best first."""
        digests, began = trial.sample.digests, time.perf_counter()
        self.report(f"Trying {counted(len(rivals), 'candidate')} on {len(digests)} images.")
        done = sum(self.again.count_lacking([each], digests) * _work(each) for each in rivals)
        found = self._sound(rivals, self.again.outputs(rivals, digests))
        # Tasks that ran side by side have set a better pace.
        if done and len(found) == len(rivals):
            self._pace = min(self._pace, (time.perf_counter() - began) / done)
        known, losses = required(self.again.outputs(base, digests)), {}
        for rival, outputs in found.items():
            score = trial.judge([*known, outputs])
            self._record(f"with {rival}", score)
            losses[rival] = score.loss
        return {rival: found[rival] for rival in sorted(losses, key=losses.__getitem__)}

    def _sound[Key, Result](
        self, entered: Sequence[Key], results: Sequence[Result | str]
    ) -> dict[Key, Result]:
        sound = {}
        for candidate, result in zip(entered, results, strict=True):
            if isinstance(result, str):
                self.left_out[str(candidate)] = TOO_SLOW if result == OUT_OF_TIME else result
            else:
                sound[candidate] = result
        return sound

    def _record(self, name: str, score: Score) -> None:
        if score.accuracy is not None:
            self.scores[name] = score
            self.report(f"{score.accuracy:7.1%}  {name}")

    @cached_property
    def _digests(self) -> list[bytes]:
        return [digest for digests in self.classes for digest in as_bytes(digests)]

    def _left(self) -> float:
        return self.again.deadline - time.time()

    def _has_time(self, amount: float = 0) -> bool:
        return amount * self._pace * SLACK < self._left()


def _recipe(encoder: Encoder) -> Recipe:
    return Recipe(encoder.spec.name, encoder.spec.size, encoder.spec.views)


def _work(encoder: Encoder) -> float:
    return work(_recipe(encoder))
