"""The console's routes. Its shell is static and holds no data; each page is a fragment that needs a token."""

import datetime
from collections import Counter
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Query, Response
from fastapi.responses import HTMLResponse

from ninefold.jobs.approval import in_words, warning
from ninefold.jobs.form import training_choices
from ninefold.jobs.summary import page_of
from ninefold.party.party import Party
from ninefold.party.tokens import Token
from ninefold.report import wording
from ninefold.telemetry.records import Charts
from ninefold_coordinator import overview
from ninefold_coordinator.api.access import Caller, Routers
from ninefold_coordinator.console import drawing, figures
from ninefold_coordinator.lifecycle.repository import JobRepository
from ninefold_coordinator.models import Models

if TYPE_CHECKING:
    import jinja2

PAGE_ROWS = 50
FILTERS = {
    "all": (),
    "active": ("awaiting_approval", "queued", "running"),
    "succeeded": ("succeeded",),
    "failed": ("failed",),
    "stopped": ("rejected", "cancelled"),
}
_STATIC = {
    "/": ("index.html", "text/html"),
    "/console/console.js": ("console.js", "text/javascript"),
    "/console/console.css": ("console.css", "text/css"),
    "/console/icon.svg": ("icon.svg", "image/svg+xml"),
}


class Pages:
    def __init__(self, party: Party) -> None:
        self._party, self._repository = party, JobRepository(party)

    async def render(self, page: str, token: Token, /, **values: Any) -> HTMLResponse:
        waiting = len(await self._repository.listing.inbox())
        template = _templates().get_template(f"{page}.html")
        return HTMLResponse(template.render(party=self._party.name, token=token, waiting=waiting, **values))

    async def report(self, job: str) -> str:
        """The job's page as report.html, which has no script and loads nothing."""
        values = await self.of_job(job) | {"party": self._party.name, "style": _static("console.css")}
        return _templates().get_template("report.html").render(values)

    async def of_job(self, job_id: str) -> dict[str, Any]:
        job, party = await self._repository.get(job_id), self._party
        log, spans = await party.logs.get(job.id), await party.spans.get(job.id)
        return {
            "job": job,
            "status": await self._repository.status(job),
            "report": await self._repository.report(job),
            "charts": await party.charts.get(job.id) or Charts(),
            "log": log.lines if log else [],
            "spans": spans.spans if spans else [],
        }

    async def jobs(self, show: str, search: str, page: int) -> dict[str, Any]:
        rows, words = (await self._repository.listing.rows())[::-1], search.casefold().strip()
        if words:
            rows = [
                row
                for row in rows
                if words in " ".join([row["status"]["name"], row["status"]["job"], *row["parties"]]).casefold()
            ]
        states, show = Counter(row["status"]["state"] for row in rows), show if show in FILTERS else "all"
        counts = {name: sum(states[one] for one in own) if own else len(rows) for name, own in FILTERS.items()}
        pages = max(-(-counts[show] // PAGE_ROWS), 1)
        page, rows = min(page, pages), [row for row in rows if show == "all" or row["status"]["state"] in FILTERS[show]]
        await self._repository.listing.add_progress(rows := rows[(page - 1) * PAGE_ROWS : page * PAGE_ROWS])
        return {"rows": rows, "counts": counts, "show": show, "search": search, "page": page, "pages": pages}

    async def inbox(self) -> dict[str, Any]:
        waiting = await self._repository.listing.inbox()
        return {"jobs": [await self._repository.get(row.status.job) for row in waiting[:PAGE_ROWS]]}


def add_routes(routers: Routers, party: Party) -> None:
    pages = Pages(party)

    def page(path: str) -> Any:
        return routers.viewer.get(f"/console/pages/{path}", include_in_schema=False)

    for path, (name, kind) in _STATIC.items():
        routers.anyone.add_api_route(path, _serving(name, kind), include_in_schema=False)

    async def jobs(
        token: Caller, show: str = "all", search: str = "", page: Annotated[int, Query(ge=1)] = 1
    ) -> Response:
        return await pages.render("jobs", token, **await pages.jobs(show, search, page))

    async def job(token: Caller, job: str) -> Response:
        return await pages.render("job", token, **await pages.of_job(job))

    async def trace(token: Caller, job: str) -> Response:
        return await pages.render("trace", token, **await pages.of_job(job))

    async def new(token: Caller) -> Response:
        led = sorted({name for name, version in await Models(party).versions() if version.parties[0] == party.name})
        known = {"data_sets": sorted(await party.data_sets.all()), "partners": sorted(await party.partners.all())}
        return await pages.render("new", token, models=led, choices=training_choices(), **known)

    async def inbox(token: Caller) -> Response:
        return await pages.render("inbox", token, **await pages.inbox())

    async def partners(token: Caller) -> Response:
        return await pages.render("partners", token, partners=await overview.partners(party))

    async def data(token: Caller) -> Response:
        return await pages.render("data", token, data_sets=await overview.data_sets(party))

    async def models(token: Caller) -> Response:
        versions: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for version in await Models(party).listing():
            versions.setdefault((version["name"], version["parties"][0]), []).insert(0, version)
        return await pages.render("models", token, models=versions)

    async def services(token: Caller) -> Response:
        return await pages.render(
            "services", token, services=await overview.services(party), embedded=not party.settings.kafka
        )

    for route in jobs, new, inbox, partners, data, models, services:
        page(route.__name__)(route)
    page("jobs/{job}")(job)
    page("jobs/{job}/trace")(trace)


def _serving(name: str, kind: str) -> Any:
    async def serve() -> Response:
        return Response(_static(name), media_type=kind)

    return serve


@cache
def _static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


@cache
def _templates() -> "jinja2.Environment":
    import jinja2

    loader = jinja2.PackageLoader(__package__)
    templates = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, auto_reload=False
    )
    templates.globals |= {"figures": figures, "drawing": drawing, "wording": wording}
    templates.globals |= {"in_words": in_words, "warning_of": warning, "page_of": page_of}
    templates.filters |= {
        "count": lambda number: f"{number:,.0f}",
        "duration": wording.duration,
        "utc": lambda seconds: datetime.datetime.fromtimestamp(seconds, datetime.UTC),
        "sentence": wording.capitalised,
    }
    return templates
