"""`import ninefold`, as a notebook uses it: inside a running event loop."""

import gc

import pandas
import pytest

import ninefold
from tests.support.companies import Company
from tests.support.folders import open_to_others


@pytest.fixture
def frames(tables):
    return [pandas.read_csv(path) for path in tables]


@pytest.mark.usefixtures("forked_workers")
async def test_run_local_takes_and_gives_data_frames(frames):
    shop, paper = frames[0].sample(frac=1, random_state=0), frames[1].set_index("id")
    parties = {"shop": {"data": shop, "id": "id", "label": "y"}, "paper": {"data": paper, "id": "id"}}
    job = {"name": "offer", "parties": parties, "train": {"epochs": 1}, "predict": {"data": {"shop": shop[:7]}}}
    results = ninefold.run_local(job)
    assert results.frame("scores")["id"].tolist() == shop["id"][:7].tolist()
    assert results.table("matched").column_names == list(shop.columns)
    assert results.partners["paper"].frame("matched").shape == (1600, 3)
    assert "1,600 rows matched" in repr(results)
    assert "Match funnel" in results._repr_html_()
    assert parties["shop"]["data"] is shop
    with pytest.raises(ninefold.InputError, match="Its tables are: matched"):
        results.partners["paper"].table("scores")
    folder = results.folder
    assert not open_to_others(folder.parent)
    del results
    gc.collect()
    assert not folder.exists()

    shop["mixed"] = ["secret", 1] * 900
    with pytest.raises(ninefold.InputError, match='data of shop, column "mixed"') as refusal:
        ninefold.run_local(job)
    assert "secret" not in str(refusal.value)


def test_two_clients_go_from_cards_to_scores(tmp_path, frames):
    with Company(tmp_path, "shop") as one, Company(tmp_path, "paper") as other:
        shop, paper = ninefold.Client(one.home.path), ninefold.Client(str(other.home.path))
        shop.add_partner(paper.card())
        paper.add_partner(shop.card())
        shop.add_data("customers", frames[0][:5], id="id")
        shop.add_data("customers", frames[0], id="id", label="y")
        with pytest.raises(ninefold.InputError, match='no column "reader"'):
            shop.add_data("customers", frames[0], id="reader")
        assert len(list(one.home.path.glob("tables/*/*"))) == 1
        paper.add_data("readers", frames[1], id="id", share_with="shop", rules={"cut_width": 64})
        for company in one, other:
            company.start()

        text = 'name = "offer"\nparties = {shop = {data = "customers"}, paper = {data = "readers"}}\n'
        text += "[train]\nepochs = 1\n[predict]"
        job = shop.submit(text)
        with pytest.raises(TimeoutError):
            shop.wait(job, timeout=0.2)
        assert paper.terms(job)["sha256"] == shop.terms(job)["sha256"]
        paper.approve(job)
        assert shop.wait(job) == shop.status(job) == shop.jobs()[0]
        assert len(shop.results(job).frame("scores")) == 1800
        one.run("results", job, "--out", tmp_path / "copied/by/command", umask=0)
        shop.results(job, tmp_path / "copied/by/library")
        assert not open_to_others(tmp_path / "copied") + open_to_others(one.home.path)
        assert [model["version"] for model in shop.models()] == [1]
        assert shop.partners()[0]["link"]["connected"]
        assert paper.data_sets()[0]["ids_tried"]["shop"] >= 1800
        paper.reject(again := shop.submit(text))
        with pytest.raises(ninefold.NinefoldError, match="paper rejected the job"):
            shop.wait(again)
        one.prepare("data", "remove", "customers")
        assert not list(one.home.tables_folder.glob("*/*"))
