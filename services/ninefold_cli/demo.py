"""Generates the demo's data: a retailer that knows who bought after an ad, and a media company that showed it."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ninefold import owner_only
from ninefold.errors import InputError

PEOPLE = 24_000
JOB = """\
# Written by `ninefold demo`, for generated data. Copy it as a start for a job of your own.
name = "ad-conversion"

[parties.retailer]      # the first party leads: it holds the label, and gets the scores
data = "retailer.csv"
id = "customer"
label = "bought"

[parties.media]
data = "media.csv"
id = "subscriber"

[match]

[train]

[predict]
"""


def write_demo(folder: Path) -> Path:
    """Returns the job file."""
    job_file = folder / "job.toml"
    ours = job_file.exists() and job_file.read_bytes() == JOB.encode()
    for name in ("job.toml", "retailer.csv", "media.csv"):
        if not ours and (folder / name).exists():
            raise InputError(f"The demo would overwrite {folder / name}. Choose another --out.")
    owner_only.make_folder(folder)
    owner_only.write(job_file, JOB.encode())
    for name, table in _generate().items():
        with owner_only.create(folder / f"{name}.csv") as file:
            pyarrow.csv.write_csv(table, file)
    return job_file


def _generate() -> dict[str, pa.Table]:
    """Buying follows loyalty, which only the retailer sees traces of, and interest, which only the other does."""
    rng = np.random.default_rng(9)
    loyalty, interest = rng.normal(size=(2, PEOPLE))
    topics = np.array(["news", "sport", "travel", "cooking", "fashion"])
    topic = np.digitize(interest + rng.normal(0, 0.8, PEOPLE), [-1.0, -0.2, 0.5, 1.3])
    device = rng.choice(["phone", "laptop", "tv"], PEOPLE, p=[0.6, 0.3, 0.1])
    ads = rng.poisson(3, PEOPLE)
    odds = np.exp(-2.6 + 0.8 * loyalty + 1.1 * interest + 0.4 * np.log1p(ads) - 0.8 * (device == "tv"))
    ids = np.char.zfill(rng.choice(10**9, PEOPLE, replace=False).astype(str), 10)
    retailer = {
        "customer": ids,
        "age": pa.array(rng.integers(18, 80, PEOPLE), mask=rng.random(PEOPLE) < 0.1),
        "region": rng.choice(["north", "south", "east", "west"], PEOPLE),
        "orders_last_year": rng.poisson(np.exp(1 + 0.6 * loyalty)),
        "average_basket": np.round(np.exp(3.5 + 0.3 * loyalty + rng.normal(0, 0.4, PEOPLE)), 2),
        "member": np.where(loyalty + rng.normal(size=PEOPLE) > 0.5, "yes", "no"),
        "bought": (rng.random(PEOPLE) < odds / (1 + odds)).astype(int),
    }
    minutes = np.round(np.exp(2 + 0.7 * interest + rng.normal(0, 0.4, PEOPLE)), 1)
    media = {
        "subscriber": ids,
        "device": device,
        "favourite_topic": topics[topic],
        "ads_seen": ads,
        "minutes_on_reviews": pa.array(minutes, mask=rng.random(PEOPLE) < 0.15),
    }
    # Each company knows its own five people in six, in its own order.
    tables = {"retailer": pa.table(retailer), "media": pa.table(media)}
    return {name: table.take(rng.permutation(PEOPLE)[: PEOPLE * 5 // 6]) for name, table in tables.items()}
