"""Learns which action to take from a log of decisions, and estimates what that would earn."""
