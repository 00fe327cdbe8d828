"""Matching from vector OLE (Raghuraman and Rindal, CCS 2022), for parties that follow the protocol.

`matching` holds the protocol, and `oprf` its core. That stands on `okvs` and on `silent`, which stands on `trees` and
`transfers`.
"""
