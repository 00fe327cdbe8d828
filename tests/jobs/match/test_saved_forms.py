"""However its tables are saved, a job matches the same rows and trains the same weights."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ninefold.errors import InputError
from ninefold.spec.column_names import fold
from ninefold.spec.section import read_toml
from tests.support.saving import WAYS, Csv

pytestmark = pytest.mark.slow

TINY = {"epochs": 2, "embedding": 2, "bottom": [4], "top": []}


def people(count, script):
    random = np.random.default_rng(0)

    def sometimes(value):
        return None if random.random() < 0.1 else value

    towns = ["Zürich", 'Pré "Carré", Liège', "Oslo"] if script == "latin" else ["北京", "上海市, 浦东", "Oslo"]
    return [
        {
            "customer_id": f"{number % (count - 5):04}",
            "yearly_spend": sometimes(round(random.lognormal(7, 2), 2)),
            "visits": sometimes(int(random.integers(0, 3000))),
            "signed_up": sometimes(dt.date(2023, 1, 1) + dt.timedelta(int(random.integers(0, 700)))),
            "is_member": sometimes(bool(random.integers(2))),
            "home_town": sometimes(towns[random.integers(3)]),
            "bought": sometimes(bool(random.integers(2))),
        }
        for number in range(count)
    ]


async def outcome_of(job, folder, save, script):
    rows = people(120, script)
    save(rows, folder / "bank")
    save([{key: row[key] for key in row if key != "bought"} for row in rows[20:100]], folder / "agency")
    bank, agency = ({"data": folder / name, "id": "customer_id"} for name in ("bank", "agency"))
    run = job(bank | {"label": "bought"}, agency, train=TINY)
    await run.match()
    hashes = [outcome.report["train"]["weights_sha256"] for outcome in (await run.run("train")).values()]
    matched = [{fold(key): cells for key, cells in run.matched(party).to_pydict().items()} for party in run.storage]
    return hashes, [(table["customerid"], table["yearlyspend"], table["hometown"]) for table in matched]


@pytest.fixture(scope="module")
def clean():
    return {}


@pytest.mark.parametrize("way", WAYS)
async def test_each_way_of_saving_gives_the_rows_and_weights_of_the_clean_tables(job, tmp_path, clean, way):
    script = "chinese" if way == "gbk" else "latin"
    if script not in clean:
        (tmp_path / "clean").mkdir()
        clean[script] = await outcome_of(job, tmp_path / "clean", Csv(), script)
    hashes, matched = await outcome_of(job, tmp_path, WAYS[way], script)
    assert hashes == clean[script][0]
    for ours, (ids, spend, towns) in zip(matched, clean[script][1], strict=True):
        assert len(ours[0]) == 80
        assert ours[0] == ids
        assert ours[1] == spend or way == "dollars"  # a result keeps a currency
        assert ours[2] == [town or getattr(WAYS[way], "missing", None) or None for town in towns]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_job_file_reads_alike_however_it_is_saved(tmp_path, encoding, line_end):
    (tmp_path / "job.toml").write_bytes(line_end.join(['name = "dépôt"', "[train]", "epochs = 2"]).encode(encoding))
    assert read_toml(tmp_path / "job.toml") == {"name": "dépôt", "train": {"epochs": 2}}


async def scores_of(run):
    await run.match()
    await run.run("train")
    if run.terms.predict.data:
        await run.match("match_to_score")
    outcome = (await run.run("predict"))["bank"]
    with run.storage["bank"].open(outcome.results["scores.parquet"]) as file:
        return pq.ParquetFile(file).read()["score"].to_numpy()


async def test_1500_columns_train(job):
    random = np.random.default_rng(0)
    lines = [",".join([*(f"c{number}" for number in range(1500)), "y"])]
    lines += [",".join([*map(str, random.integers(0, 9, 1500)), str(row % 2)]) for row in range(40)]
    scores = await scores_of(job({"data": "\n".join(lines), "label": "y"}, train=TINY, predict={}))
    assert len(scores) == 40
    assert scores.std() > 0


async def test_infinite_huge_and_constant_values_train(job):
    cells = ["inf", "-inf", "1e308", "-1e308", "1e-320", "9" * 400, "0", "1"]
    text = "wild,constant,void,y\n" + "".join(f"{cells[row % 8]},7,,{int(row % 8 == 2)}\n" for row in range(400))
    scores = await scores_of(job({"data": text, "label": "y"}, train={"epochs": 30}, predict={}))
    assert np.isfinite(scores).all()
    assert scores[2] > 0.5 > scores[3]


async def test_one_matched_row_is_a_match_and_says_why_it_cannot_be_trained_on(job):
    tables = {"data": "id,x,y\na,1,0\nb,2,1\n", "id": "id", "label": "y"}, {"data": "id,z\nb,3\n", "id": "id"}
    run = job(*tables, train={"protection": "plain"})
    await run.match()
    assert run.matched("agency").to_pylist() == [{"id": "b", "z": 3}]
    with pytest.raises(InputError, match="only one class among the 1 matched row,"):
        await run.run("train")

    await (run := job(*tables, train={}, predict={})).match()
    assert "only one class among the 1 matched row," in (await run.run("train"))["bank"].warnings[0]
    assert "no partner adds to any score" in (await run.run("predict"))["bank"].warnings[0]


@pytest.mark.parametrize("rows", [17, 33])
async def test_a_last_batch_of_one_row_trains(job, rows):
    bank = {"data": "id,x,y\n" + "".join(f"p{n},{n},{n % 2}\n" for n in range(rows)), "id": "id", "label": "y"}
    agency = {"data": "id,z\n" + "".join(f"p{n},{n % 3}\n" for n in range(rows)), "id": "id"}
    run = job(bank, agency, train=TINY | {"batch_size": 16, "holdout": 0.0}, predict={})
    assert np.isfinite(await scores_of(run)).all()
    assert run.outcomes["bank"]["train"].report["train"]["rows"] == rows


async def test_rows_to_score_may_be_saved_otherwise_and_bring_new_values(job, tmp_path):
    rows = people(120, "latin")
    Csv()(rows, tmp_path / "old")
    new = {**rows[0], "home_town": "Atlantis", "is_member": "maybe", "visits": None, "yearly_spend": 1e30}
    other = Csv(";", number=WAYS["decimal commas"].number, date="%d.%m.%Y", booleans=("no", "yes"), heading=str.upper)
    other([dict(reversed(row.items())) for row in [*rows, new]], tmp_path / "new")
    bank = {"data": tmp_path / "old", "id": "customer_id", "label": "bought"}
    scores = await scores_of(job(bank, train=TINY, to_score={"bank": tmp_path / "new"}))
    np.testing.assert_allclose(scores[:-1], await scores_of(job(bank, train=TINY, predict={})), atol=1e-6)
    assert 0 < scores[-1] < 1


async def test_numbers_are_not_scored_as_the_dates_that_the_model_knows(job):
    bank = {"data": "day,y\n2024-01-31,0\n2024-02-01,1\n", "label": "y"}
    run = job(bank, train=TINY, to_score={"bank": pa.table({"day": [45322]})})
    await run.match()
    with pytest.raises(InputError, match="the model reads it as dates"):
        await run.match("match_to_score")


async def test_every_row_is_used_or_skipped_for_one_reason(job):
    bank = "id,x,y\n,kg,\na,1,0\na,2,1\n\nb,3,\n,4,1\nc,5,0\nTotal,15,2\n"
    agency = "id,z\na,1\na,1\nb,2\nNULL,3\nd,4\ne,5\n"
    run = job({"data": bank, "id": "id", "label": "y"}, {"data": agency, "id": "id"}, train={})
    outcomes = await run.match()
    assert [outcome.report["data"] for outcome in outcomes.values()] == [
        {"rows": 7, "used": 2, "skipped": {"not_data": 2, "missing_id": 1, "unmatched": 1, "no_label": 1}},
        {"rows": 6, "used": 2, "skipped": {"missing_id": 1, "duplicate": 1, "unmatched": 2}},
    ]


async def test_a_match_near_zero_describes_each_partys_own_ids(job):
    bank, agency = (
        "id\nboth\n" + "".join(form.format(n) + "\n" for n in range(3100, 3300)) for form in ("{:06}", "{}.0")
    )
    outcomes = await job({"data": bank, "id": "id"}, {"data": agency, "id": "id"}, match={}).match()
    assert "over 99% digits (length 6, 100% with a leading zero)" in outcomes["bank"].warnings[0]
    assert (
        "Only 1 row of agency.csv matched. Its IDs are: over 99% digits that end in .0"
        in outcomes["agency"].warnings[0]
    )
    assert outcomes["bank"].report["match"]["id_shapes"]["id"][0]["form"] == "digits"
    assert not any("3100" in outcome.warnings[0] or "both" in outcome.warnings[0] for outcome in outcomes.values())
