"""`meshwatch enroll`."""

import asyncio
import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

import click

from meshwatch.cli.exits import Exit
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import say, warn
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.addresses import is_loopback
from meshwatch.model.errors import InputError, Unusable
from meshwatch.model.target import Target
from meshwatch.model.text import Secret, counted, printable, span
from meshwatch.protocol.credentials import LAB_CLAIM
from meshwatch.setup.enrolling import FEWEST_KEYS, AdminApi, control_line_advice, enrol, withdraw
from meshwatch.store import secrets
from meshwatch.store.enrolment import Enrolment, Pool
from meshwatch.store.enrolment_secret import EnrolmentSecret
from meshwatch.store.files import write_atomically
from meshwatch.wire.errors import WireError

USUAL_KEYS = 32
# The credential lists every key's subjects, and a broker takes one of at most 256 KB.
MOST_KEYS = 100

EXAMPLES = """\b
Examples:
  admin="--admin-url http://127.0.0.1:3005 --admin-token admin.token"
  meshwatch enroll --target prod $admin
  meshwatch enroll --target prod $admin --replace --keys 48
  meshwatch enroll --target ci $admin --export ci.secret
  meshwatch enroll --target prod $admin --remove

\b
Exit: 0 done, 1 the mesh refused or did not answer, 2 bad usage or input.
"""


@click.command("enroll", epilog=EXAMPLES)
@target_options(also=["admin_url", "admin_token"])
@click.option(
    "--tenant", metavar="ID", help="The tenant that holds the keys.  [default: meshwatch]"
)
@click.option(
    "--keys",
    "size",
    type=click.IntRange(1, MOST_KEYS),
    metavar="N",
    help=f"How many keys the pool has.  [default: {USUAL_KEYS}]",
)
@click.option("--replace", "again", is_flag=True, help="Get a new credential for the same keys.")
@click.option(
    "--export",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Also write the whole enrolment as one small secret, for a pipeline.",
)
@click.option("--remove", is_flag=True, help="Revoke the credential and remove the keys.")
def command(
    where: TargetChoice,
    tenant: str | None,
    size: int | None,
    again: bool,
    export: Path | None,
    remove: bool,
) -> None:
    """Enrol a pool of keys, and store one narrow credential for them.

    The admin token is used for this command alone and is never stored. Later commands use the
    credential whenever the target names none, and renew it.
    """
    if where.lab:
        raise InputError("a lab brings its own credential; enrol in a mesh that keeps running")
    if remove and (again or size or tenant or export):
        raise click.UsageError("--remove goes without --replace, --keys, --tenant and --export")
    if export and (str(export) == "-" or os.path.lexists(export)):
        raise InputError(f"--export writes a secret, so it takes a new file, and not {export}")
    target = where.named()
    if not target.urls:
        raise InputError("enrolling needs the broker's address: give --url, or set MESH_WS_URL")
    files = Enrolment(target)
    if files.imported and not remove:
        raise InputError("the target has an exported enrolment; unset that to enrol afresh")
    if (lock := files.lock()) is None:
        raise InputError("another meshwatch is enrolling or renewing for this target; try again")
    with lock:
        pool = files.read_pool()
        try:
            if remove:
                asyncio.run(_remove(target, files, pool))
                return
            pool = _chosen_pool(pool, tenant, size)
            if files.creds_path.exists() and not again:
                _keep_enrolment(files, pool, size, quietly=export is not None)
            else:
                asyncio.run(_enrol(target, files, pool, size or len(pool.keys) or USUAL_KEYS))
        except WireError as error:
            warn(printable(f"{error}\nRun the same command again to carry on.", lines=True))
            sys.exit(Exit.RED)
        if export:
            _export(files, pool, export)
    if (resolved := where.resolve()).creds != files.creds_path:
        warn(printable(f"the target names {resolved.creds}; unset that to use the new credential"))
    if resolved.api is None:
        warn("renewing needs the mesh's HTTP address: set `api` on the target, or STOREFRONT_BASE")


def _chosen_pool(stored: Pool | None, tenant: str | None, size: int | None) -> Pool:
    if tenant is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.=-]{0,127}", tenant):
        raise InputError("--tenant takes up to 128 letters, digits, dots, dashes and underscores")
    pool = stored or Pool(tenant or "meshwatch")
    if tenant not in (None, pool.tenant):
        raise InputError(f"the keys belong to tenant {pool.tenant}; to move, --remove them first")
    if size and size < len(pool.keys):
        raise InputError(f"{len(pool.keys)} keys are enrolled; for fewer, --remove them first")
    return pool


def _keep_enrolment(files: Enrolment, pool: Pool, size: int | None, *, quietly: bool) -> None:
    try:
        ours = secrets.read_credential(files.creds_path).key.public in pool.issued
    except Unusable as error:
        raise InputError(f"{error}; add --replace to get a new one") from None
    if not ours or size not in (None, len(pool.keys)):
        raise InputError(f"{files.creds_path} exists; add --replace to put a new one in its place")
    say(printable(f"already enrolled: {counted(len(pool.keys), 'key')} in {files.pool_path}"))
    if not quietly:
        say("nothing was changed; --replace gets a new credential for the same keys")


def _export(files: Enrolment, pool: Pool, path: Path) -> None:
    login = secrets.read_credential(files.creds_path, allow_expired=True)
    lab_timeout = login.claims.get(LAB_CLAIM)
    secret = EnrolmentSecret(pool.tenant, login.key, tuple(pool.keys), lab_timeout).reveal()
    write_atomically(path, f"{secret}\n", private=True)
    say(printable(f"exported it as a secret of {len(secret):,} bytes: {path}"))
    say("store that in your pipeline, delete the file, and use these keys nowhere else")


async def _enrol(target: Target, files: Enrolment, pool: Pool, size: int) -> None:
    url, token = _admin_settings(target)
    replacing = files.creds_path.exists()
    if files.creds_path.is_symlink():
        raise InputError(f"{files.creds_path} is a link to a file of yours; remove the link first")
    async with Access(Session(target)) as access:
        credential = await enrol(AdminApi(access, url, token), files, pool, size)
        keys = counted(size, "key")
        say(printable(f"enrolled {keys} under tenant {pool.tenant}: {files.pool_path}"))
        expiry = credential.expires_at
        life = f"lasts {span(expiry - time.time())}" if expiry else "never expires"
        say(printable(f"stored a credential that {life}: {files.creds_path}"))
        say(f"its key is {credential.key.public}")
        say("to cut it off, revoke that key: a stop on the tenant may miss it")
        if replacing:
            say("the one that it replaces stays valid until it expires")
        if size < FEWEST_KEYS:
            warn(f"a rollout needs {FEWEST_KEYS} keys or more: add --replace --keys {FEWEST_KEYS}")
        failures = []
        for address in target.urls:
            try:
                await (await access.connect_as("enrolment", credential, url=address)).barrier()
            except WireError as error:
                failures.append(f"the credential could not be tried at the broker: {error}")
    for line in [*failures, *control_line_advice(credential, pool, admitted=not failures)]:
        warn(printable(line))
    if len(failures) == len(target.urls):
        sys.exit(Exit.RED)


async def _remove(target: Target, files: Enrolment, pool: Pool | None) -> None:
    if pool is None:
        raise InputError(f"nothing is enrolled for this target: there is no {files.pool_path}")
    with suppress(Unusable):  # A missing or damaged one is no loss.
        stored = secrets.read_credential(files.creds_path, allow_expired=True)
        if stored.key.public not in pool.issued:
            raise InputError(f"{files.creds_path} did not come from `enroll`; move it away first")
    url, token = _admin_settings(target)
    keys = counted(len(pool.keys), "key")
    warn(f"removing {keys}; a server takes about a second for each")

    def progress(count: int) -> None:
        if count % 8 == 0 and count < len(pool.keys):
            warn(f"{count} of {keys} removed")

    async with Access(Session(target)) as access:
        not_revoked = await withdraw(AdminApi(access, url, token), files, pool, progress)
    if not_revoked:
        say(f"removed {keys} here and on the mesh")
        warn(
            f"the mesh could not revoke the credential, which works until it expires: {not_revoked}"
        )
        sys.exit(Exit.RED)
    say(f"revoked the credential, and removed {keys} here and on the mesh")
    say(f"{len(pool.keys) + len(pool.issued)} entries stay in the account's revocation list")


def _admin_settings(target: Target) -> tuple[str, Secret]:
    if target.admin_url is None:
        lack = "needs the admin API's address: give --admin-url, or set MESH_ADMIN_URL"
        raise InputError(target.in_own_terms(lack))
    if target.admin_token is None:
        lack = "needs the token's file: give --admin-token, or set MESH_ADMIN_TOKEN_FILE"
        raise InputError(target.in_own_terms(lack))
    token = secrets.read_token(target.admin_token)
    if target.admin_url.startswith("http://") and not is_loopback(target.admin_url):
        warn(printable(f"the admin token goes to {target.admin_url} unencrypted"))
    return target.admin_url, token
