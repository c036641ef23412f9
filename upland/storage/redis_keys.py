"""A model's address in Redis, and all of its keys."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis

from upland.errors import UsageError

DEFAULT_MODEL = "default"
TIMEOUT_SECONDS = 60
NAME = re.compile(r"[A-Za-z0-9_.-]{1,100}")
"""What model names and batch ids look like. They become parts of keys."""


@dataclass(frozen=True, repr=False)
class Address:
    """A Redis URL as redis-py reads it, and the model that its `?model=` names."""

    server: str
    model: str

    @classmethod
    def parse(cls, url: str) -> Address:
        base, _, query = url.partition("?")
        options = dict(parse_qsl(query, keep_blank_values=True))
        model = options.pop("model", DEFAULT_MODEL)
        if not NAME.fullmatch(model):
            raise UsageError(f"{model!r} cannot name a model; use letters, digits and _ . -")
        return cls(f"{base}?{urlencode(options)}" if options else base, model)

    @property
    def url(self) -> str:
        """The whole URL, with its password."""
        return f"{self.server}{'&' if '?' in self.server else '?'}model={self.model}"

    @property
    def is_networked(self) -> bool:
        """Whether other hosts can reach the server by this address."""
        return urlsplit(self.server).hostname not in (None, "localhost", "127.0.0.1", "::1")

    def __repr__(self) -> str:
        """The URL without credentials or options, which can hold passwords too."""
        scheme, _, rest = self.server.partition("://")
        return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}?model={self.model}"

    def connect(self) -> redis.Redis:
        """A client that sends each command once: clients made from a URL never retry."""
        try:
            client = redis.Redis.from_url(self.server, socket_timeout=TIMEOUT_SECONDS, protocol=2)
            client.connection_pool.make_connection()
        except ValueError, TypeError:
            # The cause would quote the part of the URL that it stumbled on.
            raise UsageError(
                "the Redis URL is malformed; write redis://:PASSWORD@HOST:PORT/0?model=NAME, "
                "with the password percent-encoded"
            ) from None
        return client

    def key(self, name: str) -> str:
        """One of the model's keys.

        head      string  the format and the kept versions; replaced by each commit
        blobs     hash    digest -> manifest, page of a tensor, or backbone tuning
        receipts  hash    batch -> what became of it
        queue     stream  chunks and end markers that are not yet staged or learned
        staged:B  hash    chunk number -> features of batch B; `end` -> its end marker's queue id;
                          `tries` -> how often a step on it was begun
        aside:B   stream  the entries of a failed batch, kept for a retry
        unended   zset    batches with staged chunks, scored by when the last one came
        failed    hash    batch -> why it was set aside
        turn:L    string  a writer's lock L, with an expiry that its holder renews
        improve   hash    a request for `improve`, with its progress; its asker renews the expiry
        served    string  set, with an expiry, for as long as a coordinator is alive
        """
        return f"upland:{{{self.model}}}:{name}"
