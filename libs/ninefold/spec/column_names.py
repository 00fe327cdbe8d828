"""Column names, compared as people compare them: "Customer ID " is customer_id."""

import re
import unicodedata


def fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold()) or name
