"""nodes.parquet: the workers' outputs, in the order of the user's table."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ninefold.models.score_file import ScoreFile
from ninefold.stage.context import StageContext
from ninefold.tables.snapshot import SnapshotFile

_BYTES_AT_ONCE = 128 << 20


def write_nodes(
    context: StageContext, snapshot: SnapshotFile, parts: list[str], width: int, classes: list[str] | None
) -> str:
    """`parts` hold so many float32 for each node. With `classes` they are scores, and otherwise vectors."""

    def columns(outputs: NDArray[np.float32]) -> dict[str, Any]:
        if classes is None:
            offsets = np.arange(0, outputs.size + 1, width, dtype=np.int32)
            return {"embedding": pa.ListArray.from_arrays(offsets, outputs.ravel())}
        chances = np.exp(outputs - outputs.max(1, keepdims=True))
        return {
            "prediction": pa.array(classes).take(outputs.argmax(1)),
            "confidence": 1 / chances.sum(1, dtype=np.float64),
        }

    scores = ScoreFile(
        context, snapshot, columns(np.zeros((0, width), np.float32)), alone=True, weight=1 if classes else width // 16
    )
    skipped, size = scores.done * width * 4, min(max(_BYTES_AT_ONCE // (4 * width), 1), 1 << 20) * width * 4
    for path in parts:
        with context.storage.open(path) as file:
            skipped -= file.seek(min(skipped, file.seek(0, 2)))
            while block := file.read(size):
                outputs = np.frombuffer(block, np.float32).reshape(-1, width)
                scores.add(len(outputs), columns(outputs), None, joint=False)
    scores.write(path := context.folders.result("nodes.parquet"))
    return path
