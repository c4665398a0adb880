"""The pool of keys and the credential that `meshwatch enroll` keeps for a target."""

import json
from dataclasses import dataclass, field
from typing import IO

from meshwatch.model.errors import InputError
from meshwatch.model.target import Target
from meshwatch.protocol.credentials import Credential
from meshwatch.protocol.jsontext import dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.store import places, secrets
from meshwatch.store.enrolment_secret import EnrolmentSecret
from meshwatch.store.files import read_json, try_lock, write_atomically

FORMAT = 1


@dataclass
class Pool:
    tenant: str
    keys: list[KeyPair] = field(default_factory=list)
    issued: list[str] = field(default_factory=list)
    """The keys of the credentials that we obtained for it. No other is ours to renew."""
    made_tenant: bool = False


class Enrolment:
    def __init__(self, target: Target) -> None:
        self.folder = places.target_dir(target)
        secret = target.enrolment
        self.imported = EnrolmentSecret.parse(secret, "the target") if secret else None
        """The secret that it comes from. Its files are kept apart from those of `enroll`."""
        if self.imported:
            self.folder /= f"imported-{self.imported.login.public[:12]}"
        self.creds_path = self.folder / "mesh.creds"
        self.pool_path = self.folder / "agents.json"
        self.retry_path = self.folder / "renewal.json"

    def lock(self) -> IO[bytes] | None:
        """The right to change these files, until it is closed; None if another process has it."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            return try_lock(self.folder / "enrolment.lock")
        except OSError as error:
            raise InputError(f"cannot write in {self.folder}: {error.strerror}") from None

    def unpack(self) -> None:
        """Write an imported pool. Renewal gets its first credential."""
        if (secret := self.imported) and not self.pool_path.exists():
            self.write_pool(Pool(secret.tenant, list(secret.pool), [secret.login.public]))

    def read_pool(self) -> Pool | None:
        if not self.pool_path.exists():
            return None
        match read_json(self.pool_path):
            case {"format": 1, "tenant": str(tenant), "issued": list(issued), **more}:
                keys = secrets.read_pool(self.pool_path)
                return Pool(tenant, keys, issued, more.get("made_tenant") is True)
        raise InputError(
            f"{self.pool_path} was not written by this `meshwatch enroll`; move it away"
        )

    def write_pool(self, pool: Pool) -> None:
        """In the shape of upstream's agents file, so that its suite can use the pool too."""
        agents = {
            label_of(number): {"public_key": key.public, "seed": key.reveal_seed()}
            for number, key in enumerate(pool.keys, 1)
        }
        content = {
            "format": FORMAT,
            "tenant": pool.tenant,
            "made_tenant": pool.made_tenant,
            "issued": pool.issued,
            "agents": agents,
        }
        write_atomically(self.pool_path, json.dumps(content, indent=2) + "\n", private=True)

    def write_credential(self, credential: Credential) -> None:
        write_atomically(self.creds_path, credential.reveal_file(), private=True)
        self.retry_path.unlink(missing_ok=True)

    def read_retry(self) -> tuple[int, float]:
        """How many renewals have failed in a row, and when the last did."""
        try:
            record = read_json(self.retry_path)
            return int(dig(record, "failures")), float(dig(record, "at"))
        except (InputError, TypeError, ValueError):
            return 0, 0.0

    def write_retry(self, failures: int, at: float) -> None:
        write_atomically(self.retry_path, json.dumps({"failures": failures, "at": at}))

    def delete(self) -> None:
        for path in (self.creds_path, self.retry_path, self.pool_path):
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                raise InputError(f"cannot delete {path}: {error.strerror}") from None


def label_of(number: int) -> str:
    return f"meshwatch-{number:02}"
