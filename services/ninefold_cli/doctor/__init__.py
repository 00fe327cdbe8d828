"""Finds out why a party or its link does not work. Each check uses the part as a job would."""
