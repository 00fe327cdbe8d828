"""Charges the fits that were made before budgets counted them. It runs once for a party."""

from ninefold.models.registry import model_key
from ninefold.party.party import Party
from ninefold.party.records import SharedFit, Spent
from ninefold.report.train_section import TrainSection
from ninefold.store.base import Write
from ninefold.store.table import Table
from ninefold_coordinator.job import Job

_DONE = "listings", "fits"


async def charge_earlier_fits(party: Party) -> None:
    if await party.store.get(*_DONE) is not None:
        return
    for job in (await Table(party.store, "jobs", Job).all()).values():
        figures = job.report(await party.interim.get(job.id)).get(TrainSection.key)
        if not job.leads and (training := job.terms.training) and figures:
            numbers = figures.get("scores_per_person") or figures.get("cut_width") or training.cut.width or 1
            await _charge(party, job, numbers)
    await party.store.commit(Write(*_DONE, b"1"))


async def _charge(party: Party, job: Job, numbers: int) -> None:
    model = await party.models.get(model_key(job.terms.lead, job.terms.name))
    halves = [one.half for one in (model.versions if model else ()) if one.job == job.id]
    halves += [outcome.model for outcome in job.outcomes if outcome.model]
    name = halves[-1].fit_name if halves else job.id

    def add(row: Spent | None) -> Spent:
        spent = row or Spent()
        spent.fits.setdefault(name, SharedFit(job=job.id, numbers=numbers))
        return spent

    await party.spent.update(f"{job.terms.lead}/{job.terms.data(job.party)}", add)
