"""What a profile says. It holds counts and column names, and no cell."""

from pydantic import BaseModel

from ninefold.tables.shapes import Shape


class ColumnProfile(BaseModel):
    name: str
    role: str
    type: str
    missing: int
    looks_like_id: bool = False
    leaks_label: bool = False


class IdProfile(BaseModel):
    missing: int
    distinct: int
    repeated: int
    damaged: int
    shapes: list[Shape]


class LabelProfile(BaseModel):
    positive: int
    negative: int
    missing: int


class Profile(BaseModel):
    name: str
    files: int
    settings: dict[str, str | int]
    rows: int
    not_data: int
    messages: int | None = None
    """For a stream, the number of messages that it holds. All other figures describe its first events."""
    columns: list[ColumnProfile] = []
    ids: dict[str, IdProfile] = {}
    """The profile of each kind of ID."""
    label: LabelProfile | None = None
    problems: list[str] = []
    """Each problem would stop a job that relies on its column."""
    warnings: list[str] = []
