"""What is matched for one kind of ID: a phone number in E.164, an address in lower case, or several columns as one."""

import re

import pyarrow.compute as pc

from ninefold.errors import InputError
from ninefold.spec.table import TableOptions
from ninefold.tables.origin import Origin
from ninefold.tables.values.text import Column, each_distinct, null_where


def is_rewritten(kind: str, columns: list[str]) -> bool:
    """Whether the key can differ from the ID."""
    return len(columns) > 1 or kind in ("phone", "email")


def key_of(kind: str, parts: dict[str, Column], options: TableOptions, origin: Origin) -> Column:
    """`parts` holds each column's IDs.

    A key is null where any part is missing, or where a phone number is impossible.
    """
    if len(parts) > 1:
        escaped = (pc.replace_substring_regex(part, r"[\\|]", r"\\\0") for part in parts.values())
        return pc.binary_join_element_wise(*escaped, "|")
    ((name, ids),) = parts.items()
    if kind == "phone":
        return _phones(ids, name, options.region, origin)
    return pc.utf8_lower(ids) if kind == "email" else ids


def parts_of(key: str | None, columns: list[str]) -> dict[str, str | None]:
    """Splits a key that `key_of` has joined. All parts are None if the key has another number of them."""
    parts = [re.sub(r"(?s)\\(.)", r"\1", part) for part in re.findall(r"(?s)((?:[^\\|]|\\.)*)\|", f"{key or ''}|")]
    return dict(zip(columns, parts, strict=True)) if len(parts) == len(columns) else dict.fromkeys(columns)


def _phones(ids: Column, name: str, region: str | None, origin: Origin) -> Column:
    import phonenumbers

    if region is not None and region.upper() not in phonenumbers.SUPPORTED_REGIONS:
        raise InputError(f'{origin.key("region")} should be a country\'s two letters, such as "US".')

    def in_e164(text: str) -> str:
        try:
            number = phonenumbers.parse(text.removesuffix(".0"), region and region.upper())
        except phonenumbers.NumberParseException as error:
            if region is None and error.error_type == error.INVALID_COUNTRY_CODE and "+" not in text:
                raise InputError(
                    f"{origin.column(name)} holds phone numbers with no + and country code. "
                    f'Set {origin.key("region")} to their country, such as "US".'
                ) from None
            return ""
        whole = phonenumbers.is_possible_number_with_reason(number) == phonenumbers.ValidationResult.IS_POSSIBLE
        return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164) if whole else ""

    text = each_distinct(ids, in_e164)
    return null_where(pc.equal(text, ""), text)


def unreadable(kind: str, parts: dict[str, Column], key: Column) -> int:
    """Counts the rows whose phone number is impossible."""
    return int(key.null_count - next(iter(parts.values())).null_count) if kind == "phone" and len(parts) == 1 else 0
