"""Whom we trust over TLS, and the certificate that we show."""

import ssl
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from meshwatch.model.errors import InputError, is_exhaustion
from meshwatch.model.target import Target
from meshwatch.wire.pipes import rereadable

MAX_PEM_BYTES = 8 * 1024 * 1024


class Trust(ssl.SSLContext):
    """The system's authorities and a target's own. It verifies as Go and Node do, and not with
    the strictness of Python 3.13, which rejects a CA made with openssl's defaults."""

    names: dict[str, str]
    """The name to verify at an address that was advertised as a number."""
    _target: Target
    _loaded: object

    @classmethod
    def of(cls, target: Target) -> "Trust":
        trust = cls(ssl.PROTOCOL_TLS_CLIENT)
        trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        trust.load_default_certs()
        trust.names, trust._target, trust._loaded = {}, target, None
        trust.load_files()
        return trust

    def load_files(self) -> None:
        """Again only if they have changed, so that a rotated certificate is picked up."""
        ca, certificate, key = self._target.ca_file, self._target.cert_file, self._target.key_file
        if key and not certificate:
            raise InputError("a client key needs its certificate: set --cert-file")
        stamps = [_stamp(path) for path in (ca, certificate, key) if path]
        if stamps == self._loaded:
            return
        try:
            if ca:
                # Bundles often carry comments, in any language.
                with rereadable(ca).open(encoding="ascii", errors="ignore") as file:
                    self.load_verify_locations(cadata=file.read(MAX_PEM_BYTES))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"cannot use the CA file {ca}: {_why(error)}") from None
        if certificate:
            # First on a spare context, since a failure would spoil the one in use.
            for context in ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), self:
                load_certificate(context, certificate, key, "the client certificate")
        self._loaded = stamps


def load_certificate(context: ssl.SSLContext, file: Path, key: Path | None, what: str) -> None:
    """Raises InputError, which calls the certificate `what`."""
    try:
        # The empty password keeps an encrypted key from prompting on the terminal.
        context.load_cert_chain(rereadable(file), key and rereadable(key), password="")
    except OSError as error:
        raise InputError(f"cannot use {what} {file}: {_why(error)}") from None


def tls_context(target: Target) -> ssl.SSLContext | None:
    """None where the system's defaults apply."""
    return Trust.of(target) if target.ca_file or target.cert_file or target.key_file else None


def usable(context: ssl.SSLContext | None) -> ssl.SSLContext:
    """The context to connect with now: reloaded if its files have changed, or else the system's."""
    if isinstance(context, Trust):
        with suppress(InputError):  # Files in the midst of a rotation; the last good ones stay.
            context.load_files()
    return context or _system_trust()


def certificate_name(context: ssl.SSLContext | None, url: str) -> str:
    names = context.names if isinstance(context, Trust) else {}
    return names.get(url) or urlsplit(url).hostname or ""


@cache
def _system_trust() -> Trust:
    return Trust.of(Target())


def _stamp(path: Path) -> tuple[int, int]:
    try:
        status = rereadable(path).stat()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if stat.S_ISCHR(status.st_mode) or status.st_size > MAX_PEM_BYTES:
        raise InputError(f"{path} is not a PEM file within the limit of 8 MB")
    return status.st_ino, status.st_mtime_ns


def _why(error: Exception) -> str:
    if is_exhaustion(error):
        raise error
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError):
        return str(error.strerror)
    return "it is not PEM, or its key is missing, encrypted or another certificate's"
