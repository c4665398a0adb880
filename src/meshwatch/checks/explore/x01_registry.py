"""Up to three agents register, change, overlap and leave, and every lookup and listing is compared
whole with a model of the registry. The fixed part has each member of a manifest at each boundary
of its range, near misses for each filter, every change of visibility, and the short histories.

A read may lag behind a write, but must catch up and never go back. See [exploring](exploring.md).
"""

from meshwatch.checks import needs
from meshwatch.checks.check import Footprint
from meshwatch.checks.context import Context
from meshwatch.checks.explore.driver import Service
from meshwatch.checks.explore.explorer import explore
from meshwatch.checks.explore.registry_driver import RegistryDriver
from meshwatch.explore.models.registry import Registry
from meshwatch.spec import rules

SERVICE = Service(
    "registry",
    Registry,
    RegistryDriver,
    rules.MANIFEST_COMES_BACK_WHOLE,
    keys=4,
    calls=330,
    bytes=1024 * 1024,
)


@SERVICE.check(
    "x01",
    "The registry agrees with its model",
    sections=["6.2", "6.3", "8.1", "8.6", "9.2", "9.3"],
    part="registry",
    needs=[*needs.MESH, needs.CURRENT_WIRE],
    footprint=Footprint.METERED,
    every=1800,
    leaves="two presence entries, reused by every run",
)
async def registry(ctx: Context) -> str:
    return await explore(ctx, SERVICE)
