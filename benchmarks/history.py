"""What 100 one-image changes cost a model of 1,000 classes, in time and in room.

The features are generated, as wide as the default preset's. Each change adds to another class.
"""

import argparse
import statistics
from functools import partial

import numpy as np

from benchmarks.setting import scratch, seconds
from upland import Classifier
from upland.backbones.extracted import Extracted
from upland.examples import DIGEST_BYTES
from upland.images.chunks import new_batch_id
from upland.training.batches import Batch
from upland.training.writer import Writer

CLASSES, IMAGES, WIDTH = 1000, 10, 1536


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=100)
    parser.add_argument("--memory", type=int)
    args = parser.parse_args()
    random = np.random.default_rng(0)
    centres = random.standard_normal((CLASSES, WIDTH))

    def learn(classes: list[int]) -> None:
        rows = (centres[classes] + random.standard_normal((len(classes), WIDTH))).astype(np.float16)
        digests = random.integers(256, size=(len(rows), DIGEST_BYTES), dtype=np.uint8)
        labels = [f"class {number}" for number in classes]
        part = Extracted("", rows, digests, labels, [f"/photos/{label}" for label in labels], [])
        (receipt,) = Writer(model.repository).learn([Batch(new_batch_id(), [part])])
        assert receipt.learned == len(rows)

    with scratch() as folder:
        model = Classifier(path := folder / "model", memory=args.memory, images=False)
        learn([*range(CLASSES)] * IMAGES)
        times = [seconds(partial(learn, [number])) for number in range(args.changes)]
        first, last = statistics.median(times[:10]), statistics.median(times[-10:])
        print(
            f"a step: {first:.2f} s at first, {last:.2f} s at last: {last / first:.2f} (target: 1)"
        )
        whole = path.stat().st_size
        print(f"undo: {seconds(model.undo):.2f} s")
        oldest = next(kept.version for kept in model.history() if kept.version)
        print(f"restoring the oldest: {seconds(partial(model.restore, oldest)):.2f} s")
        model.prune()
        pruned = path.stat().st_size
        print(
            f"{whole / 1e6:.0f} MB, pruned {pruned / 1e6:.0f}: {whole / pruned:.2f} (target: 1.5)"
        )


if __name__ == "__main__":
    main()
