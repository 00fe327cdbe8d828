"""The audits by which each party measures what a job has disclosed of its data."""
