"""Removes people from all that this party keeps. Its own tables and topics, and others' results, are not touched."""
