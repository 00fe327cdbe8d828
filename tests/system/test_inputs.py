"""Awkward files, through the commands."""

import json

import pyarrow.parquet as pq
import pytest

from ninefold.errors import InputError
from ninefold.tables.files import s3_system
from tests.conftest import go_without
from tests.support.companies import ninefold
from tests.support.steps import Rehearsal

JOB = 'name = "match"\n[parties.shop]\ndata = "{}"\nid = "id"\n[parties.paper]\ndata = "{}"\nid = "id"\n[match]\n'


async def test_each_known_troublesome_file_gives_its_result(real_data, tmp_path):
    inputs = real_data.parent / "inputs"
    if not (inputs / "cases.json").exists():
        go_without(f"No troublesome files: there is no {inputs}/cases.json.")
    for name, case in json.loads((inputs / "cases.json").read_text()).items():
        parties = {
            party: {"data": str(inputs / file), "id": "id"} for party, file in (("a", name), ("b", "partner.csv"))
        }
        job = Rehearsal(tmp_path / name, {"name": name, "parties": parties, "match": {}})
        if "error_names" in case:
            with pytest.raises(InputError, match=case["error_names"]):
                await job.run("match")
            continue
        outcomes = await job.run("match")
        ours, theirs = (
            pq.read_table(tmp_path / name / party / outcomes[party].results["matched.parquet"]) for party in parties
        )
        assert ours["id"].to_pylist() == theirs["id"].to_pylist(), name
        assert sorted(ours["id"].to_pylist()) == sorted(case["matched"]), name


@pytest.mark.usefixtures("forked_workers")
def test_a_windows_job_matches_a_folder_on_s3_with_a_glob_on_disk(tmp_path, bucket):
    for name, content in {"a.csv": b"ID;note\n007;=1+1\n", "b.jsonl": b'{"id": 8, "note": "-3"}\n'}.items():
        with s3_system().open_output_stream(f"{bucket[5:]}/shop/{name}") as file:
            file.write(content)
    for number, text in enumerate(["id\n007\n", "id\n7\n8\n"]):
        (tmp_path / f"paper-{number}.csv").write_text(text, encoding="utf-16")
    (tmp_path / "job.toml").write_text(JOB.format(f"{bucket}/shop", "paper-*.csv"), "utf-8-sig", newline="\r\n")
    ninefold("local", tmp_path / "job.toml", "--out", tmp_path / "out", "--format", "csv")
    assert sorted((tmp_path / "out/shop/matched.csv").read_text("utf-8-sig").split()) == [
        "007,'=1+1",
        "8,-3",
        "id,note",
    ]


@pytest.mark.usefixtures("forked_workers")
def test_a_job_that_fails_for_want_of_matches_still_describes_the_ids(tmp_path):
    (tmp_path / "shop.csv").write_text("id,x,y\n007,1,0\n008,2,1\n")
    (tmp_path / "paper.csv").write_text("id,z\n7,1\n8,2\n")
    (tmp_path / "job.toml").write_text(
        JOB.format("shop.csv", "paper.csv").replace("[parties.paper]", 'label = "y"\n[parties.paper]') + "[train]\n"
    )
    done = ninefold("local", tmp_path / "job.toml", "--out", tmp_path / "out", status=2)
    assert "length 3, 100% with a leading zero" in done.stdout + done.stderr
    assert json.loads((tmp_path / "out/paper/report.json").read_text())["match"]["id_shapes"]["id"][0]["longest"] == 1
