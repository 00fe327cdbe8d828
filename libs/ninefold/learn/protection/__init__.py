"""The levels `noise` and `dp`, and the audits of what leaks. docs/protection.md gives their claims."""
