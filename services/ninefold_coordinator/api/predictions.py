"""The route of live predictions. It relays a request's body, which only a replica reads."""

import time
from typing import Any

from fastapi import Request, Response
from starlette.exceptions import HTTPException

from ninefold.errors import InputError
from ninefold.party.party import Party
from ninefold_coordinator.api.access import Routers
from ninefold_coordinator.api.bodies import read_body
from ninefold_coordinator.front import Front
from ninefold_coordinator.models import Models

_KNOWN_FOR = 10.0
_ROWS = {"type": "array", "items": {"type": "object", "properties": {"id": {"type": "string"}}}}


def _json(**properties: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": {"type": "object", "properties": properties}}}}


_SCHEMA = {
    "requestBody": {"required": True} | _json(rows=_ROWS, deadline_ms={"type": "number"}, top={"type": "integer"}),
    "responses": {"200": _json(version={"type": "integer"}, rows=_ROWS)},
}


def add_routes(routers: Routers, party: Party, front: Front) -> None:
    models, known_until = Models(party), dict[str, float]()

    @routers.operator.post("/v1/models/{name:path}/predict", openapi_extra=_SCHEMA)
    async def predict(name: str, request: Request) -> Response:
        """Scores rows with the version in use. A row has an `id`, and may have values of the lead's features."""
        body = await read_body(request, "A request")
        if known_until.get(name, 0) < time.monotonic():
            try:
                await models.promoted(name)
            except InputError as error:
                raise HTTPException(404, str(error)) from None
            known_until[name] = time.monotonic() + _KNOWN_FOR
        response = await front.ask(name, body)
        return Response(response.body, response.status, media_type="application/json")
