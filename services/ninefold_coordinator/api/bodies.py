"""Reads a request's body, up to a limit."""

from fastapi import Request
from starlette.exceptions import HTTPException

MAX_BODY_BYTES = 512 * 1024


async def read_body(request: Request, what: str, most: int = MAX_BODY_BYTES) -> bytes:
    body = bytearray()
    async for block in request.stream():
        body += block
        if len(body) > most:
            raise HTTPException(413, f"{what} may be at most {most // 1024:,} KiB.")
    return bytes(body)
