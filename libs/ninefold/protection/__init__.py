"""The levels of protection, as declarations that the coordinator may read.

docs/guides/protection.md gives their claims.
"""
