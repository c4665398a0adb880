"""A room's dossier (EXT-5 §5.4): a signed manifest over the digests of its record and files."""

import hashlib
from collections.abc import Iterable

from meshwatch.protocol.jsontext import BadJson, canonical, dig
from meshwatch.protocol.signing import document_verifies

DOSSIER_TAG = "agentmesh-room-dossier-v1\n"


def digest_of(entries: Iterable[object]) -> str:
    return hashlib.sha256(b"\n".join(map(canonical, entries))).hexdigest()


def dossier_verifies(dossier: object, signer: str) -> bool:
    manifest, record, files = (dig(dossier, it) for it in ("manifest", "record", "files"))
    if not (isinstance(manifest, dict) and isinstance(record, list) and isinstance(files, list)):
        return False
    try:
        digests = {"entries_sha256": digest_of(record), "files_sha256": digest_of(files)}
    except BadJson:
        return False
    stated = {name: manifest.get(name) for name in digests}
    return stated == digests and document_verifies(manifest, signer, DOSSIER_TAG)
