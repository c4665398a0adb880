"""An adapter's state folder. It holds secrets, so it is private and it never outlasts us."""

import asyncio
import shutil
import tempfile
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from meshwatch.checks.base.holdings import holding
from meshwatch.checks.context import Context
from meshwatch.mesh.access import Access
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, encode
from meshwatch.protocol.keys import KeyPair

PREFIX = "meshwatch-adapter-"


@holding("adapter-folder", lapses_after=365 * 86400)
async def adapter_folder(access: Access, key: KeyPair, details: Json) -> None:
    """For a power cut, which ends the folder's watcher too."""
    folder = Path(str(details.get("path")))
    if folder.name.startswith(PREFIX):
        shutil.rmtree(folder, ignore_errors=True)


@asynccontextmanager
async def state_folder(ctx: Context, key: KeyPair) -> AsyncIterator[Path]:
    """A folder in which an adapter finds `key` as its identity."""
    # Among the temporary files, since an adapter's socket there needs a short path.
    folder = Path(tempfile.gettempdir(), f"{PREFIX}{ctx.unique()}")
    entry = ctx.hold(adapter_folder, key, path=str(folder))
    # However we end, this shell's input closes and it removes the folder.
    watcher = await asyncio.create_subprocess_exec(
        *("/bin/sh", "-c", 'read _; rm -rf "$0"', folder),
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=DEVNULL,
        start_new_session=True,
    )
    try:
        folder.mkdir(mode=0o700)
        identity = {"public_key": key.public, "seed": key.reveal_seed(), "created_at": instant()}
        write_private(folder / "identity.json", encode(identity))
        # Upstream's adapter takes its visibility from here. Older meshes would list it otherwise.
        write_private(folder / "public.json", encode({"visibility": "unlisted"}))
        yield folder
    finally:
        await watcher.communicate(b"\n")
        if not folder.exists():
            entry.settle()


def write_private(path: Path, content: bytes) -> Path:
    path.touch(mode=0o600)
    path.write_bytes(content)
    return path
