"""What makes a broken network look whole. Nothing here does I/O or reads a clock: time is an argument.

Between gateways, a `Link` carries envelopes over one stream, and a `Ledger` says how far the sender may commit its
bus. After a broken stream or a dead gateway, the next link starts again from that commit. So an envelope arrives at
least once, and the `Conversation` between its two workers drops the repeats.
"""
