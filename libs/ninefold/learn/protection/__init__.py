"""The level `dp`, and the audits of what leaks. docs/protection.md gives their claims."""
