"""The internals that `tests/formats` needs. When one of them moves, this file changes and those tests do not."""

from types import SimpleNamespace

from ninefold.models.registry import model_key
from ninefold.stage.outcome import ModelHalf
from ninefold.storage.folder import FolderStorage
from ninefold.tables.decision_log.table import DecisionTable
from tests.jobs.policy.jobs import PolicyJob


def write_decisions(folder, model, file):
    """Writes the whole log that is stored in a folder as one Parquet table."""
    DecisionTable(FolderStorage(folder), model).write(file, whole=True)


async def learn_after(folder, data, half, **policy):
    """Learns a policy while the stored `half` is in use. Returns the report's section `policy`, and the actions that
    the stored half chooses."""
    job = PolicyJob(folder, data, **policy)
    job.stored_models["shop"] = stored = ModelHalf(**half)
    report = await job.learn()
    job.outcome.model = stored
    return report, list(await job.chosen())


def latest_half(company, model):
    half = company.stored(lambda party: party.models.get(model_key("shop", model))).versions[-1].half
    return SimpleNamespace(**dict(half), one_pass=half.fixed_at_partners)
