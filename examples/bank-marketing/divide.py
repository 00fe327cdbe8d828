"""Divides the public Bank Marketing table between a bank and its call agency, beside this script."""

import argparse
import csv
import random
from pathlib import Path

COLUMNS = {
    "bank": ["age", "job", "marital", "education", "default", "balance", "housing", "loan", "y"],
    "agency": ["contact", "day", "month", "campaign", "pdays", "previous", "poutcome"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="bank-full.csv")
    table = parser.parse_args().table
    if not table.is_file():
        parser.error(f"there is no file {table}")
    with table.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file, delimiter=";")
        missing = [name for names in COLUMNS.values() for name in names if name not in (reader.fieldnames or [])]
        if missing:
            parser.error(f"{table} is not bank-full.csv: it has no column {missing[0]}")
        rows = list(reader)

    rng = random.Random(0)
    for row, number in zip(rows, rng.sample(range(10**9), len(rows)), strict=True):
        row["customer_id"] = f"{number:010}"
    for party, columns in COLUMNS.items():
        known = rng.sample(rows, round(0.95 * len(rows)))
        with Path(__file__).with_name(f"{party}.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, ["customer_id", *columns], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(known)
        print(f"{party}.csv: {len(known):,} customers")


if __name__ == "__main__":
    main()
