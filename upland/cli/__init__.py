"""The `upland` command. Results go to stdout; progress, warnings and errors to stderr."""

import atexit
import gc
import logging
import os
import sys
import warnings

import typer

from upland.cli import (
    correcting,
    diagnosing,
    http,
    improving,
    learning,
    measuring,
    piles,
    serving,
    syncing,
    versions,
)
from upland.cli.output import warn
from upland.errors import UplandError, UsageError

app = typer.Typer(
    help="An image classifier that keeps learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (
    *(learning, piles, syncing, correcting, improving, versions),
    *(measuring, diagnosing, serving, http),
):
    app.add_typer(commands.app)


def main() -> None:
    # Collecting among torch's objects, as they are imported and at exit, takes a second or more.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    # torch imports this compiler if it can. No command needs it, and frozen it reports leaks.
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
    logging.getLogger("torch.utils.flop_counter").disabled = True  # It would miss the compiler.
    logging.basicConfig(format="%(message)s")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # It would report each retry, twice.
    logging.getLogger("tifffile").disabled = True
    warnings.filterwarnings(
        "ignore", module="PIL|pydicom"
    )  # Odd metadata; unreadable images are named.
    try:
        sys.exit(app(prog_name="upland", standalone_mode=False))
    except UplandError as error:
        warn(str(error), "error")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except typer.TyperException as error:  # Left to itself, typer would print it in a box.
        if message := error.format_message():
            warn(f"{message} See --help.", "error")
        sys.exit(2)
