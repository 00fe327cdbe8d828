"""The routes of models."""

from fastapi import Response
from pydantic import BaseModel

from ninefold.party.party import Party
from ninefold_coordinator import model_listing, promotion
from ninefold_coordinator.api.access import Caller, Routers
from ninefold_coordinator.model_versions import ModelVersion
from ninefold_coordinator.models import Models
from ninefold_coordinator.promotion import Promoted
from ninefold_coordinator.serving.prediction_router import PredictionRouter


class VersionNumber(BaseModel):
    version: int


class Forcing(BaseModel):
    force: bool = False
    """The version is put in use at once, even if it loses a partner or the look-ups."""


class VersionToUse(Forcing, VersionNumber):
    pass


class VersionToErase(VersionNumber):
    job: str | None = None
    """The job that trained it, where several versions have its number."""


def add_routes(routers: Routers, party: Party, router: PredictionRouter) -> None:
    async def chosen(name: str, number: int | None, token: str, force: bool, response: Response) -> Promoted:
        promoted = await promotion.promote(party, name, number, token, force=force)
        if promoted.job:
            response.status_code = 202
        else:
            await router.settle(name)
        return promoted

    @routers.viewer.get("/v1/models")
    async def models() -> list[ModelVersion]:
        return await model_listing.listing(party)

    @routers.operator.post("/v1/models/{name:path}/promote", response_model_exclude_defaults=True)
    async def promote(name: str, choice: VersionToUse, caller: Caller, response: Response) -> Promoted:
        """Answers 202, with a `job`, if the version's look-ups must be prepared first."""
        return await chosen(name, choice.version, caller.name, choice.force, response)

    @routers.operator.post("/v1/models/{name:path}/rollback", response_model_exclude_defaults=True)
    async def rollback(name: str, caller: Caller, response: Response, how: Forcing | None = None) -> Promoted:
        return await chosen(name, None, caller.name, bool(how and how.force), response)

    @routers.operator.post("/v1/models/{name:path}/erase")
    async def erase(name: str, choice: VersionToErase) -> VersionNumber:
        await Models(party).erase(name, choice.version, choice.job)
        await router.settle(name)
        return VersionNumber(version=choice.version)
