"""Traces and logs. A span or a line holds names of parties and steps, and counts: never an ID, a feature or a label."""
