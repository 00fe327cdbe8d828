"""Talks to a party's coordinator over its HTTP API."""

import contextlib
import http.client
import json
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from ninefold.errors import InputError, NinefoldError, Unavailable
from ninefold.party.home import Home
from ninefold.party.topics import JOB_ID
from ninefold_cli.options import with_party

CONNECT_SECONDS = 3
ANSWER_SECONDS = 15
ARRIVAL_SECONDS = 5


class NotFound(InputError):
    pass


class Client:
    def __init__(self, home: Home) -> None:
        self.name = home.settings.name
        self._home = home
        self._address: str | None = None

    def submit(self, job: dict[str, Any]) -> dict[str, Any]:
        """The key lets the request be repeated at another replica without making a second job."""
        status: dict[str, Any] = self.call("POST", "jobs", body=job, key=secrets.token_hex(16))
        return status

    def expect(self, job: str) -> None:
        """Allows a moment for a job that a partner has just submitted to arrive."""
        give_up = time.monotonic() + ARRIVAL_SECONDS
        while JOB_ID.fullmatch(job) and time.monotonic() < give_up:
            with contextlib.suppress(NotFound):
                self.get("jobs", job)
                return
            time.sleep(0.1)

    def get(self, *path: str) -> Any:
        return self.call("GET", *path)

    def call(self, method: str, *path: str, body: object = None, key: str | None = None) -> Any:
        with self._request(method, path, body, key) as response:
            content = response.read()
        return json.loads(content) if content else None

    def download(self, target: Path, *path: str) -> None:
        with target.open("wb") as file, self._request("GET", path, None, None) as response:
            shutil.copyfileobj(response, file)

    @contextlib.contextmanager
    def _request(
        self, method: str, path: tuple[str, ...], body: object, key: str | None
    ) -> Iterator[http.client.HTTPResponse]:
        headers = {"Authorization": f"Bearer {self._home.token()}", "Content-Type": "application/json"}
        headers |= {"Idempotency-Key": key} if key else {}
        target = "/v1/" + "/".join(quote(part, safe="") for part in path)
        for address in self._addresses():
            with contextlib.closing(http.client.HTTPConnection(address, timeout=CONNECT_SECONDS)) as connection:
                try:
                    # A frozen replica accepts connections too, so first see that this one answers at all.
                    connection.request("GET", "/healthz")
                    if json.loads(connection.getresponse().read()) != {"status": "ok"}:
                        continue
                    connection.sock.settimeout(ANSWER_SECONDS)
                    connection.request(method, target, None if body is None else json.dumps(body), headers)
                    response = connection.getresponse()
                except (OSError, ValueError, http.client.HTTPException):
                    continue
                self._address = address
                try:
                    yield _successful(response)
                except (ConnectionError, TimeoutError, http.client.HTTPException):
                    raise Unavailable(f"The coordinator of {self.name} stopped answering.") from None
                return
        raise Unavailable(f"{self.name} is not running: no coordinator answers. Start it with `ninefold up`.")

    def _addresses(self) -> Iterator[str]:
        """The one that last answered, then those that coordinators give in their heartbeats, the freshest first."""
        if self._address:
            yield self._address
        heartbeats = with_party(self._home, lambda party: party.heartbeats.all()).values()
        for heartbeat in sorted(heartbeats, key=lambda heartbeat: -heartbeat.time):
            if heartbeat.api:
                yield urlsplit(heartbeat.api).netloc
        if self._home.settings.api:
            yield self._home.settings.api


def _successful(response: http.client.HTTPResponse) -> http.client.HTTPResponse:
    if response.status < 300:
        return response
    try:
        message = json.loads(response.read())["error"]
    except (ValueError, KeyError):
        message = f"The coordinator answered with status {response.status}. See its log."
    kinds = {404: NotFound, 503: Unavailable}
    raise kinds.get(response.status, InputError if response.status < 500 else NinefoldError)(message)
