"""Looks at a data set with no partner and no job, in memory that does not grow with its rows."""
