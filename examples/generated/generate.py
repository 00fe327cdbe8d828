"""Writes generated tables of a shop, a publisher, a lender and a telephone company into this folder."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

PEOPLE, TOPICS, ARTICLES = 4000, 12, 240
random = np.random.default_rng(0)
ids = np.char.add("person-", np.arange(PEOPLE).astype(str))
interest, wealth = random.integers(0, TOPICS, PEOPLE), random.normal(size=PEOPLE)


def write(name, columns, rows=slice(None)):
    pq.write_table(pa.table(columns)[rows], Path(__file__).with_name(f"{name}.parquet"))


def happens(log_odds):
    return random.logistic(size=len(log_odds)) < log_odds


def named(prefix, numbers):
    return np.char.add(prefix, np.asarray(numbers).astype(str))


def advertising():
    read = np.where(random.random((PEOPLE, 10)) < 0.6, interest[:, None], random.integers(0, TOPICS, (PEOPLE, 10)))
    readers = {"id": ids, "read": named("topic-", read).tolist(), "phone_price": (500 + 150 * wealth).round()}
    write("readers", readers, slice(PEOPLE // 10, None))

    who, ad, hour = (random.integers(0, count, 20_000) for count in (PEOPLE, TOPICS, 30 * 24))
    clicked = happens(-1.5 + 3 * (ad == interest[who]) + interest[who] % 3 - (hour % 24 < 6))
    shown = {"id": ids[who], "ad": named("topic-", ad), "shown_at": np.datetime64("2025-01-01T00", "s") + 3600 * hour}
    outcomes = {"clicked": clicked, "bought": clicked & happens(-1 + 1.5 * wealth[who])}
    write("impressions", shown | {"hour": hour % 24} | outcomes)

    who = random.integers(0, PEOPLE, 8000)
    topic = np.where(random.random(len(who)) < 0.8, interest[who], random.integers(0, TOPICS, len(who)))
    article = topic + TOPICS * random.integers(0, ARTICLES // TOPICS, len(who))
    orders = {"id": ids[who], "article": named("article-", article), "department": named("topic-", topic)}
    write("orders", orders | {"day": random.integers(0, 365, len(who))})


def credit(day, broken):
    """The lender lacks the last tenth of the people, and the telephone company lacks the first fifth."""
    careless, amount = random.normal(size=PEOPLE), random.lognormal(8, 0.7, PEOPLE).round()
    loans = {"id": ids, "amount": amount, "income": (30_000 * np.exp(0.3 * wealth)).round()}
    defaulted = happens(-2.5 - 0.6 * wealth + 2 * careless + np.log(amount) - 8)
    write("loans", loans | {"defaulted": defaulted}, slice(-PEOPLE // 10))

    late_bills = random.poisson(2 * np.exp(0.8 * careless))
    late_bills[-1] = 0 if day == 1 else 8  # The last person, who has no loan, falls behind after the first day.
    bills = {
        "id": ids,
        "late_bills": pa.nulls(PEOPLE, pa.int64()) if broken else late_bills,
        "years": random.integers(0, 15, PEOPLE),
        "plan": random.choice(["prepaid", "monthly", "family"], PEOPLE),
        "lines": random.integers(1, 5, PEOPLE),
        "monthly_bill": random.normal(40 + 5 * wealth, 8).round(2),
        "minutes": random.poisson(300, PEOPLE),
        "gigabytes": random.lognormal(2, 0.8, PEOPLE).round(1),
        "support_calls": random.poisson(1, PEOPLE),
    }
    write("bills", bills, slice(PEOPLE // 5, None))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--day", type=int, choices=(1, 2), help="write only the loans and the bills, as on that day")
parser.add_argument("--broken", action="store_true", help="leave the column late_bills empty")
options = parser.parse_args()
if not options.day:
    advertising()
credit(options.day or 1, options.broken)
