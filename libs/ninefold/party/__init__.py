"""A party: its home on disk, and what its services share through the bus and the store."""
