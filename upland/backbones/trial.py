"""Judging features on held-out images, and weighting layers by that judgement.

The judge is ridge regression with the kernel that `analytic` approximates (Cho and Saul 2009). Its
scores for every sitting, had that sitting not been learned, follow from one inverse.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot

from upland.backbones.backbone import Backbone, Rows
from upland.backbones.encoder import Encoder
from upland.backbones.fit import Fit, Sample
from upland.backbones.network import POOLINGS
from upland.backbones.weighting import Weighting, unit_taps
from upland.examples import NO_IMAGES, Fingerprints, as_digests, videos
from upland.sittings import sittings

PRIOR = (0.3, 0.6, 1, 1, 4)
"""The weight of each of `network.DEPTHS` before any image has been seen."""
PRIOR_IMAGES = 15
"""The prior counts as much as so many held-out images."""
PENALTY = 0.02
STEPS, LEARNING_RATE = 30, 0.2

STANDARD_ERRORS = 1.65
"""A gain that is smaller is taken for noise. Luck gives a larger one once in twenty times."""


@dataclass(frozen=True)
class Score:
    """For each held-out image: its loss, whether it was right, its sitting and its weight.

    The weights sum to 1, and each class has the same share.
    """

    losses: Tensor
    right: Tensor
    sittings: Tensor
    shares: Tensor

    @property
    def loss(self) -> float:
        return float(self.losses @ self.shares)

    @property
    def accuracy(self) -> float | None:
        return min(1, float(self.right.float() @ self.shares)) if len(self.right) else None

    def beats(self, other: Score) -> bool:
        """By more than noise, on the same images. A sitting counts as one piece of evidence."""
        gains, (_, places) = other.losses - self.losses, self.sittings.unique(return_inverse=True)
        if len(gains) < 2 or (self.accuracy or 0) <= (other.accuracy or 0):
            return False
        gain = gains @ self.shares
        noise = torch.bincount(places, (gains - gain) * self.shares).norm()
        return bool(gain > STANDARD_ERRORS * noise)


@dataclass(frozen=True)
class Trial:
    """A sample and its sittings, on which several backbones can be compared."""

    sample: Sample
    sittings: Tensor
    trained: Fingerprints
    """Images that are learned from, but never scored."""

    @classmethod
    def of(cls, sample: Sample, features: Rows, trained: Fingerprints = NO_IMAGES) -> Trial:
        columns = torch.from_numpy(sample.columns)
        filmed = videos(as_digests(sample.digests))
        return cls(sample, sittings(torch.from_numpy(features), columns, filmed), trained)

    @classmethod
    def before_weighting(
        cls, sample: Sample, outputs: Sequence[Rows], trained: Fingerprints = NO_IMAGES
    ) -> Trial:
        """With the sittings that the prior shows, so that earlier weights play no part."""
        joined = torch.from_numpy(np.hstack(outputs)).float()
        return cls.of(sample, Weighting(_unweighted(sample, outputs))(joined).numpy(), trained)

    def score(self, features: Rows) -> Score:
        """Of a backbone as it stands."""
        unit = normalize(torch.from_numpy(features).float())
        return self._search((unit @ unit.T)[None], torch.ones(1), self._scored)[1]

    def judge(self, outputs: Sequence[Rows]) -> Score:
        """Of some networks, once weighted. Each half of the sittings sets the other's weights.

        Scored on the images that set them, more weights would always seem better.
        """
        cosines, prior = (
            _cosines(start := _unweighted(self.sample, outputs), outputs),
            start.weights,
        )
        first = self.half()
        one, other = (
            self._search(cosines, torch.from_numpy(prior), self._scored & half)[1]
            for half in (~first, first)
        )
        own = first[self._scored]
        return replace(
            one, losses=one.losses.where(own, other.losses), right=one.right.where(own, other.right)
        )

    def weigh(self, encoders: Sequence[Encoder], outputs: Sequence[Rows]) -> Backbone:
        """With the weights that give the lowest held-out loss, held towards the prior."""
        start = _unweighted(self.sample, outputs)
        prior = torch.from_numpy(start.weights)
        weights, score = self._search(_cosines(start, outputs), prior, self._scored)
        trained = self.trained if any(encoder.spec.adapted for encoder in encoders) else NO_IMAGES
        fit = replace(start, trained=trained, weights=weights.numpy())
        return Backbone.of(*encoders, fit=fit, accuracy=score.accuracy)

    def half(self) -> Tensor:
        """Marks every second one of the sittings that can be scored, class by class."""
        # A sitting's number is one of its rows, and a class's rows follow each other.
        return torch.isin(self.sittings, self.sittings[self._scored].unique()[::2])

    @cached_property
    def _scored(self) -> Tensor:
        columns = torch.from_numpy(self.sample.columns)
        trained = torch.from_numpy(np.isin(self.sample.fingerprints, self.trained))
        has_others = self.sittings.bincount()[self.sittings] < columns.bincount()[columns]
        return has_others & ~torch.isin(self.sittings, self.sittings[trained]) & (columns.max() > 0)

    @torch.enable_grad()
    def _search(self, cosines: Tensor, prior: Tensor, fitting: Tensor) -> tuple[Tensor, Score]:
        """Weights by the loss of the `fitting` rows, and all rows' scores with them."""
        columns, scored = torch.from_numpy(self.sample.columns), self._scored
        counts, together = columns.bincount(), self.sittings[:, None] == self.sittings
        truth = columns[scored]
        shares = 1 / truth.bincount()[truth] / len(truth.unique())
        if not scored.any():
            return prior, Score(shares, truth == 0, truth, shares)
        counting = normalize(shares * fitting[scored], p=1, dim=0)
        targets, penalties = one_hot(columns).float(), PENALTY * counts / counts.float().mean()
        logits, sharpness = prior.log().requires_grad_(), torch.tensor(2.3, requires_grad=True)
        optimiser = torch.optim.Adam([logits, sharpness], LEARNING_RATE)
        for step in range(STEPS + 1):
            weights = logits.softmax(0)
            kernel = arc_cosine(torch.tensordot(weights, cosines, 1)) + penalties[columns].diag()
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
            scores = (targets - torch.linalg.solve(inverse * together, inverse @ targets))[scored]
            losses = cross_entropy(sharpness.exp() * scores, truth, reduction="none")
            if step < STEPS:
                surprise = weights @ (logits.log_softmax(0) - prior.log())
                optimiser.zero_grad()
                (losses @ counting + PRIOR_IMAGES / len(truth) * surprise).backward()
                optimiser.step()
        right = scores.argmax(1) == truth
        return weights.detach(), Score(losses.detach(), right, self.sittings[scored], shares)


def _cosines(fit: Fit, outputs: Sequence[Rows]) -> Tensor:
    """Between all images, for each tap."""
    joined = torch.from_numpy(np.hstack(outputs)).float()
    taps = unit_taps(joined, torch.from_numpy(fit.centre), fit.widths.tolist())
    return torch.stack([tap @ tap.T for tap in taps])


def _unweighted(sample: Sample, outputs: Sequence[Rows]) -> Fit:
    prior = np.tile(np.repeat(PRIOR, POOLINGS), len(outputs))
    taps = len(PRIOR) * POOLINGS
    counts = np.bincount(sample.columns)
    shares = (1 / counts[sample.columns] / len(counts)).astype(np.float32)
    # The mean of a few images or classes is too like them: centred on it, they would lose what
    # sets them apart from everything else.
    trust = 1 - 1 / (float(counts.mean()) ** 2 + 1) - 1 / (len(counts) + 1) ** 2
    return Fit(
        sample.fingerprints,
        centre=trust * shares @ np.hstack(outputs).astype(np.float32),
        widths=np.repeat([rows.shape[1] // taps for rows in outputs], taps),
        weights=(prior / prior.sum()).astype(np.float32),
    )


def arc_cosine(cosines: Tensor) -> Tensor:
    """The slope is infinite at 1, so it keeps short of that."""
    cosines = cosines.clamp(-1, 1) * (1 - 1e-5)
    angles = cosines.acos()
    return (angles.sin() + (math.pi - angles) * cosines) / math.pi
