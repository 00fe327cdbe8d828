"""A job's life at one party: its state machine, and the loop that stores each change and tells others."""
