"""Data frames in and out, and jobs as Python gives them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from ninefold.errors import InputError
from ninefold.spec.section import parse_toml, read_toml

if TYPE_CHECKING:
    import pandas

PathLike = str | os.PathLike[str]
JobLike = Mapping[str, Any] | PathLike
"""The job file's keys, its path, or its text."""


class Frame(Protocol):
    """Such as those of pandas, Polars and Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


def read_job(job: JobLike) -> tuple[dict[str, Any], Path]:
    """Its keys, and the folder from which its paths start."""
    if isinstance(job, Mapping):
        return dict(job), Path()
    if isinstance(job, str) and "\n" in job:
        return parse_toml(job.encode(), "The job"), Path()
    return read_toml(Path(job)), Path(job).parent


def write_frame(frame: Any, path: Path, owner: str) -> None:
    """An index that has a name is a column. One without is not data."""
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        named = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    try:
        table = pa.table(frame).replace_schema_metadata()
    except (pa.ArrowException, TypeError, ValueError) as error:
        column = next((part for part in error.args[1:] if isinstance(part, str)), None)  # the first quotes a value
        cause = f"{column}: give all its values one type" if column else "give a data frame with distinct column names"
        raise InputError(f"The data of {owner} cannot be read as a table. {cause[0].upper()}{cause[1:]}.") from None
    path.parent.mkdir(mode=0o700, exist_ok=True)
    pq.write_table(table, draft := path.with_suffix(".new"))
    draft.replace(path)


def as_pandas(table: pa.Table) -> "pandas.DataFrame":
    try:
        return table.to_pandas()
    except ImportError:
        raise InputError("A data frame needs pandas. Install it, or use `table`, which gives Arrow's.") from None


def file_name(result: str) -> str:
    return f"{result.removesuffix('.parquet')}.parquet"
