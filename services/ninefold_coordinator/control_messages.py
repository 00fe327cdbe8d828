"""Sends a message to a partner's coordinator, by way of the gateways."""

from collections.abc import Awaitable

from ninefold.link.versions import NEWEST
from ninefold.party.party import Party
from ninefold.v1.control_pb2 import Control
from ninefold.v1.envelope_pb2 import Header


async def send_control(
    party: Party, partner: str, job: str, message: Control, trace: str = "", *, news: bool = False
) -> Awaitable[None]:
    """The gateways make a span of it if it is `news`."""
    header = Header(version=NEWEST, job=job, trace=trace, spanned=news and bool(trace)).SerializeToString()
    return await party.bus.publish(
        party.topics.control_to(partner), message.SerializeToString(), key=header, trace=trace
    )
