"""From a file's bytes to batches of cells. Only Parquet brings types: the other formats give text."""
