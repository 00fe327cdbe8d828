"""Snapshots in memory, to and from their files."""

import io

import pyarrow.parquet as pq

from ninefold.tables.snapshot import FEATURE, MORE_IDS, Snapshot, SnapshotFile


def load_snapshot(storage, path):
    with storage.open(path) as file:
        about, table = SnapshotFile(file, path), pq.ParquetFile(file).read()
    features = [name for name in about.columns if name.startswith(FEATURE)]
    arrays = {"people", "positions", "labels", "splits", "weights", "times"}.intersection(about.columns)
    return Snapshot(
        matched=about.matched,
        id_column=about.id_column,
        classes=about.classes,
        ids=table["ids"],
        more_ids={name.removeprefix(MORE_IDS): table[name] for name in about.columns if name.startswith(MORE_IDS)},
        features=table.select(features).rename_columns([name.removeprefix(FEATURE) for name in features]),
        **{name: table[name].to_numpy() for name in arrays},
    )


def as_file(snapshot, rows_a_group=None):
    pq.write_table(snapshot.as_table(), file := io.BytesIO(), rows_a_group)
    return SnapshotFile(file, "rows.parquet")
