from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class BusTopic(_message.Message):
    __slots__ = ("name", "partitions", "durable")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    name: str
    partitions: int
    durable: bool
    def __init__(self, name: _Optional[str] = ..., partitions: _Optional[int] = ..., durable: _Optional[bool] = ...) -> None: ...

class BusRequest(_message.Message):
    __slots__ = ("id", "verb", "topic", "partition", "key", "group", "offset", "reader", "amount")
    class Verb(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        VERB_UNSPECIFIED: _ClassVar[BusRequest.Verb]
        PING: _ClassVar[BusRequest.Verb]
        PUBLISH: _ClassVar[BusRequest.Verb]
        COMMIT: _ClassVar[BusRequest.Verb]
        RESUME: _ClassVar[BusRequest.Verb]
        SHARE: _ClassVar[BusRequest.Verb]
        TAIL: _ClassVar[BusRequest.Verb]
        READ: _ClassVar[BusRequest.Verb]
        LEAVE: _ClassVar[BusRequest.Verb]
        OFFSETS: _ClassVar[BusRequest.Verb]
        FETCH: _ClassVar[BusRequest.Verb]
        FITS: _ClassVar[BusRequest.Verb]
        BLANK: _ClassVar[BusRequest.Verb]
    VERB_UNSPECIFIED: BusRequest.Verb
    PING: BusRequest.Verb
    PUBLISH: BusRequest.Verb
    COMMIT: BusRequest.Verb
    RESUME: BusRequest.Verb
    SHARE: BusRequest.Verb
    TAIL: BusRequest.Verb
    READ: BusRequest.Verb
    LEAVE: BusRequest.Verb
    OFFSETS: BusRequest.Verb
    FETCH: BusRequest.Verb
    FITS: BusRequest.Verb
    BLANK: BusRequest.Verb
    ID_FIELD_NUMBER: _ClassVar[int]
    VERB_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    READER_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    id: int
    verb: BusRequest.Verb
    topic: BusTopic
    partition: int
    key: bytes
    group: str
    offset: int
    reader: int
    amount: int
    def __init__(self, id: _Optional[int] = ..., verb: _Optional[_Union[BusRequest.Verb, str]] = ..., topic: _Optional[_Union[BusTopic, _Mapping]] = ..., partition: _Optional[int] = ..., key: _Optional[bytes] = ..., group: _Optional[str] = ..., offset: _Optional[int] = ..., reader: _Optional[int] = ..., amount: _Optional[int] = ...) -> None: ...

class BusReply(_message.Message):
    __slots__ = ("id", "error", "records", "numbers")
    class Record(_message.Message):
        __slots__ = ("key", "partition", "offset")
        KEY_FIELD_NUMBER: _ClassVar[int]
        PARTITION_FIELD_NUMBER: _ClassVar[int]
        OFFSET_FIELD_NUMBER: _ClassVar[int]
        key: bytes
        partition: int
        offset: int
        def __init__(self, key: _Optional[bytes] = ..., partition: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    id: int
    error: str
    records: _containers.RepeatedCompositeFieldContainer[BusReply.Record]
    numbers: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, id: _Optional[int] = ..., error: _Optional[str] = ..., records: _Optional[_Iterable[_Union[BusReply.Record, _Mapping]]] = ..., numbers: _Optional[_Iterable[int]] = ...) -> None: ...
