"""The command that serves a model over HTTP."""

import logging
import os
import secrets
import sys
from pathlib import Path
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
    tls: Annotated[
        bool, Option("--tls", help="Serve HTTPS, self-signed. A phone's camera needs HTTPS.")
    ] = False,
    certificate: Annotated[
        Path | None, Option(help="Serve HTTPS with this PEM file of a certificate and its key.")
    ] = None,
    access_log: Annotated[bool, Option(help="A line on stderr for each request.")] = True,
) -> None:
    """Serve the HTTP API and the page. Changes need the token: UPLAND_TOKEN, or a random one."""
    from upland.service.folder import TOKEN_VARIABLE
    from upland.web.listener import allow_many_files, is_loopback, listen, url_of

    given = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (given.isascii() and given.isprintable()):
        raise UsageError(f"{TOKEN_VARIABLE} cannot go in a header; use only printable ASCII")
    token = given or secrets.token_urlsafe(24)
    if tls or certificate:
        from upland.web.certificate import checked, fingerprint, self_signed

        certificate = checked(certificate) if certificate else self_signed()
    # The store is tried first, because `up` takes a listening port for a working server.
    is_new = open_store(model).head() is None
    with listen(host, port) as listener:
        classifier = Classifier.open(model, settings)
        classifier.repository.read().entry(version)
        say(f"Model  {classifier.repository.store}{'  (new; teach it a class)' if is_new else ''}")
        # A token that was given is not shown, since this may be going to a log.
        url = url_of(listener, "https" if certificate else "http")
        say(f"Page   {url}/{'' if given else f'#token={token}'}")
        say(f"Token  {f'from {TOKEN_VARIABLE}' if given else token}")
        if certificate:
            say(f"SHA256 {fingerprint(certificate)}")
        sys.stdout.flush()
        allow_many_files()
        if access_log:
            _log_requests()

        from upland.web.app import create_server
        from upland.web.guard import Access

        access = Access(token, loopback=is_loopback(listener.getsockname()[0]))
        create_server(classifier, access, version, certificate).run([listener])


def _log_requests() -> None:
    handler, log = logging.StreamHandler(), logging.getLogger("upland.access")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
