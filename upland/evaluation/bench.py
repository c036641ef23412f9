"""The incremental protocol on a user's own data set, over one or more class orders."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from upland.errors import UsageError
from upland.evaluation import protocol
from upland.evaluation.features import FeatureSet
from upland.images import class_name, scan_split
from upland.images.names import some
from upland.progress import progress
from upland.records import Record, Skipped
from upland.settings import Settings


class Bench(Record):
    """Figures are means over the runs."""

    final_accuracy: float
    average_incremental_accuracy: float
    forgetting: float
    learn_seconds: float
    """Includes `extract_seconds`."""
    extract_seconds: float
    settings: Settings
    runs: list[protocol.Run]
    skipped: list[Skipped]
    warnings: list[str]


def with_usual_memory(settings: Settings) -> Settings:
    """Learners that replay get the literature's number of exemplars, unless told otherwise."""
    if "memory" not in settings.model_fields_set and settings.new_learner().replays:
        return settings.model_copy(update={"memory": protocol.REPLAY_EXEMPLARS})
    return settings


def bench(
    path: Path,
    settings: Settings,
    step: int,
    base: int | None = None,
    orders: int = 1,
    order_file: Path | None = None,
) -> Bench:
    """`path` is an .npz of features, or holds train/ and test/. Order k is drawn with seed + k."""
    settings = with_usual_memory(settings).pinned()
    listed = _read_order(order_file) if order_file else None

    def groups(classes: Sequence[str], number: int) -> list[list[str]]:
        if strangers := sorted(set(listed or ()) - set(classes)):
            raise UsageError(
                f"{order_file} names {some(strangers)}, which {path} lacks; correct it"
            )
        return protocol.in_groups(
            listed or protocol.shuffled(classes, settings.seed + number), step, base
        )

    if path.suffix.lower() == ".npz":
        data = FeatureSet.load(path)
        untaught = sorted(set(data.test.labels.tolist()) - set(data.classes))
        warnings = [f"{path} has no training rows of {some(untaught)}"] if untaught else []
    else:
        train, test = scan_split(path)
        first = groups(sorted({item.label or "" for item in train.items}), 0)
        data = FeatureSet.extract(train.items, test.items, settings, first)
        warnings = train.warnings + test.warnings
    runs = []
    with progress("Learning", orders * len(groups(data.classes, 0))) as advance:
        for number in range(orders):
            seeded = settings.model_copy(update={"seed": (settings.seed + number) % 2**32})
            runs.append(
                protocol.run(seeded, data, groups(data.classes, number), lambda _: advance(1))
            )
    return Bench(
        final_accuracy=statistics.fmean(run.final_accuracy for run in runs),
        average_incremental_accuracy=statistics.fmean(
            run.average_incremental_accuracy for run in runs
        ),
        forgetting=statistics.fmean(run.forgetting for run in runs),
        learn_seconds=data.extract_seconds + statistics.fmean(run.learn_seconds for run in runs),
        extract_seconds=data.extract_seconds,
        settings=settings,
        runs=runs,
        skipped=[*data.train.skipped, *data.test.skipped],
        warnings=warnings,
    )


def _read_order(path: Path) -> list[str]:
    """One class name a line."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(
            f"cannot read {path} ({error}); give a UTF-8 file with one class a line"
        ) from None
    names = [class_name(line.strip()) for line in lines if line.strip()]
    if not names:
        raise UsageError(f"{path} is empty; name the classes in it, one a line")
    if repeated := sorted(name for name in set(names) if names.count(name) > 1):
        raise UsageError(f"{path} repeats {some(repeated)}; name each class once")
    return names
