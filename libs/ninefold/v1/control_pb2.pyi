from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Control(_message.Message):
    __slots__ = ("standing", "promotion", "nudge", "card")
    STANDING_FIELD_NUMBER: _ClassVar[int]
    PROMOTION_FIELD_NUMBER: _ClassVar[int]
    NUDGE_FIELD_NUMBER: _ClassVar[int]
    CARD_FIELD_NUMBER: _ClassVar[int]
    standing: Standing
    promotion: Promotion
    nudge: Nudge
    card: bytes
    def __init__(self, standing: _Optional[_Union[Standing, _Mapping]] = ..., promotion: _Optional[_Union[Promotion, _Mapping]] = ..., nudge: _Optional[_Union[Nudge, _Mapping]] = ..., card: _Optional[bytes] = ...) -> None: ...

class Standing(_message.Message):
    __slots__ = ("terms", "state", "run", "attempt", "stage", "turn", "approved", "slot", "done", "interrupted", "reason", "model_version", "model_job", "recoveries", "reply", "yielding", "too_large", "by_hand", "from_partner")
    TERMS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    APPROVED_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    INTERRUPTED_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    MODEL_JOB_FIELD_NUMBER: _ClassVar[int]
    RECOVERIES_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    YIELDING_FIELD_NUMBER: _ClassVar[int]
    TOO_LARGE_FIELD_NUMBER: _ClassVar[int]
    BY_HAND_FIELD_NUMBER: _ClassVar[int]
    FROM_PARTNER_FIELD_NUMBER: _ClassVar[int]
    terms: bytes
    state: str
    run: int
    attempt: int
    stage: int
    turn: int
    approved: bool
    slot: bool
    done: int
    interrupted: bool
    reason: str
    model_version: int
    model_job: str
    recoveries: int
    reply: bool
    yielding: bool
    too_large: bool
    by_hand: bool
    from_partner: bool
    def __init__(self, terms: _Optional[bytes] = ..., state: _Optional[str] = ..., run: _Optional[int] = ..., attempt: _Optional[int] = ..., stage: _Optional[int] = ..., turn: _Optional[int] = ..., approved: _Optional[bool] = ..., slot: _Optional[bool] = ..., done: _Optional[int] = ..., interrupted: _Optional[bool] = ..., reason: _Optional[str] = ..., model_version: _Optional[int] = ..., model_job: _Optional[str] = ..., recoveries: _Optional[int] = ..., reply: _Optional[bool] = ..., yielding: _Optional[bool] = ..., too_large: _Optional[bool] = ..., by_hand: _Optional[bool] = ..., from_partner: _Optional[bool] = ...) -> None: ...

class Promotion(_message.Message):
    __slots__ = ("model", "version", "revision")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    model: str
    version: int
    revision: int
    def __init__(self, model: _Optional[str] = ..., version: _Optional[int] = ..., revision: _Optional[int] = ...) -> None: ...

class Nudge(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class TaskOffer(_message.Message):
    __slots__ = ("key", "hand", "fewer_than")
    KEY_FIELD_NUMBER: _ClassVar[int]
    HAND_FIELD_NUMBER: _ClassVar[int]
    FEWER_THAN_FIELD_NUMBER: _ClassVar[int]
    key: str
    hand: bool
    fewer_than: int
    def __init__(self, key: _Optional[str] = ..., hand: _Optional[bool] = ..., fewer_than: _Optional[int] = ...) -> None: ...
