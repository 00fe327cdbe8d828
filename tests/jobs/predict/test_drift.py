"""Each party compares the table that it scores with the one that it trained on."""

import asyncio
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ninefold.errors import InputError
from ninefold.jobs.match import sampling, spill
from ninefold.jobs.summary import page_of
from ninefold.models import network_scorers
from ninefold.models.score_file import ScoreFile
from tests.jobs.online import jobs as online
from tests.jobs.policy.jobs import SMALL, PolicyJob
from tests.jobs.train.test_devices import JOBS, PAPER
from tests.jobs.train.whole import Whole
from tests.support.steps import Rehearsal
from tests.support.summaries import summary_of

pytestmark = pytest.mark.slow
ROWS = 2000


def people(seed, rows=ROWS):
    random = np.random.default_rng(seed)
    age, income, trade = random.normal(40, 9, rows), random.lognormal(10, 0.5, rows), random.integers(0, 4, rows)
    y = random.logistic(size=rows) < (age - 40) / 9 + 3 * (np.log(income) - 10) + (trade == 1)
    ids = np.arange(rows) + seed * ROWS
    shop = {"id": ids, "age": age, "score": random.normal(size=rows), "y": y.astype(int)}
    return shop, {"id": ids, "income": income, "trade": online.named("trade", trade)}


SHOP, OTHER = people(1)
EMPTY = pa.nulls(ROWS, pa.float64())


class Scoring(Rehearsal):
    """Scores other tables with a trained job's model. A party is its columns, and under `options` its section."""

    def __init__(self, folder, trained, *tables, models=None, **predict):
        self.folder, parties = folder, {}
        for party, columns in zip(trained.terms.parties, tables, strict=False):
            shutil.copytree(trained.home / party, folder / party)
            parties[party] = {"data": str(self.write(party, columns)), "id": "id", **columns.get("options", {})}
        job = {"name": "again", "parties": parties, "predict": {"model": "offer", **predict}}
        super().__init__(folder, job, stored_models=models or trained.models)

    def write(self, party, columns):
        path = self.folder / f"{party}.parquet"
        pq.write_table(pa.table({name: cells for name, cells in columns.items() if name != "options"}), path)
        return path

    def context(self, party, stage, line=0):
        """Its files do not take the place of the trained job's."""
        self.attempt = max(self.attempt, 10)
        return super().context(party, stage, line)

    async def sections(self):
        for stage in self.terms.plan:
            await self.run(stage.name)
        return [outcomes["predict"].report["predict"] for outcomes in self.outcomes.values()]

    def warnings(self, party):
        return [warning for outcome in self.outcomes[party].values() for warning in outcome.warnings]


async def trained_on(folder, *tables, **settings):
    await (job := Whole(folder, *tables, **settings)).train()
    job.home = folder
    return job


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return asyncio.run(trained_on(tmp_path_factory.mktemp("trained"), *people(0), protection="encrypted", holdout=0.4))


def psi(before, now):
    """As a textbook has it, for shares that are not near 0."""
    return float(np.sum((now - before) * np.log(now / before)))


def by_deciles(before, now):
    edges = [-np.inf, *np.quantile(before, np.arange(1, 10) / 10), np.inf]
    return psi(*(np.histogram(values, edges)[0] / len(values) for values in (before, now)))


async def test_a_healthy_table_has_low_figures_and_each_party_sees_only_its_own_columns(tmp_path, trained):
    job = Scoring(tmp_path, trained, SHOP, OTHER)
    ours, theirs = await job.sections()
    assert set(ours["drift"]) == {"age", "score (column)", "score", "paper"}
    assert set(theirs["drift"]) == {"income", "trade"}
    assert max(*ours["drift"].values(), *theirs["drift"].values()) < 0.06
    assert not (job.warnings("shop") or job.warnings("paper") or ours["drift_unchecked"] or ours["drift_large"])


async def test_lesser_drift_is_reported_with_the_textbook_figures(tmp_path, trained):
    shop, paper = people(0)
    trades = np.where(np.arange(ROWS) % 4, OTHER["trade"], "trade-0")
    later = SHOP | {"age": SHOP["age"] + 3}, OTHER | {"income": OTHER["income"] * 1.6, "trade": trades}
    job = Scoring(tmp_path / "later", trained, *later)
    ours, theirs = await job.sections()
    shares = (np.unique(one, return_counts=True)[1] / ROWS for one in (paper["trade"], trades))
    assert theirs["drift"]["trade"] == pytest.approx(psi(*shares), rel=0.02)
    assert theirs["drift"]["income"] == pytest.approx(by_deciles(paper["income"], later[1]["income"]), rel=0.04)
    assert ours["drift"]["age"] == pytest.approx(by_deciles(shop["age"], later[0]["age"]), rel=0.04)
    with job.storage["shop"].open(job.outcomes["shop"]["predict"].results["scores.parquet"]) as file:
        scores = pq.ParquetFile(file).read()["score"].to_numpy()
    before = (await trained.scores())["score"].to_numpy()  # The baseline is of the held-out rows among these.
    assert ours["drift"]["score"] == pytest.approx(by_deciles(before, scores), rel=0.2)

    assert (ours["drift_large"], theirs["drift_large"]) == (["score", "paper"], ["income"])
    assert ['"income"' in warning for warning in job.warnings("paper")] == [True]
    assert len(job.warnings("shop")) == 2 and "income" not in str(job.outcomes["shop"])
    assert f"paper {ours['drift']['paper']:.2f}" in summary_of(job.terms, {"predict": ours})
    page = page_of({"party": "paper", "state": "succeeded", "predict": theirs}, job.terms, {})
    assert [card.pill.text for card in page.cards if card.id == "drift"] == ["large drift"]


@pytest.mark.parametrize("live", [False, True])
async def test_a_broken_column_fails_at_its_owner_before_it_sends_anything(tmp_path, trained, live):
    job = Scoring(tmp_path, trained, SHOP, OTHER | {"income": EMPTY}, live=live)
    with pytest.raises(InputError, match=r'Column "income" of paper\.parquet is empty in 100% of the rows') as caught:
        await job.sections()
    assert caught.value.public == "its data looks broken"
    assert "paper" not in [sender for sender, *_ in job.wires.transcript]
    job.write("paper", OTHER)
    assert (await job.sections())[0]["joint"] == ROWS


async def test_only_the_owner_can_allow_a_broken_column(tmp_path, trained):
    broken, allowing = OTHER | {"income": EMPTY}, {"options": {"allow_drift": ["Income"]}}
    with pytest.raises(InputError, match=r'allow_drift = \["income"\]'):
        await Scoring(tmp_path / "lead", trained, SHOP | {"options": {"allow_drift": ["*"]}}, broken).sections()
    with pytest.raises(InputError, match=r'^Column "trade" .* almost none of the values'):
        await Scoring(tmp_path / "more", trained, SHOP, broken | allowing | {"trade": ["?!"] * ROWS}).sections()
    job = Scoring(tmp_path / "owner", trained, SHOP, broken | allowing)
    ours, _ = await job.sections()
    assert "paper" in ours["drift_large"]
    assert ["`allow_drift`" in warning for warning in job.warnings("paper")] == [True]


async def test_a_partners_figures_do_not_depend_on_whom_the_lead_asks_for(tmp_path, trained):
    paper, found = OTHER | {"income": pa.array(OTHER["income"], mask=np.arange(ROWS) < 200)}, []
    for start in 0, 200:  # The first 200 have no income.
        shop = {name: cells[start : start + 200] for name, cells in SHOP.items()}
        found.append((await Scoring(tmp_path / str(start), trained, shop, paper).sections())[1])
    assert found[0] == found[1]


async def test_three_prospects_with_empty_cells_raise_no_alarm(tmp_path, trained):
    shop = {"id": SHOP["id"][:3], "age": EMPTY[:3], "score": [0.0, None, 50.0]}
    job = Scoring(tmp_path, trained, shop, {"id": shop["id"], "income": EMPTY[:3], "trade": ["new", None, "new"]})
    assert (await job.sections())[0]["joint"] == 3
    assert not (job.warnings("shop") or job.warnings("paper"))


async def test_a_large_table_is_judged_by_a_sample_from_all_over_it(tmp_path, trained, monkeypatch):
    monkeypatch.setattr(spill, "CHUNK_ROWS", 700)
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 300)
    order = SHOP["age"].argsort()
    (ours,) = await Scoring(tmp_path, trained, {name: cells[order] for name, cells in SHOP.items()}).sections()
    assert ours["drift"]["age"] < 0.1 and set(ours["drift"]) == {"age", "score (column)", "score"}


async def test_an_interruption_changes_no_figure(tmp_path, trained, monkeypatch):
    monkeypatch.setattr(network_scorers, "SPAN_ROWS", 500)
    expected, job = await Scoring(tmp_path / "a", trained, SHOP).sections(), Scoring(tmp_path / "b", trained, SHOP)
    add = ScoreFile.add

    def add_some(self, *arguments, **options):
        if self.done >= 1000:
            raise InterruptedError
        add(self, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(ScoreFile, "add", add_some)
        await job.sections()
    assert [(await job.run("predict"))["shop"].report["predict"]] == expected


async def test_a_version_without_a_baseline_is_checked_against_the_rows_that_it_serves(tmp_path, trained):
    older = {party: half.model_copy(update={"baseline": None}) for party, half in trained.models.items()}
    with pytest.raises(InputError, match='Column "income"'):
        await Scoring(tmp_path / "broken", trained, SHOP, OTHER | {"income": EMPTY}, models=older).sections()
    ours, theirs = await Scoring(tmp_path / "healthy", trained, SHOP, OTHER, models=older).sections()
    assert ours["drift_unchecked"] == ["score", "paper"] and max(theirs["drift"].values()) < 0.06

    oldest = {party: half.model_copy(update={"rows": None}) for party, half in older.items()}
    job = Scoring(tmp_path / "oldest", trained, SHOP, OTHER, models=oldest)
    _, theirs = await job.sections()
    assert "Not compared with training: income, trade" in summary_of(job.terms, {"predict": theirs}, "paper")


async def test_a_job_that_trains_finds_the_broken_table_before_it_trains(tmp_path):
    path = tmp_path / "later.parquet"
    pq.write_table(pa.table(SHOP | {"age": SHOP["age"] * 12}), path)
    job = Whole(tmp_path, *people(0), predict={"data": {"shop": str(path)}})
    assert [stage.name for stage in job.terms.plan] == ["match", "match_to_score", "train", "predict"]
    await job.run("match")
    with pytest.raises(InputError, match=r'Column "age" of later\.parquet has far larger values'):
        await job.run("match_to_score")
    pq.write_table(pa.table(SHOP | {"id": np.arange(ROWS)}), path)
    for stage in job.terms.plan[1:]:
        outcomes = await job.run(stage.name)
    assert outcomes["paper"].report["predict"]["drift"] == {"income": 0, "trade": 0}
    drift = outcomes["shop"].report["predict"]["drift"]
    assert 0 < drift["age"] < 0.06 and drift["paper"] < 0.1 and "score" in drift


async def test_a_join_that_finds_nobody_is_broken(tmp_path):
    shop, _ = people(0)
    pq.write_table(pa.table({"key": np.arange(50), "rent": np.arange(50.0)}), towns := tmp_path / "towns.parquet")
    shop |= {"town": np.arange(ROWS) % 50, "options": {"join": {"town": str(towns)}, "ignore": ["town"]}}
    trained = await trained_on(tmp_path / "trained", shop, epochs=1)
    shop |= {"town": shop["town"] + 100}
    with pytest.raises(InputError, match=r'Column "town\.rent" .* joined from towns\.parquet by "town", is empty'):
        await Scoring(tmp_path / "broken", trained, shop).sections()
    shop["options"] |= {"allow_drift": ["town"]}
    assert "town.rent" in (await Scoring(tmp_path / "allowed", trained, shop).sections())[0]["drift_large"]


async def of_kind(name, folder):
    shop, paper = people(0, 3000 if name == "online" else 600)
    if name == "online":
        job = online.Job(folder, shop := shop | {"at": shop["id"]}, paper)
        await job.learn()
        models = {party: versions.halves[max(versions.halves)] for party, versions in job.versions.items()}
    elif name == "policy":
        shop |= {"action": online.named("offer", shop["id"] % 3), "reward": shop.pop("y")}
        await (job := PolicyJob(folder, shop, paper, epochs=2, **SMALL)).learn()
        models = job.models
    elif name == "dp":
        models = (job := await trained_on(folder, shop, paper, epochs=2, protection="dp", epsilon=2)).models
    else:
        (shop, settings), paper = JOBS[name], PAPER | {"id": np.arange(120)}
        shop = {"id": np.arange(120)} | shop
        models = (job := await trained_on(folder, shop, paper, epochs=1, batch_size=32, **settings)).models
    job.home = folder
    return job, models, shop, paper


@pytest.mark.parametrize("name", ["online", "policy", "dp", *JOBS])
async def test_every_kind_of_model_is_checked(tmp_path, name):
    trained, models, shop, paper = await of_kind(name, tmp_path / "trained")
    job = Scoring(tmp_path / "same", trained, shop, paper, models=models)
    ours, theirs = await job.sections()
    assert {"score", "paper"} <= set(ours["drift"]) and set(theirs["drift"].values()) == {0}
    assert not (ours["drift_large"] or ours["drift_unchecked"])
    column = "income" if "income" in paper else "x"
    broken = paper | {column: pa.nulls(len(paper["id"]), pa.float64())}
    with pytest.raises(InputError, match=f'Column "{column}"'):
        await Scoring(tmp_path / "broken", trained, shop, broken, models=models).sections()


@pytest.mark.parametrize(
    ("ids", "words"),
    [
        (pa.nulls(ROWS, pa.string()), "no ID at all"),
        (OTHER["id"][:0], "no ID at all"),
        (OTHER["id"][:30], "has 30 rows with an ID, against 2,000"),
        ([f"c{number}" for number in OTHER["id"]], "written otherwise"),
        (OTHER["id"][:900] + 10**9, None),
    ],
    ids=["empty", "header", "cut short", "another form", "other people"],
)
async def test_a_partner_prepares_no_look_ups_from_broken_ids(tmp_path, ids, words):
    trained = await trained_on(tmp_path / "trained", SHOP, OTHER, epochs=1)
    table = {name: cells[: len(ids)] for name, cells in OTHER.items()} | {"id": ids}

    def refresh(name, **options):
        job = Scoring(tmp_path / name, trained, SHOP, table | {"options": options}, live=True)
        trained.models["paper"].rows.data_set = job.terms.data("paper")
        return job

    if words:
        with pytest.raises(InputError, match=words) as refusal:
            await refresh("refused").sections()
        assert refusal.value.public == "its data looks broken"
    job = refresh("allowed", **({"allow_drift": ["id"]} if words else {}))
    assert (await job.sections())[0]["lookups"] == {"paper": len(pa.array(ids).drop_null())}
    assert any((words or "900 rows with an ID") in warning for warning in job.warnings("paper"))


@pytest.mark.parametrize(
    ("lead", "partner", "words"),
    [
        ({name: cells[:0] for name, cells in SHOP.items()}, OTHER, "has 0 rows, against 2,000"),
        (SHOP, OTHER | {"id": OTHER["id"] * 10 + 10**6}, "Only 0 of 2,000 rows are matched"),
    ],
    ids=["no rows", "no matches"],
)
async def test_the_lead_prepares_no_look_ups_without_its_rows_or_its_matches(tmp_path, lead, partner, words):
    trained = await trained_on(tmp_path / "trained", SHOP, OTHER, epochs=1)

    def refresh(name, **options):
        job = Scoring(tmp_path / name, trained, lead | {"options": options}, partner, live=True)
        trained.models["shop"].rows.data_set = job.terms.data("shop")
        return job.sections()

    with pytest.raises(InputError, match=words):
        await refresh("refused")
    assert (await refresh("allowed", allow_drift=["id"]))[0]["lookups"] == {"paper": ROWS}
