"""Removes people from all that this party keeps. Its own tables and topics, and partners' copies, are not touched."""
