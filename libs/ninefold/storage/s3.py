"""Storage under a prefix of an S3 bucket. It uses boto3, since Arrow cannot abandon an upload that it has begun."""

import contextlib
import io
import itertools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import boto3
import botocore.config
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from ninefold import s3
from ninefold.errors import InputError, StorageFull, Unavailable
from ninefold.storage.base import inside, noticing_full_disk

_FIRST_READ = 1 << 16
_FULL = ("QuotaExceeded", "XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "InsufficientStorage")


class S3Storage:
    def __init__(self, url: str) -> None:
        self._url = url
        self._bucket, _, prefix = url.removeprefix(s3.SCHEME).strip("/").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        endpoint, region = s3.endpoint_and_region()
        config = botocore.config.Config(
            connect_timeout=s3.CONNECT_SECONDS, read_timeout=s3.ANSWER_SECONDS, retries={"mode": "standard"}
        )
        with self._explained():
            self._client = boto3.Session().client("s3", endpoint_url=endpoint, region_name=region, config=config)

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        """The file is gathered on the local disk, and sent once it is whole."""
        key = self._key(path)
        with noticing_full_disk(tempfile.gettempdir()), tempfile.TemporaryFile() as draft:
            yield draft
            draft.seek(0)
            with self._explained():
                self._client.upload_fileobj(draft, self._bucket, key)

    def open(self, path: str) -> BinaryIO:
        key = self._key(path)

        def fetch(start: int, size: int) -> bytes:
            with self._explained(path):
                found = self._client.get_object(Bucket=self._bucket, Key=key, Range=f"bytes={start}-{start + size - 1}")
                content: bytes = found["Body"].read()
                return content

        with self._explained(path):
            size = self._client.head_object(Bucket=self._bucket, Key=key)["ContentLength"]
        return io.BufferedReader(_Ranges(fetch, size), _FIRST_READ)

    def files(self, folder: str) -> list[str]:
        keys = (found["Key"] for found in self._list("list_objects_v2", "Contents", folder))
        return sorted(key.removeprefix(self._prefix) for key in keys)

    def delete(self, path: str) -> None:
        key = self._key(path)
        with self._explained():
            self._client.delete_object(Bucket=self._bucket, Key=key)

    def clear(self, folder: str, keep: frozenset[str] = frozenset()) -> None:
        doomed = ({"Key": self._key(path)} for path in self.files(folder) if path not in keep)
        with self._explained():
            while some := list(itertools.islice(doomed, 1000)):
                answer = self._client.delete_objects(Bucket=self._bucket, Delete={"Objects": some, "Quiet": True})
                for error in answer.get("Errors", ()):
                    raise Unavailable(f"{self._url} did not delete a file ({error.get('Code')}).")
        with contextlib.suppress(InputError):  # a policy need not allow this, and a bucket's own rule can do it
            for upload in self._list("list_multipart_uploads", "Uploads", folder):
                with self._explained():
                    self._client.abort_multipart_upload(
                        Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                    )

    def _list(self, call: str, field: str, folder: str) -> list[dict[str, Any]]:
        prefix = f"{self._key(folder)}/"
        with self._explained():
            pages = self._client.get_paginator(call).paginate(Bucket=self._bucket, Prefix=prefix)
            return [found for page in pages for found in page.get(field, ())]

    def _key(self, path: str) -> str:
        return f"{self._prefix}{inside(path)}"

    @contextlib.contextmanager
    def _explained(self, path: str | None = None) -> Iterator[None]:
        """`path` is a file that may well be missing."""
        advice = "Check `storage`, AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION."
        try:
            yield
        except ClientError as error:
            code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
            if path is not None and code in ("404", "NoSuchKey"):
                raise FileNotFoundError(2, "No such file", f"{self._url}/{path}") from None
            if code in _FULL:
                raise StorageFull(f"{self._url} is full ({code}). Free some space, then resume the job.") from None
            if status >= 500 or status in (408, 429):
                raise Unavailable(f"{self._url} does not answer ({code}).") from None
            raise InputError(f"{self._url} cannot be used: S3 refused ({code}). {advice}") from None
        except (NoCredentialsError, ParamValidationError, ValueError) as error:
            raise InputError(f"{self._url} cannot be used ({type(error).__name__}). {advice}") from None
        except (BotoCoreError, Boto3Error) as error:
            raise Unavailable(f"{self._url} does not answer ({type(error).__name__}). {advice}") from None


class _Ranges(io.RawIOBase):
    """Each read is one request."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch = fetch
        self._size = size
        self._place = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._place, io.SEEK_END: self._size}[whence]
        return self._place

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer: Any) -> int:
        content = self._next(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _next(self, most: int) -> bytes:
        size = min(most, self._size - self._place)
        content = self._fetch(self._place, size) if size > 0 else b""
        self._place += len(content)
        return content
