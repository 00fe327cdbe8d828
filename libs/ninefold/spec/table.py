"""How a party reads one of its tables: the keys of its section in a job file. None of them leaves the party."""

from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from ninefold.spec.section import Section

Kind = Literal["number", "category"]
"""How a model sees a column."""


class TableOptions(Section):
    unbuilt = frozenset({"time", "region", "item", "edges", "action", "reward", "propensity", "episode"})

    id: str | None = None
    label: str | None = None
    positive: str | None = None
    features: list[str] | None = None
    ignore: list[str] | None = None
    split: str | None = None
    duplicates: Literal["first", "last"] | None = None
    types: dict[str, Kind] | None = None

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
