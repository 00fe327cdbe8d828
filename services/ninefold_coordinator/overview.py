"""A party's partners, data sets and services, as the API, the console and the metrics show them."""

import time

from pydantic import BaseModel

from ninefold.party.party import Party
from ninefold.party.records import LinkReport, Share


class PartnerView(BaseModel):
    name: str
    address: str
    fingerprint: str
    expires: float
    link: LinkReport


class DataSetView(BaseModel):
    name: str
    path: str
    id_columns: list[str]
    label_columns: list[str]
    shared_with: dict[str, Share]
    ids_tried: dict[str, int]
    max_ids_per_job: int | None
    max_ids_total: int | None


class ServiceView(BaseModel):
    service: str
    instance: str
    standing_by: bool
    alive: bool
    heartbeat_age_seconds: float
    """The age is approximate, since it compares two machines' clocks."""
    release: str


async def partners(party: Party) -> list[PartnerView]:
    links = await party.links.all()
    if not any(one.service == "gateway" and one.alive for one in await services(party)):
        links = {name: LinkReport(connected=False, problem="this party's gateway is not running") for name in links}
    return [
        PartnerView(
            name=name,
            address=card.address,
            fingerprint=card.fingerprint,
            expires=card.expires.timestamp(),
            link=links.get(name, LinkReport(connected=False)),
        )
        for name, card in sorted((await party.partners.all()).items())
    ]


async def data_sets(party: Party) -> list[DataSetView]:
    tried = [(*key.split("/", 1), ledger.total) for key, ledger in sorted((await party.tried.all()).items())]
    return [
        DataSetView(
            name=name,
            path=one.path,
            id_columns=one.options.id_columns,
            label_columns=one.options.label_columns,
            shared_with=one.shared_with,
            ids_tried={partner: ids for partner, of, ids in tried if of == name},
            max_ids_per_job=one.options.max_ids_per_job,
            max_ids_total=one.options.max_ids_total,
        )
        for name, one in sorted((await party.data_sets.all()).items())
    ]


async def services(party: Party) -> list[ServiceView]:
    leases = await party.leases.all()
    return [
        ServiceView(
            service=beat.service,
            instance=instance,
            standing_by=beat.service in leases and leases[beat.service].holder != instance,
            alive=(age := max(time.time() - beat.time, 0)) < party.settings.timeouts.service_seconds,
            heartbeat_age_seconds=round(age, 3),
            release=beat.release,
        )
        for instance, beat in sorted((await party.heartbeats.all()).items())
    ]
