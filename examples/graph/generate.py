"""Writes generated tables into this folder: customers and products, views between them, and offers."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

CUSTOMERS, PRODUCTS, TASTES, VIEWS = 2000, 300, 10, 20_000
random = np.random.default_rng(0)
customers, products = (np.char.add(name, np.arange(n).astype(str)) for name, n in (("c", CUSTOMERS), ("p", PRODUCTS)))
taste = random.integers(TASTES, size=CUSTOMERS)


def write(name, columns):
    pyarrow.csv.write_csv(pa.table(columns), Path(__file__).with_name(f"{name}.csv"))


who = random.integers(CUSTOMERS, size=VIEWS)
shelf = np.where(random.random(VIEWS) < 0.7, taste[who], random.integers(TASTES, size=VIEWS))
write("nodes", {"id": [*customers, *products], "type": ["customer"] * CUSTOMERS + ["product"] * PRODUCTS})
write(
    "views", {"src": customers[who], "dst": products[shelf + TASTES * random.integers(PRODUCTS // TASTES, size=VIEWS)]}
)
age = random.integers(18, 80, CUSTOMERS)
accepted = random.logistic(size=CUSTOMERS) < 3 * (taste < 3) + age / 50 - 3
write("offers", {"customer": customers, "age": age, "accepted": accepted})
