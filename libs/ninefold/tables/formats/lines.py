"""A text file, compressed or not and in any encoding, as blocks of whole lines in UTF-8."""

import codecs
import itertools
import re
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ninefold.errors import InputError
from ninefold.tables import limits
from ninefold.tables.formats.base import FileReading, Span

BLOCK_BYTES = 4 << 20
_LONGEST_SEARCH = 1 << 20

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd"}
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_LEGACY = {"cp1252": "Windows-1252", "gb18030": "GBK"}


class Block(NamedTuple):
    line: int
    """The number of its first line."""
    text: bytes


def line_spans(reading: FileReading, size: int, head: int = 0) -> list[Span]:
    """Spans of whole lines, none of which starts in the first `head` bytes."""
    count = (reading.file.size - head) // size
    if count < 2 or "encoding" in reading.warnings or _is_wide(str(reading.settings["encoding"])):
        return []
    bounds = {0, reading.file.size}
    with reading.file.open() as file:
        if _codec(file):
            return []
        for offset in np.linspace(head, reading.file.size, count, endpoint=False, dtype=np.int64)[1:].tolist():
            if (end := file.read_at(min(size // 2, _LONGEST_SEARCH), offset).find(b"\n")) >= 0:
                bounds.add(offset + end + 1)
    return list(itertools.pairwise(sorted(bounds)))


def blocks(reading: FileReading, size: int | None = None, span: Span | None = None) -> Generator[Block, None, None]:
    chunks = _unpacked(reading, size or BLOCK_BYTES) if span is None else _stretch(reading, span)
    first = next(chunks, b"")
    marked = next((name for mark, name in _MARKS.items() if first.startswith(mark)), None)
    encoding = marked or reading.options.encoding or _unmarked_utf_16(first)
    if span is not None:  # a span that is in another one fails, since only the whole file is fit for a guess
        encoding = str(reading.settings["encoding"])
    chunks = itertools.chain([first], chunks)
    reading.settings.setdefault("encoding", encoding or "utf-8")
    if encoding and _is_wide(encoding):
        chunks, encoding = _widely_decoded(reading, chunks, encoding), "utf-8"

    line = 1
    for text in _whole_lines(reading, chunks):
        if (at := text.find(b"\0")) >= 0:
            raise InputError(
                f"{reading.file.name}, line {line + count_lines(text[:at])}, holds a NUL byte, which text does not. "
                "Export the table again, as CSV, Parquet, JSON Lines or xlsx."
            )
        if encoding not in (None, "utf-8") or not text.isascii():
            encoding = encoding or _guess(reading, text)  # what came before is the same in every candidate
            text = _decoded(reading, Block(line, text), encoding)  # noqa: PLW2901
        yield Block(line, text.removeprefix(codecs.BOM_UTF8))
        line += count_lines(text)


def count_lines(text: bytes) -> int:
    """Counts the line ends in the text, of any of the three kinds."""
    codes = np.frombuffer(text, np.uint8)
    feeds = codes == ord("\n")
    if b"\r" not in text:
        return int(np.count_nonzero(feeds))
    returns = codes == ord("\r")
    return int(np.count_nonzero(feeds | returns) - np.count_nonzero(returns[:-1] & feeds[1:]))


def _unpacked(reading: FileReading, size: int) -> Iterator[bytes]:
    with reading.file.open() as raw:
        codec = _codec(raw)
        stream, total = pa.CompressedInputStream(raw, codec) if codec else raw, 0
        while chunk := stream.read(size):
            total += len(chunk)
            limits.check_expansion(reading.file.name, raw.tell(), total)
            yield chunk


def _stretch(reading: FileReading, span: Span) -> Iterator[bytes]:
    with reading.file.open() as raw:
        for start in range(*span, BLOCK_BYTES):
            yield raw.read_at(min(BLOCK_BYTES, span[1] - start), start)


def _codec(file: pa.NativeFile) -> str | None:
    start = file.read(4)
    file.seek(0)
    return next((name for mark, name in _CODECS.items() if start.startswith(mark)), None)


def _is_wide(encoding: str) -> bool:
    """In a wide encoding, such as UTF-16, lines cannot be split as bytes."""
    return "\n".encode(encoding) not in (b"\n", codecs.BOM_UTF8 + b"\n")


def _whole_lines(reading: FileReading, chunks: Iterator[bytes]) -> Iterator[bytes]:
    begun = bytearray()
    for chunk in chunks:
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1  # a last \r may have its \n in the next chunk
        if end:
            yield b"".join([begun, memoryview(chunk)[:end]])
            begun.clear()
        begun += memoryview(chunk)[end:]
        if len(begun) > limits.LONGEST_LINE:
            raise InputError(
                f"{reading.file.name} has a line of over {limits.LONGEST_LINE >> 20} MiB, which is the limit. "
                "A table has a line for each row."
            )
    if begun:
        yield bytes(begun)


def _unmarked_utf_16(start: bytes) -> str | None:
    """Detects UTF-16 without a byte-order mark: its separators and line ends have a zero byte, always on one side."""
    even, odd = start[:1000:2].count(0), start[1:1000:2].count(0)
    if max(even, odd) <= max(10 * min(even, odd), len(start[:1000]) // 20):
        return None
    return "utf-16-be" if even > odd else "utf-16-le"


def _widely_decoded(reading: FileReading, chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    try:
        for text in codecs.iterdecode(chunks, encoding):
            yield text.encode()
    except UnicodeError:
        raise _undecodable(reading, reading.file.name, encoding) from None


def _decoded(reading: FileReading, block: Block, encoding: str) -> bytes:
    try:
        text = block.text.decode(encoding)
    except UnicodeDecodeError as error:
        line = block.line + count_lines(block.text[: error.start])
        raise _undecodable(reading, f"{reading.file.name}, line {line},", encoding) from None
    return block.text if encoding == "utf-8" else text.encode()


def _guess(reading: FileReading, text: bytes) -> str:
    """Guesses the encoding. Text that is mostly UTF-8 counts as UTF-8, so that its stray bytes are reported."""
    lenient = text.decode(errors="replace")
    if not (faults := lenient.count("\ufffd")):
        return "utf-8"
    valid = len(lenient) - len(lenient.encode("ascii", "ignore")) - faults
    by_chance = len(re.findall("[\u0100-\u07ff]", lenient))  # as some GBK reads
    possible = [name for name in _LEGACY if "\ufffd" not in text.decode(name, "replace")]
    if faults <= max(valid - by_chance, valid // 20) or not possible:
        return "utf-8"
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", text)]
    if 2 * runs.count(1) > len(runs):  # accents among letters, where Chinese has pairs
        possible = possible[:1]
    import charset_normalizer

    sample = b"\n".join(itertools.islice((line for line in text.splitlines() if not line.isascii()), 200))
    best = charset_normalizer.from_bytes(sample, cp_isolation=possible).best()
    reading.settings["encoding"] = encoding = best.encoding if best else possible[0]
    reading.warnings["encoding"] = (
        f"{reading.file.name} is not UTF-8, and was read as {_LEGACY[encoding]}. "
        f"If that is wrong, set {reading.origin.key('encoding')}."
    )
    return encoding


def _undecodable(reading: FileReading, where: str, encoding: str) -> InputError:
    return InputError(
        f"{where} is not {_LEGACY.get(encoding, encoding.upper())} text. "
        f"Save the table in UTF-8, or set {reading.origin.key('encoding')}."
    )
