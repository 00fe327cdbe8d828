from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ChoresDone(_message.Message):
    __slots__ = ("flags",)
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    flags: bytes
    def __init__(self, flags: _Optional[bytes] = ...) -> None: ...

class ChoreNote(_message.Message):
    __slots__ = ("kind", "line", "chore")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        OVER: _ClassVar[ChoreNote.Kind]
        BEGIN: _ClassVar[ChoreNote.Kind]
        DROP: _ClassVar[ChoreNote.Kind]
        DONE: _ClassVar[ChoreNote.Kind]
        LOST: _ClassVar[ChoreNote.Kind]
    OVER: ChoreNote.Kind
    BEGIN: ChoreNote.Kind
    DROP: ChoreNote.Kind
    DONE: ChoreNote.Kind
    LOST: ChoreNote.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    CHORE_FIELD_NUMBER: _ClassVar[int]
    kind: ChoreNote.Kind
    line: int
    chore: int
    def __init__(self, kind: _Optional[_Union[ChoreNote.Kind, str]] = ..., line: _Optional[int] = ..., chore: _Optional[int] = ...) -> None: ...
