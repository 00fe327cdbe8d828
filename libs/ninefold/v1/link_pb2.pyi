from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Frame(_message.Message):
    __slots__ = ("hello", "number", "pieces", "ack", "urge")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    PIECES_FIELD_NUMBER: _ClassVar[int]
    ACK_FIELD_NUMBER: _ClassVar[int]
    URGE_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    number: int
    pieces: _containers.RepeatedCompositeFieldContainer[Piece]
    ack: int
    urge: bool
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., number: _Optional[int] = ..., pieces: _Optional[_Iterable[_Union[Piece, _Mapping]]] = ..., ack: _Optional[int] = ..., urge: _Optional[bool] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("oldest", "newest", "instance")
    OLDEST_FIELD_NUMBER: _ClassVar[int]
    NEWEST_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    oldest: int
    newest: int
    instance: str
    def __init__(self, oldest: _Optional[int] = ..., newest: _Optional[int] = ..., instance: _Optional[str] = ...) -> None: ...

class Piece(_message.Message):
    __slots__ = ("flow", "header", "data", "more")
    FLOW_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    flow: int
    header: bytes
    data: bytes
    more: bool
    def __init__(self, flow: _Optional[int] = ..., header: _Optional[bytes] = ..., data: _Optional[bytes] = ..., more: _Optional[bool] = ...) -> None: ...
