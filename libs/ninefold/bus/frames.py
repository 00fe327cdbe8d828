"""The embedded bus's Unix socket: where it is, and how bytes on it are framed.

A frame is a list of parts: a message of bus.proto, then the values of any records. Training traffic passes through
here twice a hop, so a value is sent as it is, and copied once on arrival, out of a buffer that is used again.
"""

import asyncio
import contextlib
import os
import socket
import struct
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

SOCKET_NAME = "bus.sock"

_MAX_ADDRESS_BYTES = 100  # of sockaddr_un's 104 or 108
_MAX_FRAME_BYTES = 2 << 20  # a full batch, and the largest record on top
_HEADER = struct.Struct("<II")  # the frame's length, and its number of parts; then each part's length, and the parts


@contextlib.contextmanager
def address(folder: Path) -> Iterator[str]:
    """A name by which to bind or connect to the folder's socket, however long the folder's own path is."""
    direct = str(folder / SOCKET_NAME)
    if len(os.fsencode(direct)) <= _MAX_ADDRESS_BYTES:
        yield direct
        return
    with tempfile.TemporaryDirectory(prefix="ninefold-", dir="/tmp") as short:  # $TMPDIR may itself be long
        Path(short, "bus").symlink_to(folder.absolute())
        yield f"{short}/bus/{SOCKET_NAME}"


class FrameProtocol(asyncio.BufferedProtocol):
    """Either end of a connection."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._buffer = memoryview(bytearray(2 * _MAX_FRAME_BYTES))
        self._start = self._end = 0

    def frame_received(self, message: bytes, values: list[bytes]) -> None:
        raise NotImplementedError

    def send(self, message: bytes, values: Sequence[bytes] = ()) -> None:
        if self.transport.is_closing():
            return
        lengths = [len(message), *map(len, values)]
        table = struct.pack(f"<{len(lengths)}I", *lengths)
        header = _HEADER.pack(_HEADER.size + len(table) + sum(lengths), len(lengths))
        # An empty buffer is left out: some versions of asyncio would try for ever to send it.
        self.transport.writelines([header + table + message, *filter(None, values)])

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        with contextlib.suppress(OSError):  # a larger buffer only saves system calls
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _MAX_FRAME_BYTES)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._end :]

    def buffer_updated(self, nbytes: int) -> None:
        self._end += nbytes
        while self._end - self._start >= _HEADER.size and not self.transport.is_closing():
            length, count = _HEADER.unpack_from(self._buffer, self._start)
            if count == 0 or not _HEADER.size + 4 * count <= length <= _MAX_FRAME_BYTES:
                self.transport.abort()
                return
            if self._end - self._start < length:
                break
            message, *values = _parts(self._buffer[self._start : self._start + length], count)
            self._start += length
            self.frame_received(message, values)
        if self._start == self._end or self._start >= _MAX_FRAME_BYTES:  # leaves room for a whole frame
            rest = self._end - self._start
            self._buffer[:rest] = self._buffer[self._start : self._end]
            self._start, self._end = 0, rest


def _parts(frame: memoryview, count: int) -> Iterator[bytes]:
    position = _HEADER.size + 4 * count
    for length in struct.unpack_from(f"<{count}I", frame, _HEADER.size):
        yield bytes(frame[position : position + length])
        position += length
