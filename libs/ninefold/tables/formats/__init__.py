"""Turns a file's bytes into batches of cells. Only Parquet brings types: the other formats give text."""
