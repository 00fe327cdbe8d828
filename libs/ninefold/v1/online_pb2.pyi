from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Order(_message.Message):
    __slots__ = ("plan", "rows", "gradients", "checkpoint", "publish", "match", "end", "fit", "score", "first_ids")
    PLAN_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    PUBLISH_FIELD_NUMBER: _ClassVar[int]
    MATCH_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    FIT_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    FIRST_IDS_FIELD_NUMBER: _ClassVar[int]
    plan: OnlinePlan
    rows: bytes
    gradients: bytes
    checkpoint: int
    publish: int
    match: bool
    end: bool
    fit: bytes
    score: bool
    first_ids: int
    def __init__(self, plan: _Optional[_Union[OnlinePlan, _Mapping]] = ..., rows: _Optional[bytes] = ..., gradients: _Optional[bytes] = ..., checkpoint: _Optional[int] = ..., publish: _Optional[int] = ..., match: _Optional[bool] = ..., end: _Optional[bool] = ..., fit: _Optional[bytes] = ..., score: _Optional[bool] = ..., first_ids: _Optional[int] = ...) -> None: ...

class OnlinePlan(_message.Message):
    __slots__ = ("batch_size", "learning_rate", "outputs")
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    batch_size: int
    learning_rate: float
    outputs: int
    def __init__(self, batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., outputs: _Optional[int] = ...) -> None: ...

class VersionStored(_message.Message):
    __slots__ = ("version",)
    VERSION_FIELD_NUMBER: _ClassVar[int]
    version: int
    def __init__(self, version: _Optional[int] = ...) -> None: ...

class VersionsInUse(_message.Message):
    __slots__ = ("in_use", "kept")
    IN_USE_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    in_use: int
    kept: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, in_use: _Optional[int] = ..., kept: _Optional[_Iterable[int]] = ...) -> None: ...
