"""The pictures of a model in Redis: a folder, or a prefix in an object store, through fsspec.

upland-pictures            a mark, by which a machine knows that it sees the right folder
DIGEST                     one picture
incoming/batch-ID/CHUNK    the pictures of a chunk that is extracted but not yet learned
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import fsspec

from upland.errors import StoreError, UsageError, store_error
from upland.files import replacing, sync
from upland.images.item import reason
from upland.storage.packs import pack, unpack
from upland.storage.store import Picture

MARK = "upland-pictures"
THREADS = 16
"""Both a disk's flushes and an object store's requests are quicker side by side."""
_KEY = re.compile("[0-9a-f]{32}")


def normalised(image_store: str) -> str:
    """An absolute path, or a URL."""
    if "://" not in (image_store := image_store.removeprefix("file://")):
        return str(Path(image_store).expanduser().resolve())
    if urlsplit(image_store).password or urlsplit(image_store).query:
        raise UsageError("the image store's URL is shown to all; give secrets by the environment")
    return image_store.rstrip("/")


class PictureFolder:
    def __init__(self, place: str) -> None:
        self._place, self._is_local = place, "://" not in place
        try:
            found = (
                (fsspec.filesystem("file"), place) if self._is_local else fsspec.url_to_fs(place)
            )
        except (ImportError, ValueError) as error:
            raise UsageError(f"cannot keep pictures in {place}: {reason(error)}") from None
        self._files, self._root = found[0], str(found[1])

    def create(self) -> None:
        with self._explaining():
            if self._is_local:
                Path(self._root).mkdir(mode=0o700, parents=True, exist_ok=True)
            self._write(MARK, b"")

    def exists(self) -> bool:
        with self._explaining():
            return bool(self._files.exists(f"{self._root}/{MARK}"))

    def keys(self, among: Sequence[str] | None = None) -> set[str]:
        with self._reached():
            if among is None:
                return set(filter(_KEY.fullmatch, self._names("")))
            found = _side_by_side(lambda key: self._files.exists(f"{self._root}/{key}"), among)
            return set(itertools.compress(among, found))

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        with self._reached():
            return _side_by_side(self._read, keys)

    def put(self, pictures: Iterable[Picture]) -> None:
        pictures = iter(pictures)
        while some := list(itertools.islice(pictures, 16 * THREADS)):
            with self._reached():
                _side_by_side(lambda picture: self._write(*picture), some)
                self._sync("")

    def delete(self, keys: Collection[str]) -> None:
        """Also whatever a write that was killed left half done."""
        with self._reached():
            drafts = [
                name
                for name in self._names("")
                if _KEY.fullmatch(name.removeprefix(".")) and name[0] == "."
            ]
            _side_by_side(self._remove, [*keys, *drafts])

    def destroy(self) -> None:
        with self._explaining():
            self._remove_all("")

    def stage(self, batch: str, chunk: int, pictures: Mapping[str, bytes]) -> None:
        with self._reached():
            self._files.makedirs(f"{self._root}/{_incoming(batch)}", exist_ok=True)
            self._write(f"{_incoming(batch)}/{chunk}", pack(pictures))
            self._sync(_incoming(batch), "incoming")

    def staged(self, batch: str, chunk: int) -> dict[str, bytes]:
        with self._reached():
            data = self._read(f"{_incoming(batch)}/{chunk}")
        return unpack(data) if data else {}

    def staged_batches(self) -> list[str]:
        with self._reached():
            return [name.removeprefix("batch-") for name in self._names("incoming")]

    def unstage(self, batch: str) -> None:
        with self._explaining():
            self._remove_all(_incoming(batch))

    def _names(self, folder: str) -> list[str]:
        self._files.invalidate_cache()
        with contextlib.suppress(FileNotFoundError):
            paths = self._files.ls(f"{self._root}/{folder}", detail=False)
            return [path.rstrip("/").rpartition("/")[2] for path in paths]
        return []

    def _read(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return bytes(self._files.cat_file(f"{self._root}/{name}"))
        return None

    def _write(self, name: str, data: bytes) -> None:
        if not self._is_local:
            self._files.pipe_file(f"{self._root}/{name}", data)
            return
        # fsspec neither flushes a local file to disk nor puts it in place whole.
        with replacing(Path(self._root, name)) as draft:
            draft.write_bytes(data)

    def _sync(self, *folders: str) -> None:
        for folder in folders if self._is_local else ():
            sync(Path(self._root, folder))

    def _remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._files.rm_file(f"{self._root}/{name}")

    def _remove_all(self, folder: str) -> None:
        self._files.invalidate_cache()
        with contextlib.suppress(FileNotFoundError):
            self._files.rm(f"{self._root}/{folder}", recursive=True)

    @contextlib.contextmanager
    def _reached(self) -> Iterator[None]:
        if not self.exists():
            raise StoreError(
                f"the model's pictures are not at {self._place}; mount it on this machine, "
                "or name another place with `upland keep-images --image-store`"
            )
        with self._explaining():
            yield

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except Exception as error:  # Each object store's client has exceptions of its own.
            raise store_error(
                error,
                f"cannot use the pictures in {self._place} ({reason(error)}); "
                "check its rights and free space",
            ) from error


def _incoming(batch: str) -> str:
    return f"incoming/batch-{batch}"  # With a prefix, since `..` is a valid id.


def _side_by_side[Each, Result](
    work: Callable[[Each], Result], each: Sequence[Each]
) -> list[Result]:
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(work, each))
