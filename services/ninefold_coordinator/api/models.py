"""The routes of models."""

from pydantic import BaseModel

from ninefold.models.registry import model_key
from ninefold.party.party import Party
from ninefold_coordinator.api.access import Caller, Routers
from ninefold_coordinator.models import Models
from ninefold_coordinator.serving.prediction_router import PredictionRouter


class VersionChoice(BaseModel):
    version: int


class ModelVersion(VersionChoice):
    name: str
    promoted: bool
    job: str
    created: float
    parties: list[str]
    weights_sha256: str
    metrics: dict[str, float | None]


def add_routes(routers: Routers, party: Party, router: PredictionRouter) -> None:
    register = Models(party)

    async def settled(name: str, version: int) -> VersionChoice:
        if await party.served.has(model_key(party.name, name)):
            await router.settle(name)
        return VersionChoice(version=version)

    @routers.viewer.get("/v1/models")
    async def models() -> list[ModelVersion]:
        return [ModelVersion(**version) for version in await register.listing()]

    @routers.operator.post("/v1/models/{name:path}/promote")
    async def promote(name: str, choice: VersionChoice, caller: Caller) -> VersionChoice:
        return await settled(name, await register.promote(name, choice.version, caller.name))

    @routers.operator.post("/v1/models/{name:path}/rollback")
    async def rollback(name: str, caller: Caller) -> VersionChoice:
        return await settled(name, await register.promote(name, None, caller.name))

    @routers.operator.post("/v1/models/{name:path}/erase")
    async def erase(name: str, choice: VersionChoice) -> VersionChoice:
        await register.erase(name, choice.version)
        return await settled(name, choice.version)
