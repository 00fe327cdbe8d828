"""The versions of a party's models, as `ninefold models`, the API and the console list them."""

from pydantic import BaseModel

from ninefold.party.party import Party


class ModelVersion(BaseModel):
    name: str
    version: int
    promoted: bool
    job: str
    created: float
    parties: list[str]
    weights_sha256: str
    metrics: dict[str, float | None]
    as_of: float | None
    """When the rows from which it is served were read."""
    live: bool
    """A job with `live` has prepared those rows."""


async def listing(party: Party) -> list[ModelVersion]:
    return [
        ModelVersion(
            name=model.name,
            version=version.version,
            promoted=version is model.in_use,
            job=version.job,
            created=version.created,
            parties=version.parties,
            weights_sha256=version.half.weights_sha256,
            metrics=version.half.metrics,
            as_of=version.as_of,
            live=version.lookups is not None,
        )
        for _, model in sorted((await party.models.all()).items())
        for version in model.versions
    ]
