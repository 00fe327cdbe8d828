"""Keys, the audit log and forgetting, as two companies use them."""

import re
import shutil

import pytest

from ninefold.store.base import Write
from tests.support.companies import Partnership, eventually

TRAIN = {"epochs": 1, "embedding": 2, "bottom": [4], "top": []}
SHARED, SHOPS_OWN = "person-000000500", "person-000001999"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tables):
    with Partnership(tmp_path_factory.mktemp("privacy"), tables) as pair:
        first = TRAIN | {"batch_size": 512, "holdout": 0.0}
        pair.jobs = [pair.shop.submit(pair.job(train=first, predict={}))]
        pair.scores = pair.fingerprints(pair.jobs[0])[1]
        pair.jobs.append(pair.paper.submit(pair.job(train=TRAIN | {"protection": "dp"})))
        for company in pair.both:
            company.report(pair.jobs[1])
            eventually(lambda company=company: not company.leftovers(), lambda company=company: company.leftovers())
        pair.save()
        yield pair


@pytest.fixture
def pair(trained):
    with trained.restored() as pair:
        yield pair


def predict(pair):
    return pair.shop.submit(pair.job("scoring", predict={"model": "offer"}))


def test_the_audit_log_has_the_consents_and_both_parties_count_the_same_traffic(pair):
    ours, theirs = (company.json("audit", pair.jobs[0])["entries"] for company in pair.both)
    agreed_and_sent = ["submitted", *["approved"] * 2, *["crossed"] * 3]
    for entries, how, more in (ours, "submitting", ["model promoted"]), (theirs, "a standing rule", []):
        assert [entry["what"] for entry in entries] == [*agreed_and_sent, *more, "ended"]
        assert entries[1]["details"]["by"] == how
        assert entries[1]["details"]["sha256"] == ours[0]["details"]["sha256"]
    for one, other in zip(ours[3:6], theirs[3:6], strict=True):
        assert (one["details"]["sent"], one["details"]["received"]) == (
            other["details"]["received"],
            other["details"]["sent"],
        )
    assert "Ciphertexts" in ours[4]["details"]["sent"]
    assert "Gradients" not in ours[4]["details"]["sent"]
    shown = pair.paper.run("audit").stdout
    assert re.search(r"partner added.*data set registered.*train: [\d,]+ bytes to shop", shown, re.S)


def test_keys_change_under_running_parties_that_keep_their_model_and_their_partner(pair, tmp_path):
    shop, paper = pair.both
    (tmp_path / "root.key").write_text("an outside key of enough letters\n")
    shop.run("keys", "rotate")
    paper.run("keys", "rotate", "--root-key", tmp_path / "root.key")
    assert not (paper.home.path / "keys/root.key").exists()
    for company, other in (shop, paper), (paper, shop):
        eventually(lambda c=company, o=other: c.stored(lambda party: party.links.get(o.name)).connected)
        renewed = company.json("keys", "renew")
        assert renewed["sent"] == {other.name: True}
        eventually(lambda o=other, r=renewed: r["fingerprint"] in o.prepare("partner", "list"))
        job = predict(pair)
        shop.report(job)
        assert shop.table(job, "scores.parquet").to_pydict() == pair.scores


def predict_with_damaged_files(pair):
    """Runs four jobs, each with the paper's half of version 2 damaged in another way. Gives each job's errors."""
    shop, paper = pair.both

    def file(company, version):
        return next(company.home.storage_folder.glob(f"models/{pair.jobs[version - 1]}/*/model.safetensors"))

    shop.prepare("models", "promote", "offer", 2)
    whole, errors = file(paper, 2).read_bytes(), []
    altered = whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]
    for content in whole[:-1], altered, file(shop, 2).read_bytes(), file(paper, 1).read_bytes():
        file(paper, 2).write_bytes(content)
        job = predict(pair)
        errors.append([company.ended(job)["error"] for company in pair.both])
    file(paper, 2).write_bytes(whole)
    return errors


def test_a_model_file_that_is_cut_altered_swapped_or_rolled_back_is_refused(pair):
    for shops, papers in predict_with_damaged_files(pair):
        assert "could not load its half of the model" in shops
        assert "damaged, or is not that version's" in papers


def test_forgetting_empties_rows_ends_caches_names_models_and_lasts(pair, tmp_path):
    shop, paper = pair.both
    predict_with_damaged_files(pair)  # Failed jobs keep their rows.
    before = shop.table(pair.jobs[0], "matched.parquet").to_pylist()
    (tmp_path / "ids.txt").write_text(f'\ufeff"{SHOPS_OWN}"\r\n\r\n')
    nothing = paper.json("forget", "--from", tmp_path / "ids.txt", status=1)
    assert {key: value for key, value in nothing.items() if value} == {"not_found": [{"line": 1}]}
    assert {"results", "cancelled", "unfinished", "models"} < nothing.keys()

    done = shop.json("forget", SHARED, "--from", tmp_path / "ids.txt", "--data", "people")
    assert done["models"][0] == {"name": "offer", "version": 1, "job": pair.jobs[0], "certain": True}
    assert {"job": pair.jobs[0], "name": "scores.parquet", "rows": 2} in done["results"]
    assert len(done["cancelled"]) == 4
    assert not [file for file in shop.files() if any(job in file for job in done["cancelled"])]
    after = shop.table(pair.jobs[0], "matched.parquet").to_pylist()
    assert after == [dict.fromkeys(row) if row["id"] == SHARED else row for row in before] != before
    assert "person-" not in shop.run("audit", "--json").stdout

    later = shop.submit(pair.job("later", train=TRAIN | {"holdout": 0.0}))
    report = shop.report(later)
    assert (report["match"]["matched"], report["train"]["rows"]) == (len(before) - 1, len(before) - 1)
    assert "2 rows of people whom this party has forgotten" in report["warnings"][0]
    paper.report(later)
    assert SHARED not in paper.table(later, "matched.parquet")["id"].to_pylist()
    shown = shop.run("forget", SHARED, SHOPS_OWN).stdout
    assert '"offer", version 1' in shown
    assert "Forgotten before, with nothing more to remove: 2 of 2 IDs" in shown
    assert "later" not in shown.removeprefix("Later")


def test_an_erased_model_is_gone_even_from_a_copy_and_its_number_is_not_used_again(pair, tmp_path):
    shop, paper = pair.both
    shop.prepare("models", "promote", "offer", 2)
    assert "is in use" in shop.run("models", "erase", "offer", 2, status=2).stderr
    shutil.copytree(paper.home.storage_folder / "models", tmp_path / "models")
    paper.run("models", "erase", "offer", 2)
    assert not [file for file in paper.files() if f"models/{pair.jobs[1]}" in file]
    shutil.copytree(tmp_path / "models", paper.home.storage_folder / "models", dirs_exist_ok=True)
    assert "does not hold its half" in shop.ended(predict(pair))["error"]

    for version in 1, 2:
        shop.prepare("models", "erase", "offer", version)
    assert "has been erased" in shop.run("submit", shop.job_file(pair.job(predict={"model": "offer"})), status=2).stderr
    assert shop.report(shop.submit(pair.job(train=TRAIN)))["model"]["version"] == 3
    assert [(one["version"], one["promoted"]) for one in shop.json("models") if one["name"] == "offer"] == [(3, True)]


def test_a_rule_refuses_a_partners_job_with_its_reason_and_a_changed_log_shows(pair, tables):
    shop, paper = pair.both
    sharing = (
        "--share-with",
        "paper",
        "--auto-approve",
        "--rule",
        "protection=dp",
        "--rule",
        "steps=match,train",
        "--loosen",
    )
    added = shop.run("data", "add", "people", tables[0], "--id", "id", "--set", "label=y", *sharing).stdout
    assert "steps match train; protection dp" in added
    refused = paper.ended(paper.submit(pair.job(train={"protection": "plain"})))
    assert refused["state"] == "rejected"
    assert 'ask for at least the protection "dp", and the job has "plain"' in refused["error"]

    shop.stop()
    log = shop.json("audit")
    shop.run("audit", "--expect", log["entries"][3]["seal"])
    rows, last = shop.stored(lambda party: party.store.scan("audit")), len(log["entries"])
    cut = Write("audit", str(last), None), Write("audit", "head", rows[str(last - 1)])
    shop.stored(lambda party: party.store.commit(*cut))
    assert "cut short" in shop.run("audit", "--expect", log["seal"], status=1).stderr
    shop.stored(lambda party: party.store.commit(Write("audit", "2", rows["2"].replace(b"true", b"false"))))
    assert "entry 2 is altered" in shop.run("audit", status=1).stderr
