"""Under a resolver fault, the lab names a faulty resolver as any outside one would be named."""

from meshwatch.lab.impostors import resolver
from meshwatch.lab.part import Part


class FaultyResolver(Part):
    async def start(self) -> None:
        names = ",".join(fault.name for fault in resolver.DEFECTS if self.broken(fault))
        self._program = self.lab.impostor(resolver.__name__, names) if names else None

    def settings(self) -> dict[str, object]:
        return {"resolver_cmd": self._program} if self._program else {}
