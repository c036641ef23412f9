"""The real consumer and extractor on threads, for tests of the queue that need no Ray."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.making import eventually
from upland.actors.extractor import Extractor
from upland.storage.redis_store import RedisStore
from upland.storage.repository import Repository
from upland.streaming.consumer import Consumer
from upland.streaming.queue import Queue
from upland.training.writer import Writer


class ThreadedExtractors:
    def __init__(self, url):
        self.url, self.extractor, self.threads = url, Extractor(), ThreadPoolExecutor(2)

    def has_room(self):
        return True

    def follow(self, backlog):
        pass

    def extract(self, chunk):
        return self.threads.submit(self.extractor.extract_queued, self.url, chunk)

    def extract_again(self, batch, chunk):
        return self.threads.submit(self.extractor.extract_again, self.url, batch, chunk)

    def prepare(self, sample):
        return self.threads.submit(self.extractor.prepare, self.url, sample)


@contextlib.contextmanager
def serving(url, extractors=ThreadedExtractors, writer=Writer):
    store, stop = RedisStore(url), threading.Event()
    consumer = Consumer(Queue(store), writer(Repository(store)), extractors(url))
    thread = threading.Thread(target=consumer.run, args=[stop])
    thread.start()
    try:
        eventually(Queue(store).is_served)
        yield consumer
    finally:
        stop.set()
        thread.join()
        Queue(store).mark_served(False)
