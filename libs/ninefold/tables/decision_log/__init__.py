"""The log of a policy's live decisions and of their rewards, which the next job reads as a table."""
