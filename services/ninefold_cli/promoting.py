"""Sees a promotion or a rollback through, for the command and for the library."""

from collections.abc import Callable

from ninefold.errors import NinefoldError
from ninefold_cli.client import ApiClient
from ninefold_cli.following import follow


def put_in_use(client: ApiClient, name: str, version: int | None, *, force: bool, tell: Callable[[str], None]) -> int:
    """With no version, rolls back. Returns the version in use, after any job that prepares its look-ups."""
    how, body = ("rollback", {}) if version is None else ("promote", {"version": version})
    answer = client.call("POST", "models", name, how, body=body | {"force": force})
    for note in answer.get("notes", ()):
        tell(note)
    if (job := answer.get("job")) is None:
        return int(answer["version"])
    if (status := follow(client, job))["state"] != "succeeded":
        raise NinefoldError(
            f'Version {answer["version"]} of "{name}" is still in use, since job {job} ended as {status["state"]}. '
            f"{status['error']} To change the version without look-ups, add --force."
        )
    report = client.get("jobs", job, "report")
    prepared = int(report["model"]["version"])
    own = (one for one in client.get("models") if (one["name"], one["parties"][0]) == (name, report["party"]))
    if not any(one["promoted"] and one["version"] == prepared for one in own):
        raise NinefoldError(
            f"Version {prepared} is not in use, since a promotion or a refresh came between. Try again."
        )
    return prepared
