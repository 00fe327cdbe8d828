from ninefold_coordinator.lifecycle.repository import JobRepository


async def copy_job(party, job_id, count, *, listed=True):
    """Stores copies of an ended job. Unless `listed`, as a release without the listing would have."""
    repository = JobRepository(party)
    job = await repository.get(job_id)
    for first in range(0, count, 500):
        copies = [
            job.model_copy(update={"id": f"{number:016x}", "created": job.created - count + number})
            for number in range(first, min(first + 500, count))
        ]
        rows = (write for copy in copies for write in repository.listing.writes(copy) if listed)
        await party.store.commit(*(repository.jobs.write(copy.id, copy) for copy in copies), *rows)
