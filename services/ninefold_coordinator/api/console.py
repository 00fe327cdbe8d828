"""The console's routes. Its shell is static and holds no data; each page is a fragment that needs a token."""

from typing import Annotated, Any

from fastapi import Query, Response

from ninefold.jobs.form import training_choices
from ninefold.party.party import Party
from ninefold_coordinator import model_listing, overview
from ninefold_coordinator.api.access import Caller, Routers
from ninefold_coordinator.console.pages import Pages, static_file
from ninefold_coordinator.model_versions import by_model
from ninefold_coordinator.models import Models

_STATIC = {
    "/": (["index.html"], "text/html"),
    "/console/console.js": (["calls.js", "steady.js", "forms.js", "console.js"], "text/javascript"),
    "/console/console.css": (["console.css"], "text/css"),
    "/console/icon.svg": (["icon.svg"], "image/svg+xml"),
}
"""A path's files are sent as one."""


def add_routes(routers: Routers, party: Party) -> None:
    pages = Pages(party)

    def page(path: str) -> Any:
        return routers.viewer.get(f"/console/pages/{path}", include_in_schema=False)

    for path, (names, kind) in _STATIC.items():
        routers.anyone.add_api_route(path, _serving(names, kind), include_in_schema=False)

    async def jobs(
        token: Caller, show: str = "all", search: str = "", page: Annotated[int, Query(ge=1)] = 1
    ) -> Response:
        return await pages.render("jobs", token, **await pages.jobs(show, search, page))

    async def job(token: Caller, job: str) -> Response:
        return await pages.render("job", token, **await pages.of_job(job))

    async def trace(token: Caller, job: str) -> Response:
        return await pages.render("trace", token, **await pages.of_job(job))

    async def again(token: Caller, job: str) -> Response:
        return await pages.render("again", token, **await pages.again(job))

    async def new(token: Caller) -> Response:
        led = sorted({name for name, version in await Models(party).versions() if version.parties[0] == party.name})
        known = {"data_sets": sorted(await party.data_sets.all()), "partners": sorted(await party.partners.all())}
        return await pages.render("new", token, models=led, choices=training_choices(), **known)

    async def inbox(token: Caller) -> Response:
        return await pages.render("inbox", token, **await pages.inbox())

    async def partners(token: Caller) -> Response:
        return await pages.render("partners", token, partners=await overview.partners(party))

    async def data(token: Caller) -> Response:
        return await pages.render("data", token, **await pages.data_sets())

    async def models(token: Caller) -> Response:
        return await pages.render("models", token, models=by_model(await model_listing.listing(party)))

    async def services(token: Caller) -> Response:
        return await pages.render(
            "services", token, services=await overview.services(party), embedded=not party.settings.kafka
        )

    for route in jobs, new, inbox, partners, data, models, services:
        page(route.__name__)(route)
    page("jobs/{job}")(job)
    page("jobs/{job}/trace")(trace)
    page("jobs/{job}/again")(again)


def _serving(names: list[str], kind: str) -> Any:
    async def serve() -> Response:
        return Response("\n".join(map(static_file, names)), media_type=kind)

    return serve
