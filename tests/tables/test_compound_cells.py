import io

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from ninefold.tables.values import images, lists


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *((cell, ["1", "2"]) for cell in ([1, None, 2], [1.0, 2.0], "[1.0, 2]", "1.0|2", " 1, NULL; 2 ", "[1 2]")),
        *((cell, ["New York", "L'A"]) for cell in ('["New York", "L\'A"]', str(["New York", "L'A"]))),
        *((cell, []) for cell in ("", "[]", "N/A")),
    ],
)
def test_a_list_has_the_same_items_however_it_is_written(cell, expected):
    assert lists.items(pa.array([None, cell, None])[1:], None).to_pylist() == [expected, []]


@pytest.mark.parametrize(
    ("array", "expected"),
    [(np.uint16([[300, 40000]]), [1, 156]), (np.uint8([[[0, 0, 0, 255], [0, 0, 0, 0]]]), [0, 128])],
    ids=["16 bits", "transparent"],
)
def test_an_image_does_not_come_out_blank(array, expected):
    Image.fromarray(array).save(file := io.BytesIO(), "PNG")
    assert images.pixels(file.getvalue(), (1, 2, 1)).ravel().tolist() == expected
