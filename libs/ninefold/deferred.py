"""Names code that is too heavy for every process to import."""

import pkgutil
from typing import Any, NamedTuple


class Deferred(NamedTuple):
    """It is only ever written in a declaration, and never comes from a job or a partner."""

    name: str
    """MODULE:ATTRIBUTE."""

    def load(self) -> Any:
        return pkgutil.resolve_name(self.name)
