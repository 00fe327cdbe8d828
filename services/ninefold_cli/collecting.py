"""Copies a party's results into a folder."""

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ninefold import owner_only
from ninefold_cli.client import ApiClient
from ninefold_cli.options import Format

if TYPE_CHECKING:
    from ninefold.jobs.job import Terms


def terms_of(client: ApiClient, job: str) -> "Terms":
    """The job's terms, which say how its report is read. Parsing them loads every kind's declaration."""
    from ninefold.jobs.job import Terms

    return Terms.model_validate(client.get("jobs", job, "terms")["terms"])


def collect(client: ApiClient, job: str, folder: Path, table_format: Format) -> tuple[dict[str, Any], list[Path]]:
    """Returns the report and the files written. Each file appears whole or not at all, for its owner only."""
    report = client.get("jobs", job, "report")
    owner_only.make_folder(folder)
    with tempfile.TemporaryDirectory(prefix=".ninefold-", dir=folder) as scratch:
        drafts = []
        for name in client.get("jobs", job, "results"):
            draft = Path(scratch, Path(name).name)
            client.download(draft, "jobs", job, "results", name)
            if table_format is Format.csv and draft.suffix == ".parquet":
                from ninefold.tables.export import parquet_to_csv

                parquet_to_csv(draft, draft.with_suffix(".csv"))
                draft = draft.with_suffix(".csv")
            drafts.append(draft)
        drafts.append(Path(scratch, "report.html"))
        client.download(drafts[-1], "jobs", job, "report.html")
        drafts.append(Path(scratch, "report.json"))
        owner_only.write(drafts[-1], f"{json.dumps(report, indent=2)}\n".encode())
        return report, [draft.replace(folder / draft.name) for draft in drafts]
