"""What the scripts in jobs/ share: results that are saved as they come, and picked up again."""

import statistics
import sys
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from upland.errors import UplandError, UsageError
from upland.evaluation.plots import plot_curves
from upland.evaluation.protocol import Run, Step
from upland.images import Item
from upland.records import Record


class Saved(Record):
    id: str
    arguments: dict[str, JsonValue]
    runs: dict[str, Run] = {}


class Experiment:
    """Named runs in `out`/results.json. Giving the same folder again resumes them.

    Runs called `name/1`, `name/2` and so on are repeats, and are reported as their mean.
    """

    def __init__(self, title: str, out: Path | None, arguments: Mapping[str, Any]) -> None:
        self.title = title
        self.out = out or Path(
            "results", f"{Path(sys.argv[0]).stem}-{time.strftime('%Y%m%d-%H%M%S')}"
        )
        self._file = self.out / "results.json"
        # Where things lie may change between two starts; what is done may not.
        defining = {k: v for k, v in arguments.items() if k not in ("data", "out", "model", "keep")}
        self._saved = Saved(id=uuid.uuid4().hex[:12], arguments=defining)
        if self._file.exists():
            self._saved = Saved.model_validate_json(self._file.read_bytes())
            if self._saved.arguments != defining:
                raise UsageError(
                    f"{self.out} holds a run with {self._saved.arguments}; "
                    "give those, or another --out"
                )
        self.id, self.runs = self._saved.id, self._saved.runs
        self.out.mkdir(parents=True, exist_ok=True)
        self._save()
        print(f"{title}. To resume, give --out {self.out}", flush=True)

    def steps_done(self, name: str) -> int:
        return len(self.runs[name].steps) if name in self.runs else 0

    def add_step(self, name: str, step: Step) -> None:
        self.runs[name] = Run(steps=[*self.runs.get(name, Run()).steps, step])
        self._save()
        known, accuracy = (values[-1] for values in self.runs[name].curve())
        print(
            f"{name:12} {known:4} classes  {accuracy:6.2f}%  "
            f"learned in {step.learn_seconds:6.1f} s",
            flush=True,
        )

    def add_run(self, name: str, make: Callable[[], Run]) -> None:
        """Make a run, unless it was made before."""
        if name not in self.runs:
            self.runs[name] = make()
            self._save()
            print(f"{name:28} {self.runs[name].final_accuracy:7.2%}", flush=True)

    def report(self, *, skip_first_step: bool = False) -> None:
        """Print final and average accuracy, and plot accuracy by step and by class."""
        repeats: dict[str, list[Run]] = {}
        for name, run in self.runs.items():
            repeats.setdefault(name.partition("/")[0], []).append(run)
        by_step, by_class = {}, {}
        print(f"\n{'':28} {'final':>7} {'average':>8} {'learning':>10}")
        for name, runs in repeats.items():
            mean = [
                statistics.fmean(points)
                for points in zip(*(run.curve()[1] for run in runs), strict=True)
            ]
            by_step[name] = runs[0].curve()[0], mean
            last = runs[0].steps[-1].evaluation.classes
            arrived = [
                100 * last[c].accuracy for step in runs[0].steps for c in step.classes if c in last
            ]
            by_class[name] = range(1, len(arrived) + 1), arrived
            average = statistics.fmean(mean[skip_first_step:] or mean)
            seconds = statistics.fmean(run.learn_seconds for run in runs)
            print(f"{name:28} {mean[-1]:6.2f}% {average:7.2f}% {seconds:8.1f} s")
        plot_curves(
            self.out / "accuracy.png",
            by_step,
            xlabel="Classes",
            ylabel="Accuracy (%)",
            title=self.title,
        )
        plot_curves(
            self.out / "classes.png",
            by_class,
            xlabel="Class, in order of arrival",
            ylabel="Final accuracy (%)",
            title=self.title,
        )
        print(f"\nResults and plots are in {self.out.absolute()}")

    def _save(self) -> None:
        draft = self._file.with_suffix(".new")
        draft.write_text(self._saved.model_dump_json(), encoding="utf-8")
        draft.replace(self._file)


def sample(items: Sequence[Item], per_class: int | None) -> list[Item]:
    """At most so many images a class, evenly spread: neighbours in a folder are often alike."""
    by_class: dict[str | None, list[int]] = {}
    for place, item in enumerate(items):
        by_class.setdefault(item.label, []).append(place)
    chosen = [
        (number, places[number * len(places) // count])
        for places in by_class.values()
        for count in [min(len(places), per_class or len(places))]
        for number in range(count)
    ]
    return [items[place] for _, place in sorted(chosen)]


def run_job(main: Callable[[], None]) -> None:
    """Give a script the command's manners: one line for a user's mistake, and status 2."""
    try:
        main()
    except UplandError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
