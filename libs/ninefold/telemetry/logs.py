"""Log lines: text on a terminal, and one JSON object each elsewhere. NINEFOLD_LOG, `text` or `json`, chooses."""

import datetime
import json
import logging
import os
import sys
import traceback
from pathlib import Path

_process: dict[str, str] = {}


def set_up(party: str, service: str | None = None) -> None:
    _process.update({"party": party} | ({"service": service} if service else {}))
    as_text = os.environ.get("NINEFOLD_LOG", "text" if sys.stderr.isatty() else "json") == "text"
    (handler := logging.StreamHandler()).setFormatter(_Text() if as_text else _Json())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for service_name in ("", "_cli", "_gateway", "_coordinator", "_matcher", "_trainer"):
        logging.getLogger(f"ninefold{service_name}").setLevel(logging.INFO)


def about(job: str, context: str) -> dict[str, dict[str, str]]:
    """A line's `extra`, from its job and the context of that job's trace."""
    return {"about": {"job": job} | ({"trace_id": context[3:35]} if context else {})}


def work_on(job: str, context: str) -> None:
    """For a process whose every line is about one job."""
    _process.update(about(job, context)["about"])


def _fields(record: logging.LogRecord) -> dict[str, str]:
    package = record.name.partition(".")[0]
    fields = {"time": datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat("T", "milliseconds")}
    fields |= {"level": record.levelname.lower()}
    fields |= {"service": package.removeprefix("ninefold_")} if package.startswith("ninefold_") else {}
    fields |= _process | getattr(record, "about", {}) | {"message": record.getMessage()}
    if record.exc_info and (error := record.exc_info[1]):  # whose own text may quote a row
        frames = reversed(traceback.extract_tb(error.__traceback__)[-6:])
        fields["error"] = f"{type(error).__name__} at " + " < ".join(
            f"{Path(f.filename).name}:{f.lineno}" for f in frames
        )
    return fields


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(_fields(record))


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = _fields(record)
        words = [self.formatTime(record), fields["party"], record.levelname, fields.get("job"), fields["message"]]
        line = " ".join(filter(None, [*words, fields.get("error")]))
        return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)
