"""The lab's own HTTP controls, apart from the mesh's door. `lab.remote` is their client."""

from typing import TYPE_CHECKING

from aiohttp import web

from meshwatch.lab.faults import all_faults
from meshwatch.model.errors import InputError

if TYPE_CHECKING:
    from meshwatch.lab.stage import Lab


def control_routes(lab: "Lab") -> list[web.AbstractRouteDef]:
    async def state(_: web.Request) -> web.Response:
        faults = [
            fault.to_json() | {"broken_on": sorted(lab.faults.get(fault, ()))}
            for fault in all_faults().values()
        ]
        return web.json_response(
            {"shape": lab.shape, "nodes": lab.size, "faults": faults, "census": lab.census()}
        )

    async def act(request: web.Request) -> web.Response:
        # A web page can post a form to loopback, but not JSON.
        if request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType
        order, verb = await request.json(), request.match_info["verb"]
        try:
            if verb == "roll":
                await lab.roll()
            else:
                await lab.switch(order["name"], broken=verb == "break", node=order["node"])
        except InputError as error:
            return web.json_response({"error": str(error)}, status=400)
        return web.json_response({})

    return [web.get("/state", state), web.post("/{verb:break|mend|roll}", act)]
