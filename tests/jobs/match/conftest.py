import itertools

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ninefold.jobs.match import stages
from tests.support.snapshots import load_snapshot
from tests.support.steps import Rehearsal


class Job(Rehearsal):
    async def match(self, stage="match"):
        return await self.run(stage, getattr(stages, stage))

    def snapshot(self, party, stage="match"):
        return load_snapshot(self.storage[party], self.outcomes[party][stage].rows)

    def matched(self, party):
        with self.storage[party].open(self.outcomes[party]["match"].results["matched.parquet"]) as file:
            return pq.ParquetFile(file).read()


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Makes a job of bank, and of agency and more partners if given. A table is CSV text, an Arrow table or a path."""
    root, numbers = tmp_path_factory.mktemp("jobs"), itertools.count()

    def saved(table, folder, name):
        if isinstance(table, str):
            (folder / f"{name}.csv").write_text(table, encoding="utf-8")
            return str(folder / f"{name}.csv")
        if isinstance(table, pa.Table):
            pq.write_table(table, folder / f"{name}.parquet")
            return str(folder / f"{name}.parquet")
        return str(table)

    def make(bank, agency=None, *, more=(), to_score=None, stored_models=None, **steps):
        folder = root / str(next(numbers))
        folder.mkdir()
        parties = {
            party: section | {"data": saved(section["data"], folder, party)}
            for party, section in (
                {"bank": bank, "agency": agency} | {f"more{n}": one for n, one in enumerate(more)}
            ).items()
            if section
        }
        if to_score:
            data = {party: saved(table, folder, f"new-{party}") for party, table in to_score.items()}
            steps["predict"] = {"data": data}
        return Job(folder, {"name": "deposit", "parties": parties, **steps}, stored_models=stored_models)

    return make
