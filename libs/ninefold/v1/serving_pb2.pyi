from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Requests(_message.Message):
    __slots__ = ("requests",)
    class Request(_message.Message):
        __slots__ = ("number", "model", "body", "settle", "decide")
        NUMBER_FIELD_NUMBER: _ClassVar[int]
        MODEL_FIELD_NUMBER: _ClassVar[int]
        BODY_FIELD_NUMBER: _ClassVar[int]
        SETTLE_FIELD_NUMBER: _ClassVar[int]
        DECIDE_FIELD_NUMBER: _ClassVar[int]
        number: int
        model: str
        body: bytes
        settle: bool
        decide: bool
        def __init__(self, number: _Optional[int] = ..., model: _Optional[str] = ..., body: _Optional[bytes] = ..., settle: _Optional[bool] = ..., decide: _Optional[bool] = ...) -> None: ...
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[Requests.Request]
    def __init__(self, requests: _Optional[_Iterable[_Union[Requests.Request, _Mapping]]] = ...) -> None: ...

class Responses(_message.Message):
    __slots__ = ("responses",)
    class Response(_message.Message):
        __slots__ = ("number", "status", "body", "joint", "alone", "entry", "version")
        NUMBER_FIELD_NUMBER: _ClassVar[int]
        STATUS_FIELD_NUMBER: _ClassVar[int]
        BODY_FIELD_NUMBER: _ClassVar[int]
        JOINT_FIELD_NUMBER: _ClassVar[int]
        ALONE_FIELD_NUMBER: _ClassVar[int]
        ENTRY_FIELD_NUMBER: _ClassVar[int]
        VERSION_FIELD_NUMBER: _ClassVar[int]
        number: int
        status: int
        body: bytes
        joint: int
        alone: int
        entry: bytes
        version: int
        def __init__(self, number: _Optional[int] = ..., status: _Optional[int] = ..., body: _Optional[bytes] = ..., joint: _Optional[int] = ..., alone: _Optional[int] = ..., entry: _Optional[bytes] = ..., version: _Optional[int] = ...) -> None: ...
    RESPONSES_FIELD_NUMBER: _ClassVar[int]
    responses: _containers.RepeatedCompositeFieldContainer[Responses.Response]
    def __init__(self, responses: _Optional[_Iterable[_Union[Responses.Response, _Mapping]]] = ...) -> None: ...

class OpenVersion(_message.Message):
    __slots__ = ("model", "key", "origin", "tables")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    model: str
    key: str
    origin: str
    tables: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, model: _Optional[str] = ..., key: _Optional[str] = ..., origin: _Optional[str] = ..., tables: _Optional[_Iterable[str]] = ...) -> None: ...

class VersionOpened(_message.Message):
    __slots__ = ("refusal",)
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    refusal: str
    def __init__(self, refusal: _Optional[str] = ...) -> None: ...

class Places(_message.Message):
    __slots__ = ("places",)
    PLACES_FIELD_NUMBER: _ClassVar[int]
    places: bytes
    def __init__(self, places: _Optional[bytes] = ...) -> None: ...

class Granted(_message.Message):
    __slots__ = ("flags", "cache_seconds", "refusal", "points")
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    CACHE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    flags: bytes
    cache_seconds: int
    refusal: str
    points: bytes
    def __init__(self, flags: _Optional[bytes] = ..., cache_seconds: _Optional[int] = ..., refusal: _Optional[str] = ..., points: _Optional[bytes] = ...) -> None: ...
