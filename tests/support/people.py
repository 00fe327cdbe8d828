"""Generated tables of two companies, whose label depends on the columns of both."""

import numpy as np
import pyarrow as pa
import pyarrow.csv


def write_people(folder, rows=2000, *, shuffle=0, columns=2):
    """Writes shop.csv and paper.csv, each lacking a different tenth of the people. `shuffle` only reorders rows."""
    rng = np.random.default_rng(1)
    ids = np.char.add("person-", np.char.zfill(np.arange(rows).astype(str), 9))
    tables, signal = [], np.zeros(rows)
    for prefix in "sp":
        table = {"id": ids}
        for number in range(columns):
            values = rng.normal(size=rows)
            signal += values * (2 if prefix == "p" else 1) / columns**0.5
            if number % 2:
                table[f"{prefix}{number}"] = np.char.add("kind-", np.round(2 * values).astype(int).astype(str))
            else:
                table[f"{prefix}{number}"] = pa.array(values.round(4), mask=rng.random(rows) < 0.05)
        tables.append(table)
    tables[0]["y"] = (signal + rng.logistic(size=rows) > 1).astype(int)

    folder.mkdir(parents=True, exist_ok=True)
    paths = folder / "shop.csv", folder / "paper.csv"
    kept = np.arange(rows // 10, rows), np.arange(rows - rows // 10)
    for table, path, positions in zip(tables, paths, kept, strict=True):
        pyarrow.csv.write_csv(pa.table(table).take(np.random.default_rng(shuffle).permutation(positions)), path)
    return paths
