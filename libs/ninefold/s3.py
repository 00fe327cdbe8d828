"""Reaches S3, or a server that speaks it, by the standard AWS variables and files."""

import os
import re

from ninefold.errors import InputError, NinefoldError, TemporaryError

SCHEME = "s3://"
CONNECT_SECONDS, ANSWER_SECONDS = 5, 30


def endpoint_and_region() -> tuple[str | None, str | None]:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if endpoint:  # so this is not EC2's own S3, and nothing should look for its metadata service
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    return endpoint or None, region or ("us-east-1" if endpoint else None)


def explain(name: str, error: Exception) -> NinefoldError | None:
    """None if the error is not S3's."""
    found = re.search(r"AWS Error (\w+)", str(error))
    if found is None:
        return None
    code = found[1]
    if code in ("NETWORK_CONNECTION", "SLOW_DOWN", "SERVICE_UNAVAILABLE", "INTERNAL_FAILURE", "REQUEST_TIMEOUT"):
        return TemporaryError(f"{name} cannot be read: S3 does not answer ({code}). Check AWS_ENDPOINT_URL.")
    if code in ("NO_SUCH_BUCKET", "NO_SUCH_KEY", "RESOURCE_NOT_FOUND"):
        return InputError(f"{name} does not exist. Check the data set's path.")
    return InputError(
        f"{name} cannot be read: S3 refused ({code}). Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION."
    )
