"""Graphs from tables: built out of core into partitions, and sampled by compiled loops."""
