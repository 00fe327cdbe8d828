"""Runs a frozen pair of parties again, on any date."""

import contextlib
import lzma
import shutil
import sqlite3
import time

import ninefold
from tests.formats.freeze import FOLDER, databases, replace_in
from tests.support.companies import Company, eventually
from tests.support.stored import latest_half as latest_half


def thaw(company, stored, tables):
    listen = company.listen
    shutil.copytree(stored / "storage", company.home.storage_folder)
    shutil.copy(stored / "party.toml", company.home.settings_file)
    for key in stored.glob("keys/*"):
        shutil.copy(key, company.home.path / "keys")
    del company.home.settings
    # A failed job keeps its checkpoints for as long as the clock has run, which is longer than any folder has existed.
    jobs = company.home.settings.jobs.model_copy(update={"keep_failed_seconds": time.time()})
    company.home.save(company.home.settings.model_copy(update={"listen": listen, "jobs": jobs}))
    for name, path in databases(company.home).items():
        path.parent.mkdir(exist_ok=True)
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript((stored / name).read_text())
            replace_in(database, FOLDER, str(tables))

    async def unpack(party):
        """A large file that is mostly zeros is frozen compressed, and so without its encryption."""
        for packed in stored.glob("packed/**/*.xz"):
            with party.storage.create(packed.relative_to(stored / "packed").with_suffix("").as_posix()) as file:
                file.write(lzma.decompress(packed.read_bytes()))

    company.stored(unpack)


@contextlib.contextmanager
def thawed(frozen, folder):
    """The shop and the paper, running. They connect with new certificates, so the frozen ones may have expired."""
    with Company(folder, "shop") as shop, Company(folder, "paper") as paper:
        for company in shop, paper:
            thaw(company, frozen / company.name, frozen)
        for company, other in (shop, paper), (paper, shop):
            company.prepare("partner", "add", frozen / other.name / "card.json")
            company.stored(lambda party, other=other: party.partners.put(other.name, other.home.card()))
            company.start(wait=False)
        for company in shop, paper:
            company.wait_until_ready()
        yield shop, paper


def resumed(shop, paper, job):
    """The shop's report of a failed job that it has resumed."""
    shop.prepare("resume", job)
    eventually(lambda: paper.status(job)["state"] != "failed")
    return shop.report(job)


def served(shop, model, people):
    """Asks until the paper's replica has loaded the model."""

    def joint_answer():
        rows = client.predict(model, [{"id": one} for one in people], deadline_ms=4000)["rows"]
        return any(row["joint"] for row in rows) and rows

    client = ninefold.Client(shop.home.path)
    return eventually(joint_answer, lambda: f"a joint answer of {model}:\n{shop.log()[-3000:]}", 60)


def times_logged(company, job, start):
    return sum(line["message"].startswith(start) for line in company.client.get("jobs", job, "logs"))


def approved(shop, paper, job):
    """Runs a new job. The frozen parties approve automatically, and a person approves what exceeds the defaults."""
    job = shop.submit(job)
    status = paper.until(
        job, lambda status: status["state"] == "succeeded" or "your approval" in str(status["waiting"])
    )
    if status["state"] != "succeeded":
        paper.prepare("approve", job)
    shop.report(job)
    return job
