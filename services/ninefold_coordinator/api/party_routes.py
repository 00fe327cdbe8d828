"""The routes that show the party itself."""

from ninefold.party.party import Party
from ninefold_coordinator import overview
from ninefold_coordinator.api.access import Routers


def add_routes(routers: Routers, party: Party) -> None:
    @routers.anyone.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @routers.viewer.get("/v1/partners")
    async def partners() -> list[overview.PartnerView]:
        return await overview.partners(party)

    @routers.viewer.get("/v1/data")
    async def data_sets() -> list[overview.DataSetView]:
        return await overview.data_sets(party)

    @routers.viewer.get("/v1/services")
    async def services() -> list[overview.ServiceView]:
        return await overview.services(party)
