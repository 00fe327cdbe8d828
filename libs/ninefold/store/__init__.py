"""The store: a party's small, shared state. Redis in a cluster, or a SQLite file in the party's home."""
