"""The credential that the lab hands to meshwatch."""

from meshwatch.lab.authority import Permissions
from meshwatch.lab.part import Part

_OFF_LIMITS = (
    "$KV.>",
    "$SYS.>",
    "$O.>",
    "mesh.peer.>",
    "mesh.aclroom.>",
    "mesh.ops.>",
    "platform.>",
)
BROAD = Permissions([">"], [">"], (*_OFF_LIMITS, "mesh.admin.>"), _OFF_LIMITS)


class MonitorCredential(Part):
    async def start(self) -> None:
        self._path = self.lab.write_secret(
            "mesh.creds", self.lab.authority.credential(BROAD).reveal_file()
        )

    def settings(self) -> dict[str, object]:
        return {"creds": self._path}
