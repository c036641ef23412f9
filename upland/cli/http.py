"""The command that serves a model over HTTP."""

import os
import secrets
import sys
from typing import Annotated

import typer
from typer import Option

from upland.classifier import Classifier
from upland.cli.options import Model, VersionOption, with_settings
from upland.cli.output import say
from upland.errors import UsageError
from upland.settings import Settings
from upland.storage import open_store

app = typer.Typer()


@app.command()
@with_settings
def serve(
    model: Model,
    settings: Settings,
    host: Annotated[
        str, Option(help="On any address but loopback, every request needs the token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8400,
    version: VersionOption = None,
) -> None:
    """Serve the HTTP API and the page. Changes need the token: UPLAND_TOKEN, or a random one."""
    from upland.service.folder import TOKEN_VARIABLE
    from upland.web.listener import is_loopback, listen, url_of

    given = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (given.isascii() and given.isprintable()):
        raise UsageError(f"{TOKEN_VARIABLE} cannot go in a header; use only printable ASCII")
    token = given or secrets.token_urlsafe(24)
    # The store is tried first, because `up` takes a listening port for a working server.
    is_new = open_store(model).head() is None
    with listen(host, port) as listener:
        classifier = Classifier.open(model, settings)
        classifier.repository.read().entry(version)
        say(f"Model  {classifier.repository.store}{'  (new; teach it a class)' if is_new else ''}")
        # A token that was given is not shown, since this may be going to a log.
        say(f"Page   {url_of(listener)}/{'' if given else f'#token={token}'}")
        say(f"Token  {f'from {TOKEN_VARIABLE}' if given else token}")
        sys.stdout.flush()

        from upland.web.app import create_server
        from upland.web.guard import Access

        access = Access(token, loopback=is_loopback(listener.getsockname()[0]))
        create_server(classifier, access, version).run([listener])
