from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class TrainingPlan(_message.Message):
    __slots__ = ("roles", "batch_size", "learning_rate", "pipeline", "epochs", "outputs")
    ROLES_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    PIPELINE_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    roles: bytes
    batch_size: int
    learning_rate: float
    pipeline: int
    epochs: int
    outputs: int
    def __init__(self, roles: _Optional[bytes] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., pipeline: _Optional[int] = ..., epochs: _Optional[int] = ..., outputs: _Optional[int] = ...) -> None: ...

class Activations(_message.Message):
    __slots__ = ("step", "values")
    STEP_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    step: int
    values: bytes
    def __init__(self, step: _Optional[int] = ..., values: _Optional[bytes] = ...) -> None: ...

class Gradients(_message.Message):
    __slots__ = ("step", "values")
    STEP_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    step: int
    values: bytes
    def __init__(self, step: _Optional[int] = ..., values: _Optional[bytes] = ...) -> None: ...

class Pause(_message.Message):
    __slots__ = ("checkpoint",)
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    def __init__(self, checkpoint: _Optional[int] = ...) -> None: ...

class Moments(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: bytes
    def __init__(self, values: _Optional[bytes] = ...) -> None: ...

class RowsToScore(_message.Message):
    __slots__ = ("first", "values")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    first: int
    values: bytes
    def __init__(self, first: _Optional[int] = ..., values: _Optional[bytes] = ...) -> None: ...

class Verdict(_message.Message):
    __slots__ = ("epoch", "keep", "stop")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    keep: bool
    stop: bool
    def __init__(self, epoch: _Optional[int] = ..., keep: _Optional[bool] = ..., stop: _Optional[bool] = ...) -> None: ...

class ScoringPlan(_message.Message):
    __slots__ = ("origin", "matched", "done", "alone")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    MATCHED_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    ALONE_FIELD_NUMBER: _ClassVar[int]
    origin: str
    matched: int
    done: int
    alone: bool
    def __init__(self, origin: _Optional[str] = ..., matched: _Optional[int] = ..., done: _Optional[int] = ..., alone: _Optional[bool] = ...) -> None: ...

class PublicKey(_message.Message):
    __slots__ = ("key",)
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    def __init__(self, key: _Optional[bytes] = ...) -> None: ...

class LayerShape(_message.Message):
    __slots__ = ("inputs", "width", "kept_from", "rows", "table")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    KEPT_FROM_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    inputs: int
    width: int
    kept_from: str
    rows: int
    table: bytes
    def __init__(self, inputs: _Optional[int] = ..., width: _Optional[int] = ..., kept_from: _Optional[str] = ..., rows: _Optional[int] = ..., table: _Optional[bytes] = ...) -> None: ...

class Folds(_message.Message):
    __slots__ = ("folds",)
    FOLDS_FIELD_NUMBER: _ClassVar[int]
    folds: bytes
    def __init__(self, folds: _Optional[bytes] = ...) -> None: ...

class Ciphertexts(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, values: _Optional[_Iterable[bytes]] = ...) -> None: ...

class ScoresWanted(_message.Message):
    __slots__ = ("blocks",)
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, blocks: _Optional[_Iterable[int]] = ...) -> None: ...

class MaskKey(_message.Message):
    __slots__ = ("key",)
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    def __init__(self, key: _Optional[bytes] = ...) -> None: ...

class Masks(_message.Message):
    __slots__ = ("values", "withheld")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    WITHHELD_FIELD_NUMBER: _ClassVar[int]
    values: bytes
    withheld: bytes
    def __init__(self, values: _Optional[bytes] = ..., withheld: _Optional[bytes] = ...) -> None: ...

class EntryCount(_message.Message):
    __slots__ = ("entries", "table")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    entries: int
    table: bytes
    def __init__(self, entries: _Optional[int] = ..., table: _Optional[bytes] = ...) -> None: ...

class PaddedActivations(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: bytes
    def __init__(self, values: _Optional[bytes] = ...) -> None: ...

class Comparison(_message.Message):
    __slots__ = ("origin",)
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    origin: str
    def __init__(self, origin: _Optional[str] = ...) -> None: ...
