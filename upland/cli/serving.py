"""Commands of the streaming service."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from upland.classifier import Classifier
from upland.cli.options import Json, Label, Model, Paths, with_reading, with_settings
from upland.cli.output import say, say_json, say_receipt, warn, warn_of
from upland.images import Reading, scan_labelled
from upland.settings import Settings

app = typer.Typer()

Dir = Annotated[
    Path | None, Option("--dir", help="The service's folder. Default: in your data folder.")
]


@app.command()
@with_settings
def up(
    settings: Settings,
    folder: Dir = None,
    ray: Annotated[str | None, Option(help="Use the Ray cluster at this address.")] = None,
    model: Annotated[
        str | None,
        Option(help="Use the Redis at this URL. With --ray, also read from UPLAND_MODEL."),
    ] = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="For HTTP. Default: 8400, if free.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Start a private Redis and Ray, and serve a model from them until `down`."""
    from upland.service import lifecycle
    from upland.service.folder import MODEL_VARIABLE, Folder
    from upland.storage.redis_keys import Address

    home = Folder.at(folder)
    model = model or (os.environ.get(MODEL_VARIABLE) if ray else None)
    plan = lifecycle.up(home, settings, ray=ray, model=model, port=port)
    url, env = repr(Address.parse(plan.model)), home.path / "env"
    tokens = {
        "dashboard_token_file": home.path / "ray-token",
        "http_token_file": home.path / "http-token",
    }
    if as_json:
        files = {name: str(path) for name, path in {"env": env, **tokens}.items()}
        return say_json(
            {"model": url, "dashboard": plan.dashboard, "http": plan.http, "ray": plan.ray, **files}
        )
    say(f"Model      {url}")
    if plan.http:
        say(f"Page       {plan.http}  (token in {tokens['http_token_file']})")
    if plan.dashboard:
        say(f"Dashboard  {plan.dashboard}  (token in {tokens['dashboard_token_file']})")
    say("To use it from this shell:")
    say(f"  . {shlex.quote(str(env))}")
    say("  upland publish photos/ --wait")
    say("  ray job submit jobs/cifar100.py")


@app.command()
def down(folder: Dir = None) -> None:
    """Stop what `up` started. The model and its queue stay in the folder."""
    from upland.service import lifecycle
    from upland.service.folder import Folder

    home = Folder.at(folder)
    say("Stopped." if lifecycle.down(home) else f"Nothing is running for {home.path}.")


@app.command()
@with_reading
def publish(
    paths: Paths,
    reading: Reading,
    model: Model,
    label: Label = None,
    wait: Annotated[bool, Option("--wait", help="Return once the batch is learned.")] = False,
    as_json: Json = False,
) -> None:
    """Queue one batch for a served model."""
    listing, publisher = scan_labelled(paths, label, reading), Classifier.open(model).publisher
    batch = publisher.publish(listing.items, listing.warnings)
    if wait:
        return say_receipt(publisher.wait(batch), as_json)
    warn_of([], listing.warnings)
    if not publisher.queue.is_served():
        warn("nothing is serving the model; the batch waits for `upland up`")
    if as_json:
        return say_json({"batch": batch})
    say(f"Queued {len(listing.items)} images as batch {batch}.")


@app.command()
def retry(
    batch: str,
    model: Model,
    discard: Annotated[bool, Option("--discard", help="Give the batch up instead.")] = False,
) -> None:
    """Queue a failed batch again."""
    publisher = Classifier.open(model).publisher
    (publisher.discard if discard else publisher.retry)(batch)
    say(f"{'Discarded' if discard else 'Queued'} batch {batch}.")
