"""The kinds of job: one folder each, reached through the closed list in `kinds`."""
