"""Cells that hold an image file's bytes. A cell never names a file."""

import io
import warnings
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ninefold.tables.values.text import Column

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
Shape = tuple[int, int, int]
"""Height, width and channels."""


def is_image(kind: pa.DataType) -> bool:
    """An image column holds bytes, or a structure with a field `bytes`, as Hugging Face's data sets do."""
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def files(column: Column) -> Column:
    return (pc.struct_field(column, "bytes") if pa.types.is_struct(column.type) else column).cast(pa.binary())


def shape_of(content: bytes) -> Shape | None:
    """Reads the shape from the file's header. Returns None if the file is no image."""
    image = _opened(content)
    return None if image is None else (image.height, image.width, 1 if image.mode in ("1", "L", "LA", "I;16") else 3)


def pixels(content: bytes, shape: Shape) -> NDArray[np.uint8] | None:
    """Returns the pixels scaled to this shape, or None if the file is damaged."""
    height, width, channels = shape
    try:
        if (image := _opened(content)) is None:
            return None
        image.draft(None, (width, height))  # lets a JPEG be decoded at a fraction of its size
        return np.asarray(_plain(image).convert("L" if channels == 1 else "RGB").resize((width, height)))
    except (OSError, ValueError, SyntaxError, EOFError):
        return None


def _plain(image: "Image") -> "Image":
    """Converts the image to 8 bits a channel, with grey where it is transparent."""
    from PIL import Image

    if image.mode == "I;16":
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
    return image


def _opened(content: bytes) -> "Image | None":
    from PIL import Image

    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            return Image.open(io.BytesIO(content), formats=FORMATS)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, Image.DecompressionBombWarning):
        return None
