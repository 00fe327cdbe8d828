"""Seals what two parties' workers say, by HPKE (RFC 9180) in its authenticated mode, with the keys on their cards.

Each direction of a conversation is one context, of X25519, HKDF-SHA256 and AES-256-GCM. Its first chunk starts with the
encapsulated key. The context is bound to the job, its terms, the route and both workers' random numbers, and each chunk
to its place. So nothing opens that was altered, left out, or replayed from another conversation.
"""

import base64
from typing import Any

import orjson
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey
from pyhpke import AEADId, CipherSuite, KDFId, KEMId, KEMKey, PyHPKEError

from ninefold.crypto.identity import Card
from ninefold.errors import ProtocolError, TemporaryError
from ninefold.v1.envelope_pb2 import Route

_SUITE = CipherSuite.new(KEMId.DHKEM_X25519_HKDF_SHA256, KDFId.HKDF_SHA256, AEADId.AES256_GCM)
_ENCAPSULATED_BYTES = 32


class Sealing:
    """Seals one conversation. Chunks must be sealed, and opened, once each and in order."""

    def __init__(self, party: str, private_pem: bytes, peer: Card, subject: str) -> None:
        """`subject` names the job and its terms."""
        self._party, self._peer, self._subject = party, peer.name, subject
        self._own = KEMKey.from_pyca_cryptography_key(serialization.load_pem_private_key(private_pem, password=None))
        public = X25519PublicKey.from_public_bytes(base64.b64decode(peer.sealing_key))
        self._theirs = KEMKey.from_pyca_cryptography_key(public)
        self._sending: Any = None
        self._receiving: Any = None

    def seal(self, route: Route, receiver: int, data: bytes | memoryview) -> bytes:
        """`receiver` is the origin of the worker that is to open it."""
        start = b""
        if self._sending is None:
            info = self._info(self._party, self._peer, route, receiver)
            start, self._sending = _SUITE.create_sender_context(self._theirs, info, sks=self._own)
        sealed: bytes = self._sending.seal(data, bytes([route.more]))
        return start + sealed

    def open(self, route: Route, receiver: int, data: bytes) -> bytes:
        try:
            if self._receiving is None:
                info = self._info(self._peer, self._party, route, receiver)
                start, data = data[:_ENCAPSULATED_BYTES], data[_ENCAPSULATED_BYTES:]
                self._receiving = _SUITE.create_recipient_context(start, self._own, info, pks=self._theirs)
            opened: bytes = self._receiving.open(data, bytes([route.more]))
        except (PyHPKEError, ValueError):
            raise TemporaryError(
                f"a message from {self._peer} was altered on its way, or one party has an old card of the other"
            ) from None
        return opened

    def _info(self, sender: str, addressee: str, route: Route, receiver: int) -> bytes:
        places = route.attempt, route.stage, route.from_rank, route.to_rank, route.origin, receiver
        return orjson.dumps(["ninefold workers 1", self._subject, sender, addressee, *places])


def seal_card(card: Card, old_private_pem: bytes, partner: Card) -> bytes:
    sealing = Sealing(card.name, old_private_pem, partner, "a new card")
    return sealing.seal(Route(), 0, card.model_dump_json(exclude_none=True).encode())


def open_card(party: str, private_pem: bytes, sender: Card, sealed: bytes) -> Card:
    """`sender` is its last card. Raises NinefoldError unless the holder of that sealing key made this one."""
    try:
        return Card.parse(
            orjson.loads(Sealing(party, private_pem, sender, "a new card").open(Route(), 0, sealed)), "its card"
        )
    except orjson.JSONDecodeError:
        raise ProtocolError("its card cannot be read") from None
