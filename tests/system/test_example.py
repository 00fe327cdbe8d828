import csv
import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.companies import ninefold


def test_the_bank_example_runs_as_its_readme_says(tmp_path, real_data, repeatable, forked_workers):
    """The public file is put together again from the two halves in the test data."""
    folder = shutil.copytree(Path(__file__).parents[2] / "examples/bank-marketing", tmp_path / "example")
    halves = []
    for name in ("bank", "agency"):
        with gzip.open(real_data / f"bank/{name}.csv.gz", "rt") as file:
            halves.append({row.pop("customer_id"): row for row in csv.DictReader(file)})
    rows = [row | halves[1][key] | {"duration": "1"} for key, row in halves[0].items() if key in halves[1]]
    with (tmp_path / "bank-full.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";", quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(rows)

    subprocess.run([sys.executable, "divide.py", tmp_path / "bank-full.csv"], cwd=folder, check=True)
    ninefold("local", "job.toml", "--out", "results", cwd=folder)
    train = json.loads((folder / "results/bank/report.json").read_text())["train"]
    assert train["metrics"]["auc"] > max(0.775, train["alone"]["auc"] + 0.05)
