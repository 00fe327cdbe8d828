"""How a party reads one of its tables: the keys of its section in a job file. None of them leaves the party."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ninefold.spec.section import Section

Kind = Literal["number", "category", "boolean", "date"]
"""How a column is read as a feature. A model sees booleans and dates as numbers."""
Mark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]
Count = Annotated[int, Field(ge=0)]


class TableOptions(Section):
    unbuilt = frozenset({"region", "item", "edges", "action", "reward", "propensity", "episode"})

    id: str | None = None
    label: str | None = None
    positive: str | None = None
    features: list[str] | None = None
    ignore: list[str] | None = None
    split: str | None = None
    time: str | None = None
    duplicates: Literal["first", "last"] | None = None
    types: dict[str, Kind] | None = None

    # Each of these takes the place of a guess.
    format: Literal["csv", "jsonl", "parquet", "xlsx"] | None = None
    encoding: str | None = None
    separator: str | None = None
    quote: Literal['"', "'", ""] | None = None
    escape: Literal["\\", ""] | None = None
    sheet: str | None = None
    header_line: Annotated[int, Field(ge=1)] | None = None
    skip_rows: Count | None = None
    skip_footer: Count | None = None
    decimal: Mark | None = None
    date_order: DateOrder | None = None
    missing: list[str] | None = None

    @field_validator("encoding")
    @classmethod
    def _a_text_encoding(cls, name: str | None) -> str | None:
        try:
            if name is not None and "a,b\n".encode(name):  # which fails for a codec that is not for text
                return codecs.lookup(name).name.removesuffix("-sig")
            return None
        except (LookupError, ValueError):
            raise ValueError(f'{name!r} is not an encoding, such as "utf-8", "windows-1252" or "gbk"') from None

    @field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
        if separator is not None and not (len(separator) == 1 and separator.isascii() and separator not in "\0\r\n\"'"):
            raise ValueError('this should be one ASCII character other than a quote, or "tab" or "space"')
        return separator

    @field_validator("id", mode="before")
    @classmethod
    def _one_id_column(cls, value: Any) -> Any:
        if isinstance(value, list | dict):
            raise ValueError('this release matches on one column, such as id = "customer_id"')
        return value

    @field_validator("positive", mode="before")
    @classmethod
    def _positive_as_text(cls, value: Any) -> Any:
        return str(value).lower() if isinstance(value, bool | int | float) else value

    @model_validator(mode="after")
    def _features_or_ignore(self) -> Self:
        if self.features is not None and self.ignore is not None:
            raise ValueError("give `features` or `ignore`, not both")
        return self

    def given(self) -> dict[str, Any]:
        return self.model_dump(include=set(TableOptions.model_fields), exclude_none=True)

    def columns(self) -> list[str]:
        """Every column that the options name."""
        parts = [name for name in (self.id, self.label, self.split, self.time) if name is not None]
        return [*parts, *(self.features or ()), *(self.ignore or ()), *(self.types or ())]

    def renamed(self, names: dict[str, str]) -> Self:
        def change(value: Any) -> Any:
            if isinstance(value, dict):
                return {change(name): kind for name, kind in value.items()}
            return [change(name) for name in value] if isinstance(value, list) else names.get(value, value)

        keys = "id", "label", "split", "time", "features", "ignore", "types"
        return self.model_copy(update={key: change(getattr(self, key)) for key in keys})

    def over(self, registered: "TableOptions") -> "TableOptions":
        """These options, with the registration's wherever they are silent."""
        defaults = registered.given()
        if self.features is not None or self.ignore is not None:
            defaults.pop("features", None)
            defaults.pop("ignore", None)
        if self.label not in (None, registered.label):
            defaults.pop("positive", None)
            if registered.label is not None and self.features is None and "features" not in defaults:
                # The registered label is an outcome: it must not slip in as a feature of another.
                ignored = [*(self.ignore or defaults.get("ignore", [])), registered.label]
                return TableOptions.model_validate(defaults | self.given() | {"ignore": ignored})
        return TableOptions.model_validate(defaults | self.given())


class Source(Section):
    """A table as a worker is given it."""

    name: str
    path: str
    options: TableOptions
