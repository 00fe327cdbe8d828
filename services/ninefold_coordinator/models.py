"""What the coordinator does to the registry of models: it adds a job's version, promotes, erases, and tells
partners."""

import asyncio
import time
from typing import Any

from ninefold.errors import InputError
from ninefold.jobs.kinds import gate_of
from ninefold.models.registry import RegisteredModel, Version, model_key
from ninefold.party.audit import Event, promotion_event
from ninefold.party.party import Party
from ninefold.stage.folders import JobFolders
from ninefold.stage.outcome import ModelHalf, ServedRows
from ninefold.store.base import Write
from ninefold.store.table import Table
from ninefold.v1.control_pb2 import Control, Promotion
from ninefold_coordinator.control_messages import send_control
from ninefold_coordinator.job import Due, Job


class Models:
    def __init__(self, party: Party) -> None:
        self._party = party
        self._table = party.models
        self._due = Table(party.store, "due", Due)

    async def listing(self) -> list[dict[str, Any]]:
        return [
            {
                "name": model.name,
                "version": version.version,
                "promoted": model.promotions[-1:] == [version.version],
                "job": version.job,
                "created": version.created,
                "parties": version.parties,
                "weights_sha256": version.half.weights_sha256,
                "metrics": version.half.metrics,
            }
            for _, model in sorted((await self._table.all()).items())
            for version in model.versions
        ]

    async def promoted(self, name: str) -> Version:
        model = _known(await self._table.get(f"{self._party.name}/{name}"), name)
        if not model.promotions:
            if model.versions:
                raise InputError(f'No version of "{name}" is in use. Choose one with `ninefold models promote`.')
            raise InputError(f'The version of "{name}" that was in use has been erased. Train it again.')
        return next(version for version in model.versions if version.version == model.promotions[-1])

    async def versions(self) -> list[tuple[str, Version]]:
        return [(model.name, one) for _, model in sorted((await self._table.all()).items()) for one in model.versions]

    async def latest(self, name: str, *, vetted: bool) -> Version | None:
        model = await self._table.get(f"{self._party.name}/{name}")
        return next(reversed(model.vetted if vetted else model.versions), None) if model else None

    async def in_use(self, name: str) -> Version | None:
        model = await self._table.get(f"{self._party.name}/{name}")
        return model.in_use if model else None

    async def version(self, lead: str, name: str, key: str) -> Version | None:
        model = await self._table.get(f"{lead}/{name}")
        return self._version(model, key) if model else None

    def _version(self, model: RegisteredModel, key: str) -> Version | None:
        if model.lead != self._party.name:
            return model.partners_half(key)
        return next((version for version in model.versions if version.key == key), None)

    async def half(self, lead: str, name: str, trained_by: str) -> ModelHalf:
        if version := await self.version(lead, name, trained_by):
            return version.half
        raise InputError(
            f'This party does not hold its half of that version of the model "{name}". Train it again.',
            public="it does not hold its half of the model",
        )

    async def register(self, job: Job, now: float) -> list[Write]:
        """What a job adds to the register, to be committed together with its success."""
        trained = job.trained
        scored = next((outcome.scored for outcome in job.outcomes if outcome.scored), None)
        name = job.terms.model_name
        if not (trained or scored):
            return []
        draft, writes = await self._table.draft(model_key(job.terms.lead, name)), list[Write]()
        model = draft.row = draft.row or RegisteredModel(name=name, lead=job.terms.lead)
        if trained and trained.model:
            _add(model, job, trained.model, trained.report, now)
            if job.leads and model.promotions[-1:] == [job.own.model_version]:
                job.promotion = promotion_event(model, by="its gate")
        if scored and (used := self._version(model, job.own.model_job)) and used.parties == job.terms.parties:
            job.own.model_version = job.own.model_version or used.version
            # Versions that share their partners' half also share the one table that those keep for it.
            sharing = [version for version in model.versions if version.partners_key == used.partners_key]
            writes = self._release([version.scored for version in sharing])
            for version in sharing:
                version.scored = scored if version is used else None
        return [draft.write(), *writes]

    async def pin(self, job: Job, key: str | None) -> None:
        """Keeps the version that a job uses from being erased by a stream, until this is called with None."""

        def change(model: RegisteredModel | None) -> RegisteredModel | None:
            if model:
                model.pinned = {one: own for one, own in (model.pinned | {job.id: key or ""}).items() if own}
            return model

        await self._table.update(model_key(job.terms.lead, job.terms.model_name), change)

    async def kept_files(self) -> frozenset[str]:
        """The jobs' files that versions need."""
        return frozenset(path for _, version in await self.versions() for rows in version.kept for path in rows.paths)

    def _release(self, tables: list[ServedRows | None]) -> list[Write]:
        """Has the jobs that hold these rows swept again."""
        paths = (path.split("/") for rows in tables if rows for path in rows.paths)
        return [self._due.write(job, Due(at=time.time())) for job in {path[1] for path in paths if path[0] == "jobs"}]

    async def promote(self, name: str, version: int | None, token: str | None = None) -> int:
        """With no version, rolls back to the one that was in use before. Returns the version now in use."""
        while True:
            draft = await self._table.draft(f"{self._party.name}/{name}")
            model = _known(draft.row, name)
            numbers = [known.version for known in model.versions]
            if version is None:
                if len(model.promotions) < 2:
                    raise InputError(f'No other version of "{name}" was in use before this one.')
                model.promotions.pop()
            elif version not in numbers:
                raise InputError(f'"{name}" has no version {version}. It has: {", ".join(map(str, numbers))}.')
            elif [version] != model.promotions[-1:]:
                model.promotions.append(version)
            model.revision, model.held = model.revision + 1, model.promotions[-1] != model.vetted[-1].version
            event = promotion_event(model, by="rollback" if version is None else "hand", token=token)
            if await self._party.store.commit(draft.write(), *await self._party.audit.writes([event])):
                await self._tell_partners(model)
                return model.promotions[-1]

    async def announce(self, job: Job) -> None:
        """Once a job's success is stored, its partners hear if its version has replaced another."""
        if not (job.leads and job.trained and job.own.model_version > 1):
            return
        model = await self._table.get(model_key(job.party, job.terms.name))
        if model and model.promotions[-1:] == [job.own.model_version]:
            await self._tell_partners(model)

    async def _tell_partners(self, model: RegisteredModel) -> None:
        notice = Control(promotion=Promotion(model=model.name, version=model.promotions[-1], revision=model.revision))
        last_shared = {party: known.job for known in model.versions for party in known.parties[1:]}
        for partner, job in last_shared.items():
            await (await send_control(self._party, partner, job, notice))

    async def erase(self, name: str, number: int) -> None:
        """Destroys the key of this party's half, and then the half. Of several leads' models, it is LEAD/NAME."""
        held = await self._table.all()
        keys = [key for key, model in held.items() if model.name == name] or ([name] if name in held else [])
        keys = [own] if (own := f"{self._party.name}/{name}") in keys else keys
        if len(keys) > 1:
            raise InputError(f'Several parties lead a model named "{name}". Say which: {" or ".join(keys)}.')
        while True:
            model = (draft := await self._table.draft(keys[0])).row if keys else None
            if model and number in model.erased:
                return
            found = [version for version in model.versions if version.version == number] if model else []
            if model is None or not found:
                raise InputError(f'This party holds no version {number} of "{name}". `ninefold models` lists them.')
            if model.lead == self._party.name and model.promotions[-1:] == [number] and len(model.versions) > 1:
                raise InputError(f'Version {number} of "{name}" is in use. Promote another first, or erase the others.')
            await asyncio.to_thread(self._party.storage.clear, JobFolders(found[0].key).roots[1])
            model.remove(found[0])
            model.erased.append(number)
            event = Event(what="model erased", job=found[0].job, details={"name": model.name, "version": number})
            if await self._party.store.commit(
                draft.write(), *self._release([*found[0].kept]), *await self._party.audit.writes([event])
            ):
                return

    async def hear(self, lead: str, notice: Promotion) -> None:
        """This only keeps a partner's listing true: each job names the version that it uses."""

        def change(model: RegisteredModel | None) -> RegisteredModel | None:
            if model and notice.revision > model.revision:
                model.promotions, model.revision = [model.number_of_half(notice.version)], notice.revision
            return model

        await self._table.update(f"{lead}/{notice.model}", change)


def _add(model: RegisteredModel, job: Job, half: ModelHalf, report: dict[str, dict[str, Any]], now: float) -> None:
    if job.leads:
        job.own.model_version = model.next_number()
    job.own.model_job = job.id
    version = Version(version=job.own.model_version, job=job.id, created=now, parties=job.terms.parties, half=half)
    version.from_partner = job.from_partner
    passed = model.in_use is not None and half.beats == model.in_use.half.path
    model.add(version, gate_of(job.terms) if job.leads else None, passed=passed, report=report)


def _known(model: RegisteredModel | None, name: str) -> RegisteredModel:
    if model is None:
        raise InputError(f'This party leads no model named "{name}". `ninefold models` lists those that it holds.')
    return model
