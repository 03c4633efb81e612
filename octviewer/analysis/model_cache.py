"""One model's keys in the result cache, and the reservation of results that are being computed."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from threading import Condition
from typing import Any

from octviewer import __version__
from octviewer.inference.devices import BundleRunner, list_candidate_devices

_CACHE_REVISION = 9
"""Increment this when reading, preprocessing, postprocessing or a cache entry changes."""


class ModelKeys:
    """Qualifies a B-scan's key with the model and the device, since devices differ in precision."""

    def __init__(self, runner: BundleRunner[Any], settings: object = None) -> None:
        version = f"{__version__} {_CACHE_REVISION} {settings}".encode()
        self._model_hash = hashlib.sha256(version + runner.bundle.compute_fingerprint())
        # The engine is not needed to look up a result, so a cached run does not load it.
        self._devices = [name.partition(":")[0] for name in list_candidate_devices(runner.device)]

    def get_key(self, bscan_key: bytes, device: str) -> bytes:
        digest = self._model_hash.copy()
        digest.update(bscan_key + device.encode())
        return digest.digest()

    def list_keys(self, bscan_key: bytes) -> list[bytes]:
        """One for each device that the runner can resolve to."""
        return [self.get_key(bscan_key, device) for device in self._devices]


class KeyLock:
    """Mutual exclusion by key. A set of keys is acquired atomically, so it cannot deadlock."""

    def __init__(self) -> None:
        self._held: set[bytes] = set()
        self._released = Condition()

    @contextmanager
    def hold(self, keys: Collection[bytes]) -> Iterator[None]:
        with self._released:
            self._released.wait_for(lambda: self._held.isdisjoint(keys))
            self._held.update(keys)
        try:
            yield
        finally:
            with self._released:
                self._held.difference_update(keys)
                self._released.notify_all()
