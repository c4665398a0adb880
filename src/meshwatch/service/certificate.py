"""The TLS certificate that the watcher itself serves."""

import math
import ssl
from contextlib import suppress
from pathlib import Path

from meshwatch.engine import clock
from meshwatch.engine.watch.headroom import EVERY_SECONDS
from meshwatch.mesh.headroom.expiry import of_pem
from meshwatch.model.errors import InputError
from meshwatch.model.headroom import Headroom
from meshwatch.store.files import read_bytes
from meshwatch.wire.tls import load_certificate


class ServedCertificate:
    """Its files are read again for each connection, so that a renewal is picked up."""

    def __init__(self, file: Path, key: Path | None) -> None:
        """Raises InputError."""
        self._file, self._key = file, key
        self._measure_at = -math.inf
        self._load()
        self.context = self._latest
        self.context.sni_callback = self._on_connection

    def headroom(self) -> Headroom:
        """The time left for the one that is served, which is the old one after a failed renewal."""
        if clock.now() >= self._measure_at:
            self._reload()
            self._headroom = of_pem("tls_listen_cert", self._pem, "the watcher's own certificate")
            self._measure_at = clock.now() + EVERY_SECONDS
        return self._headroom

    def _on_connection(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        self._reload()
        connection.context = self._latest

    def _reload(self) -> None:
        with suppress(InputError, OSError):  # In the midst of a renewal, the last good pair stays.
            self._load()

    def _load(self) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        load_certificate(context, self._file, self._key, "the watcher's certificate")
        self._latest, self._pem = context, read_bytes(self._file)
