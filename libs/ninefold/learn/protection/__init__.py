"""The level `dp`, and the audits of what leaks. docs/guides/protection.md gives their claims."""
