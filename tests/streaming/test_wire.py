import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from upland.images.chunks import Encoded
from upland.storage.redis_keys import NAME
from upland.streaming import wire

NAMES = [b"batch", b"chunk", b"end", b"command", b"total", b"warnings"]
NAMES += [
    f"{kind}:{n}".encode() for kind in ("label", "image", "source", "problem") for n in (0, 1)
]
VALUES = st.binary(max_size=8) | st.sampled_from(
    [b"0", b"-1", b"a", b'{"do":"undo"}', b"[1]", b"9" * 99]
)

WORDS = st.text("abé고=", min_size=1, max_size=5)
IMAGES = st.builds(Encoded, WORDS, WORDS, data=st.binary(max_size=9)) | st.builds(
    Encoded, WORDS, WORDS, problem=WORDS
)


@given(st.lists(IMAGES, min_size=1, max_size=12), st.integers(0, 10**6))
def test_a_chunk_comes_back_as_it_was_sent(chunk, number):
    sent = wire.chunk_entry("batch", number, 5, chunk)
    fields = {k.encode(): v if isinstance(v, bytes) else str(v).encode() for k, v in sent.items()}
    assert wire.read_header("1-0", fields) == wire.Header("1-0", "batch", "chunk", number, 5)
    assert wire.read_chunk(fields) == chunk


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(NAMES), VALUES))
def test_any_entry_is_read_or_called_malformed(fields):
    assert NAME.fullmatch(wire.read_header("1-0", fields).batch)
    for read in (wire.read_chunk, wire.read_warnings, wire.read_command):
        with contextlib.suppress(wire.Malformed):
            read({b"command": b""} | fields)
