"""Events for online learning: read from a log or a file, joined with their labels, and matched as they come."""
