from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Live(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LIVE_UNSPECIFIED: _ClassVar[Live]
    CALL: _ClassVar[Live]
    HERE: _ClassVar[Live]
    ASKED: _ClassVar[Live]
    ANSWERED: _ClassVar[Live]
    TALK: _ClassVar[Live]
    BYE: _ClassVar[Live]
LIVE_UNSPECIFIED: Live
CALL: Live
HERE: Live
ASKED: Live
ANSWERED: Live
TALK: Live
BYE: Live

class Header(_message.Message):
    __slots__ = ("version", "sender", "job", "route", "probe", "trace", "spanned", "timing", "live")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    ROUTE_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    TRACE_FIELD_NUMBER: _ClassVar[int]
    SPANNED_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    LIVE_FIELD_NUMBER: _ClassVar[int]
    version: int
    sender: str
    job: str
    route: Route
    probe: Probe
    trace: str
    spanned: bool
    timing: Timing
    live: Live
    def __init__(self, version: _Optional[int] = ..., sender: _Optional[str] = ..., job: _Optional[str] = ..., route: _Optional[_Union[Route, _Mapping]] = ..., probe: _Optional[_Union[Probe, _Mapping]] = ..., trace: _Optional[str] = ..., spanned: _Optional[bool] = ..., timing: _Optional[_Union[Timing, _Mapping]] = ..., live: _Optional[_Union[Live, str]] = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ("clock", "waited", "echo", "held")
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    WAITED_FIELD_NUMBER: _ClassVar[int]
    ECHO_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    clock: int
    waited: int
    echo: int
    held: int
    def __init__(self, clock: _Optional[int] = ..., waited: _Optional[int] = ..., echo: _Optional[int] = ..., held: _Optional[int] = ...) -> None: ...

class Probe(_message.Message):
    __slots__ = ("number", "answer", "release")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    number: int
    answer: bool
    release: str
    def __init__(self, number: _Optional[int] = ..., answer: _Optional[bool] = ..., release: _Optional[str] = ...) -> None: ...

class Route(_message.Message):
    __slots__ = ("attempt", "stage", "from_rank", "to_rank", "origin", "index", "more", "pulse", "consumed")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    FROM_RANK_FIELD_NUMBER: _ClassVar[int]
    TO_RANK_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    PULSE_FIELD_NUMBER: _ClassVar[int]
    CONSUMED_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    stage: int
    from_rank: int
    to_rank: int
    origin: int
    index: int
    more: bool
    pulse: bool
    consumed: int
    def __init__(self, attempt: _Optional[int] = ..., stage: _Optional[int] = ..., from_rank: _Optional[int] = ..., to_rank: _Optional[int] = ..., origin: _Optional[int] = ..., index: _Optional[int] = ..., more: _Optional[bool] = ..., pulse: _Optional[bool] = ..., consumed: _Optional[int] = ...) -> None: ...
