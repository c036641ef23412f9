"""The time that `hiland-ias` spends on its candidates, with one Ray worker and with two."""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.setting import scratch
from upland.evaluation import protocol
from upland.evaluation.features import FeatureSet
from upland.learners.candidates import Arrays
from upland.service.jobs import connected
from upland.settings import Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path, help="an .npz, as for `upland bench`")
    parser.add_argument("--learner", default="hiland-ias")
    parser.add_argument("--steps", type=int, default=3)
    args = parser.parse_args()
    data = FeatureSet.load(args.features)
    groups = protocol.in_groups(protocol.shuffled(data.classes, 0), 10)

    with scratch() as folder, connected(folder):
        import ray

        from upland.actors.candidates import run_on_ray

        def timed(workers: int, steps: int) -> tuple[float, float]:
            """The cores that are not to work are reserved."""
            spare = int(ray.cluster_resources()["CPU"]) - workers
            reserved = ray.util.placement_group([{"CPU": spare}]) if spare else None
            if reserved:
                reserved.wait()
            seconds = 0.0

            def run[Candidate, Outcome](
                train: Callable[[Candidate, Arrays], Outcome],
                candidates: Sequence[Candidate],
                data: Arrays,
            ) -> list[Outcome | None]:
                nonlocal seconds
                began = time.perf_counter()
                outcomes = run_on_ray(train, candidates, data)
                seconds += time.perf_counter() - began
                return outcomes

            settings = Settings(learner=args.learner, memory=protocol.REPLAY_EXEMPLARS)
            accuracy = protocol.run(
                settings, data, groups[:steps], run_candidates=run
            ).final_accuracy
            if reserved:
                ray.util.remove_placement_group(reserved)
            return seconds, accuracy

        timed(2, 1)  # Starts the workers.
        two, one = timed(2, args.steps), timed(1, args.steps)
    print(f"one worker {one[0]:.1f} s ({one[1]:.2%}), two {two[0]:.1f} s ({two[1]:.2%})")
    print(f"{one[0] / two[0]:.2f} times as fast (target: 1.6)")


if __name__ == "__main__":
    main()
