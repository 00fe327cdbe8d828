"""The HTTP API. Every replica serves it, straight from the store."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable, Iterator
from importlib.metadata import version
from typing import Annotated, Any, BinaryIO, Literal

import orjson
from fastapi import FastAPI, Header, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from ninefold.errors import InputError, NinefoldError, Unavailable
from ninefold.party.party import Party
from ninefold.party.records import LogLine
from ninefold_coordinator.book import JobBook, UnknownJob
from ninefold_coordinator.decisions import DECISIONS, TooLate
from ninefold_coordinator.job import Status
from ninefold_coordinator.models import Models

MAX_BODY_BYTES = 512 * 1024
STATUS_CODES = {UnknownJob: 404, TooLate: 409, InputError: 400, Unavailable: 503}


class Choice(BaseModel):
    version: int


def build(party: Party) -> FastAPI:
    app = FastAPI(title="Ninefold", version=version("ninefold"), docs_url=None, redoc_url=None)
    _guard(app, party.home.token())
    _explain_errors(app)
    _jobs(app, party)
    _models(app, Models(party))

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    return app


def _jobs(app: FastAPI, party: Party) -> None:
    book = JobBook(party)

    @app.get("/v1/jobs")
    async def jobs() -> list[Status]:
        """Oldest first."""
        return [await book.status(job) for job in sorted((await book.jobs.all()).values(), key=lambda job: job.created)]

    @app.post("/v1/jobs", status_code=201)
    async def submit(request: Request, idempotency_key: Annotated[str | None, Header()] = None) -> Status:
        """The body is the job file as JSON."""
        job_id = book.new_id(idempotency_key.encode() if idempotency_key else None)
        return await book.status(await book.submit(await _json(request), job_id))

    @app.get("/v1/jobs/{job}")
    async def status(job: str) -> Status:
        return await book.status(await book.get(job))

    @app.get("/v1/jobs/{job}/terms")
    async def terms(job: str) -> dict[str, Any]:
        found = await book.get(job)
        return {"submitter": found.submitter, "sha256": found.terms.digest(), "terms": found.terms.model_dump()}

    @app.get("/v1/jobs/{job}/logs")
    async def logs(job: str) -> list[LogLine]:
        log = await party.logs.get((await book.get(job)).id)
        return log.lines if log else []

    @app.get("/v1/jobs/{job}/report")
    async def report(job: str) -> dict[str, Any]:
        return (await book.get(job)).report()

    @app.get("/v1/jobs/{job}/results")
    async def results(job: str) -> list[str]:
        return sorted((await book.get(job)).results())

    @app.get("/v1/jobs/{job}/results/{name}")
    async def result(job: str, name: str) -> StreamingResponse:
        try:
            file = await asyncio.to_thread(party.storage.open, (await book.get(job)).results()[name])
        except (KeyError, FileNotFoundError):
            raise HTTPException(404, f"Job {job} has no result {name!r} in this party's storage.") from None
        return StreamingResponse(_blocks(file), media_type="application/octet-stream")

    @app.post("/v1/jobs/{job}/{decision}")
    async def decide(job: str, decision: Literal["approve", "reject", "cancel", "resume"]) -> Status:
        return await book.status(await book.decide(job, DECISIONS[decision]))


def _models(app: FastAPI, register: Models) -> None:
    @app.get("/v1/models")
    async def models() -> list[dict[str, Any]]:
        return await register.listing()

    @app.post("/v1/models/{name:path}/promote")
    async def promote(name: str, choice: Choice) -> Choice:
        return Choice(version=await register.promote(name, choice.version))

    @app.post("/v1/models/{name:path}/rollback")
    async def rollback(name: str) -> Choice:
        return Choice(version=await register.promote(name, None))

    @app.post("/v1/models/{name:path}/erase")
    async def erase(name: str, choice: Choice) -> Choice:
        await register.erase(name, choice.version)
        return choice


def _guard(app: FastAPI, token: str) -> None:
    """Middleware, so that a route added later is closed unless it is opened here."""

    @app.middleware("http")
    async def authorise(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        valid = scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())
        if valid or request.scope["path"] == "/healthz":
            return await proceed(request)
        message = "This needs the header `Authorization: Bearer TOKEN`. `ninefold token` prints a token."
        return JSONResponse({"error": message}, 401, headers={"WWW-Authenticate": "Bearer"})


def _explain_errors(app: FastAPI) -> None:
    @app.exception_handler(NinefoldError)
    async def expected(_: Request, error: NinefoldError) -> Response:
        code = next((code for kind, code in STATUS_CODES.items() if isinstance(error, kind)), 500)
        return JSONResponse({"error": str(error)}, code)

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code, headers=error.headers)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return JSONResponse({"error": f"{first['loc'][-1]}: {first['msg']}."}, 400)


async def _json(request: Request) -> object:
    body = bytearray()
    async for block in request.stream():
        body += block
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"A job may be at most {MAX_BODY_BYTES // 1024} KiB.")
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise InputError(f"The job is not valid JSON: {error}.") from None


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while block := file.read(1024 * 1024):
            yield block
