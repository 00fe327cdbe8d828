"""The levels of protection, as declarations that the coordinator may read. docs/protection.md gives their claims."""
