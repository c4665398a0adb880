"""The target's own trust settings."""

import ssl

from meshwatch.model.errors import InputError
from meshwatch.model.target import Target


def tls_context(target: Target) -> ssl.SSLContext | None:
    """None where the system's defaults apply."""
    if target.key_file and not target.cert_file:
        raise InputError("a client key needs its certificate: set --cert-file")
    if not (target.ca_file or target.cert_file):
        return None
    context = ssl.create_default_context()
    try:
        if target.ca_file:
            context.load_verify_locations(cadata=target.ca_file.read_text("utf-8-sig"))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot use the CA file {target.ca_file}: {_why(error)}") from None
    try:
        if target.cert_file:
            # An empty password, or an encrypted key would prompt on the terminal.
            context.load_cert_chain(target.cert_file, target.key_file, password="")
    except OSError as error:
        raise InputError(
            f"cannot use the client certificate {target.cert_file}: {_why(error)}"
        ) from None
    return context


def _why(error: Exception) -> str:
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError):
        return str(error.strerror)
    return "it is not PEM, or its key is missing, encrypted or another certificate's"
