import gzip
import hashlib
import os
import pickle
import struct
import threading
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.images.samples import folder, pack, picture, png
from upland.errors import UplandError
from upland.images import datasets, decode
from upland.images.idx import read_idx

DIGITS = np.arange(3 * 5 * 6, dtype=np.uint8).reshape(3, 5, 6)
PLANES = picture(32, 32).transpose(2, 0, 1).reshape(1, -1)
BINARY = {
    "train.bin": b"\0\1" + PLANES.tobytes(),
    "test.bin": b"\1\0" + PLANES.tobytes(),
    "fine_label_names.txt": b"apple\nbee\n\n",
}


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def idx_files(labels=(7, 0, 9)):
    both = {"images-idx3": idx(DIGITS), "labels-idx1": idx(np.array(labels, np.uint8))}
    return {
        f"{part}-{name}-ubyte.gz": gzip.compress(data, mtime=0)
        for part in ("train", "t10k")
        for name, data in both.items()
    }


def pickles(protocol):
    parts = {
        "train": {b"data": PLANES, b"fine_labels": [1]},
        "test": {b"data": PLANES, b"fine_labels": [0]},
        "meta": {b"fine_label_names": [b"apple", b"bee"]},
    }
    return {name: pickle.dumps(value, protocol) for name, value in parts.items()}


def assert_is_the_small_cifar(parts):
    (train,), (test,) = parts
    assert (train.label, test.label) == ("bee", "apple")
    assert np.array_equal(decode(train.read(), 32), picture(32, 32))


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts files on a loopback server that stands in for every data set's site."""
    site = tmp_path / "site"
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda _: str(tmp_path / "cache"))
    monkeypatch.setattr(datasets, "FASHION_SYSTEM_FOLDER", tmp_path / "system")
    for name in ("MNIST", "FASHION", "CIFAR"):
        monkeypatch.setattr(datasets, f"{name}_URL", f"http://127.0.0.1:{server.server_port}/")

    def put(name, files):
        sums = {file: hashlib.md5(data).hexdigest() for file, data in files.items()}
        monkeypatch.setattr(datasets, f"{name}_MD5", sums)
        return folder(site, files)

    yield put
    server.shutdown()
    server.server_close()


def test_idx_files_give_images_and_named_labels(tmp_path):
    train, _ = datasets.mnist(folder(tmp_path, idx_files()))
    assert np.array_equal(train.images, DIGITS) and train.labels == ["7", "0", "9"]
    assert np.array_equal(decode(train.items()[2].read(), 32)[..., 0], DIGITS[2])
    assert datasets.fashion_mnist(tmp_path)[1].labels == ["Sneaker", "T-shirt/top", "Ankle boot"]


def test_unpacked_idx_files_are_read_too(tmp_path):
    files = {n[:-3].replace("-idx", ".idx"): gzip.decompress(d) for n, d in idx_files().items()}
    assert np.array_equal(datasets.mnist(folder(tmp_path, files))[1].images, DIGITS)


@pytest.mark.parametrize("labels", [(1, 2), (1, 2, 10)])
def test_labels_that_do_not_fit_are_refused(tmp_path, labels):
    with pytest.raises(UplandError, match="do not fit"):
        datasets.mnist(folder(tmp_path, idx_files(labels)))


@given(shape=st.tuples(*[st.integers(0, 3) | st.just(2**32 - 1)] * 3), body=st.binary(max_size=9))
def test_an_idx_file_is_read_only_if_its_length_fits_its_header(tmp_path_factory, shape, body):
    path = tmp_path_factory.getbasetemp() / "fuzzed.idx"
    path.write_bytes(struct.pack(">4I", 0x803, *shape) + body)
    if body and len(body) == shape[0] * shape[1] * shape[2]:
        assert read_idx(path, 3).tobytes() == body
    else:
        with pytest.raises(UplandError, match="not a whole IDX file"):
            read_idx(path, 3)


@given(length=st.integers(0, 100))
def test_a_truncated_gzip_is_refused(tmp_path_factory, length):
    path = tmp_path_factory.getbasetemp() / "cut.gz"
    path.write_bytes(gzip.compress(idx(DIGITS))[:length])
    with pytest.raises(UplandError, match="not a whole IDX file"):
        read_idx(path, 3)


@pytest.mark.parametrize("load", ["mnist", "fashion_mnist", "cifar100", "cub200"])
def test_a_wrong_folder_names_the_option(tmp_path, load):
    with pytest.raises(UplandError, match="--data"):
        getattr(datasets, load)(tmp_path / "missing")


@pytest.mark.parametrize("files", [BINARY, *map(pickles, (2, 4, 5))], ids=["bin", "2", "4", "5"])
@pytest.mark.parametrize("packed", [False, True])
def test_official_cifar_is_read_packed_or_unpacked(tmp_path, files, packed):
    name = "cifar-100-binary" if files is BINARY else "cifar-100-python"
    if packed:
        path = pack(tmp_path / f"{name}.tar.gz", {f"{name}/{n}": d for n, d in files.items()})
    else:
        path = folder(tmp_path / name, files)
    assert_is_the_small_cifar(datasets.cifar100(tmp_path))
    assert_is_the_small_cifar(datasets.cifar100(path))


def test_a_cifar_pickle_cannot_run_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(UplandError, match="asks to run"):
        datasets.cifar100(folder(tmp_path, pickles(4) | {"train": pickle.dumps(MakesFolder())}))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("zipped", [False, True])
def test_cifar_is_read_from_class_folders_or_zips_of_them(tmp_path, zipped):
    for n, name in enumerate(["train/train/1.png", "train/bus/2.png", "test/bus/3.png"]):
        pack(tmp_path / f"{n}.zip", [name]) if zipped else folder(tmp_path, [name])
    labels = [[item.label for item in part] for part in datasets.cifar100(tmp_path)]
    assert labels == [["bus", "train"], ["bus"]]


def test_cub_follows_its_official_lists(tmp_path):
    files = {
        "images.txt": b"1 001.Auk/a.jpg\n2 002.Jay/b.jpg\n3 002.Jay/c.jpg\n",
        "classes.txt": b"1 001.Auk\n2 002.Jay\n",
        "image_class_labels.txt": b"1 1\n2 2\n3 2\n",
        "train_test_split.txt": b"1 1\n2 0\n3 1\n",
        "images/002.Jay/b.jpg": png(5),
    }
    folder(tmp_path / "CUB_200_2011", files)
    train, (test,) = datasets.cub200(tmp_path)
    assert [item.label for item in train] == ["001.Auk", "002.Jay"]
    assert (test.label, test.read()) == ("002.Jay", png(5))


def test_a_download_is_kept_and_mended_if_damaged(publish, tmp_path):
    site = publish("MNIST", idx_files())
    datasets.mnist(None)
    (site / "train-images-idx3-ubyte.gz").unlink()
    (tmp_path / "cache/datasets/mnist/train-labels-idx1-ubyte.gz").write_bytes(b"damaged")
    assert datasets.mnist(None)[0].labels == ["7", "0", "9"]


def test_fashion_prefers_the_system_copy_to_a_download(publish, tmp_path):
    publish("FASHION", idx_files((1, 1, 1)))
    assert datasets.fashion_mnist(None)[0].labels[0] == "Trouser"
    folder(tmp_path / "system", idx_files((8, 8, 8)))
    assert datasets.fashion_mnist(None)[0].labels[0] == "Bag"


def test_cifar_is_downloaded_in_its_binary_form(publish, tmp_path):
    path = pack(tmp_path / "cifar-100-binary.tar.gz", BINARY)
    publish("CIFAR", {path.name: path.read_bytes()})
    assert_is_the_small_cifar(datasets.cifar100(None))


@pytest.mark.parametrize("fault", ["checksum", "404"])
def test_a_failed_download_leaves_nothing_and_names_the_option(publish, tmp_path, fault):
    first = publish("MNIST", idx_files()) / "train-images-idx3-ubyte.gz"
    first.write_bytes(b"other") if fault == "checksum" else first.unlink()
    with pytest.raises(UplandError, match=f"{fault}.*--data"):
        datasets.mnist(None)
    assert list((tmp_path / "cache/datasets/mnist").iterdir()) == []


def test_real_mnist(data):
    train, test = datasets.mnist(data / "mnist")
    assert (train.images.shape, test.images.shape) == ((60000, 28, 28), (10000, 28, 28))
    assert (train.labels[:4], test.labels[:4]) == (list("5041"), list("7210"))


def test_real_fashion_mnist():
    if not datasets.FASHION_SYSTEM_FOLDER.is_dir():
        pytest.skip("install Debian's dataset-fashion-mnist")
    train, _ = datasets.fashion_mnist(datasets.FASHION_SYSTEM_FOLDER)
    assert Counter(train.labels) == dict.fromkeys(datasets.FASHION_CLASSES, 6000)
    assert train.labels[0] == "Ankle boot"


def test_real_cifar(data):
    for part, each in zip(datasets.cifar100(data / "cifar100"), (500, 100), strict=True):
        assert list(Counter(item.label for item in part).values()) == [each] * 100
        assert decode(part[-1].read(), 112).shape == (32, 32, 3)
